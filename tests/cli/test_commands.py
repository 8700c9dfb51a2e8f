import csv
import io
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

import callbacks
from callbacks.cli import replay
from callbacks.cli.main import main
from callbacks.testing import FakeClock
from tests.support.datatables import table_curves
from tests.support.loops import evaluate, fit_with_logs
from tests.support.mlflow_store import client, mlflow_curves, mlflow_run
from tests.support.tensorboard_files import read_hparams, read_scalars, read_status
from tests.support.terminal import Terminal
from tests.support.wandb_files import wandb_run


def train(name="one", losses=(4, 2, 1, 3), accuracy=0.5, every=None, **config):
    tables = callbacks.DatatableCallback("old", name, config=config, every=every)
    with FakeClock(1000) as clock, callbacks.CallbackList(tables) as hooks:
        hooks.on_epoch_begin(2)
        for loss in losses:
            clock.advance(1)
            hooks.on_train_batch_end(0, {"loss": loss})
        evaluate(hooks, result={"accuracy": accuracy, "note": callbacks.Text("a")})


def table_of(text):
    return [re.split(r" {2,}", line.strip()) for line in text.splitlines()]


def test_show_prints_the_summary_and_a_chart_in_which_a_spike_shows(capsys):
    train(losses=[900 if step == 4321 else 1 for step in range(1, 10_001)], every=100, lr=0.5)
    assert main(["show", "old/one"]) == 0
    out = capsys.readouterr().out
    rows = table_of(out)
    assert rows[:2] == [["Run one: finished, at step 10000"], ["config | lr=0.5"]]
    assert ["train/loss", "1", "1", "900", "100"] in [row[:5] for row in rows]
    assert ["eval/note", "text", "1", "10000"] in rows
    assert re.search(r"^900 │ {40,50}█$", out, re.MULTILINE)
    assert "min/train/loss" not in out


def test_show_takes_any_text_and_any_encoding():
    key = "[red]é\x1b[2J/x"
    fit_with_logs(
        [{key: x} for x in (math.nan, 1, math.inf)], callbacks.DatatableCallback(name="[b]")
    )
    command = [sys.executable, "-m", "callbacks", "show", "runs", "--keys", "*x"]
    out = subprocess.check_output(command, env={**os.environ, "PYTHONIOENCODING": "ascii"}).decode()
    assert "Run [b]" in out
    assert out.count(r"[red]\xe9\x1b[2J/x") == 2


def test_show_follows_a_run_until_it_ends():
    source = "from callbacks.cli.main import main; main(['show', 'runs', '--follow'])"
    with callbacks.MetricWriter("runs") as writer:
        writer.write_scalars(1, {"loss": 1})
        writer.flush()
        with Terminal(source) as terminal:
            terminal.wait_for("running, at step 1")
            writer.write_scalars(2, {"loss": 2})
            terminal.wait_for("at step 2")
            writer.close()
            assert terminal.finish()[0] == "Run train: finished, at step 2"


def test_compare_shows_the_settings_that_differ_beside_the_last_and_best_values(capsys):
    train("a", lr=0.5, width=8)
    train("b", [5, math.nan], accuracy=0.75, lr=0.25, width=8, extra="[x]")
    assert main(["compare", "old/a", "old/b"]) == 0
    assert table_of(capsys.readouterr().out) == [
        ["a", "b"],
        ["status", "finished", "finished with a non-finite loss (nan)"],
        ["lr", "0.5", "0.25"],
        ["extra", "-", "'[x]'"],
        [""],
        ["train/loss last", "3 at 4", "nan at 2"],
        ["train/loss best (min)", "1 at 3", "5 at 1"],
        ["eval/accuracy last", "0.5 at 4", "0.75 at 2"],
        ["eval/accuracy best (max)", "0.5 at 4", "0.75 at 2"],
    ]
    main(["compare", "old/a", "--keys", "*loss", "--maximize", "train/*"])
    assert table_of(capsys.readouterr().out)[-1] == ["train/loss best (max)", "4 at 1"]


def test_export_writes_csv_in_which_a_key_is_no_formula(capfd):
    fit_with_logs([{'=cmd|"x",/y': 0.1, "loss": math.nan}], callbacks.DatatableCallback())
    assert main(["export", "runs"]) == 0
    rows = list(csv.DictReader(io.StringIO(capfd.readouterr().out)))
    assert {row["key"]: row["value"] for row in rows} == {
        '\'=cmd|"x",/y': "0.1",
        "train/loss": "nan",
    }
    assert list(rows[0]) == ["step", "epoch", "time", "key", "value"]


def test_export_writes_parquet_and_replaces_a_file_only_when_told(capsys):
    train()
    arguments = ["export", "old", "-o", "out/loss.parquet", "--keys", "train/*"]
    assert [main(arguments), main(arguments), main([*arguments, "--force"])] == [0, 2, 0]
    assert "--force" in capsys.readouterr().err
    assert pyarrow.parquet.read_table("out/loss.parquet")["value"].to_pylist() == [4, 2, 1, 3]


def test_replay_keeps_steps_times_epochs_and_hyperparameters(monkeypatch):
    monkeypatch.setattr(replay, "_VALUES_AT_ONCE", 2)
    train(every=2, lr=0.5)
    for backend in ("tensorboard", "wandb", "mlflow"):
        assert main(["replay", "old", "--to", backend, "--offline"]) == 0
    run = wandb_run()
    run.history = [row for row in run.history if "eval/note" not in row]
    assert read_scalars("runs/one") == run.curves == mlflow_curves() == table_curves("old")
    assert read_hparams() == run.config == {"lr": 0.5}
    assert {(row["_timestamp"], row["epoch"]) for row in run.history} == {(1002, 2), (1004, 2)}
    assert [run.summary[f"{prefix}train/loss"] for prefix in ("", "min/", "max/")] == [2, 1, 4]
    history = client().get_metric_history(mlflow_run().info.run_id, "train/loss")
    assert [metric.timestamp for metric in history] == [1_002_000, 1_004_000]


def test_replay_sends_a_failed_run_as_failed_with_its_files(wandb_server):
    with pytest.raises(KeyError), callbacks.MetricWriter("old") as writer:
        writer.write_config({"lr": 1})
        writer.write_scalars(1, {"n": 2**60 + 1})
        raise KeyError
    assert main(["replay", "old", "--to", "wandb", "--project", "p", "--id", "chosen"]) == 0
    assert main(["replay", "old", "--to", "tensorboard"]) == 0
    run = wandb_server.runs["chosen"]
    assert (run.curve("n"), run.exit_code, read_status()) == ([(1, 2**60 + 1)], 1, "failure")
    assert next(Path("wandb").glob("run-*/files/config.json")).read_text() == '{\n "lr": 1\n}\n'


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("show nowhere", "nowhere is not a folder"),
        ("compare empty", "no datatables"),
        ("show odl", "The nearest: old"),
        ("show old --keys val_acuracy", "The nearest: eval/accuracy"),
        ("export old --keys nothing -o out.csv", "No key matches"),
        ("export old -o out.xlsx", "--format"),
        ("export old --format parquet", "--output"),
        ("replay old --to tensorboard --project p", "--project does not apply"),
        ("replay old --to tensorboard --name ../up", "inside log_dir"),
    ],
)
def test_a_wrong_call_is_one_line_that_names_the_fix(arguments, words, capsys):
    train()
    Path("empty").mkdir()
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.strip().splitlines()  # Older rich adds an empty one.
    assert words in line


def test_a_replay_that_sends_nothing_fails(monkeypatch, capsys):
    train()
    monkeypatch.setenv("CALLBACKS_MODE", "disabled")
    assert main(["replay", "old", "--to", "tensorboard"]) == 2
    assert "nothing was sent" in capsys.readouterr().err


def test_export_to_a_terminal_shows_escapes_as_text(monkeypatch):
    fit_with_logs([{"\x1b[2J": 1}], callbacks.DatatableCallback())
    controller, terminal = os.openpty()
    with open(terminal, "w") as stdout:
        monkeypatch.setattr(sys, "stdout", stdout)
        assert main(["export", "runs"]) == 0
        stdout.flush()
        shown = os.read(controller, 4096)
    os.close(controller)
    assert rb"train/\x1b[2J" in shown and b"\x1b" not in shown
