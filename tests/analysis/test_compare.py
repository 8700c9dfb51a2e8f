import csv
import io
import json
import math
import statistics

import numpy as np
import pytest

import callbacks
from callbacks.analysis.directions import is_lower_better
from callbacks.cli.main import main
from tests.support.stored_runs import store
from tests.support.terminal import Terminal

LOSSES = {(0.5, 0): 4, (0.5, 1): 6, (0.01, 0): 2, (0.01, 1): 3}


@pytest.fixture
def sweep():
    for (lr, seed), loss in LOSSES.items():
        curves = {
            "train/loss": [9, 8, 7, 6],
            "eval/loss": {2: loss, 4: loss + 1},
            "eval/accuracy": {2: 1 / loss, 4: 1},
            "test/loss": {4: 0},
        }
        store(
            f"{lr}-{seed}", curves, **{"opt/lr": lr}, seed=seed, width=8, output_dir=f"{lr}{seed}"
        )


def output(capsys, command, code=0):
    assert main(command.split()) == code
    return capsys.readouterr()


def test_a_row_has_every_metric_at_the_best_step_and_the_settings_that_differ(sweep, capsys):
    store("empty", {}, "failed", seed=0, width=8)
    table = callbacks.compare("runs", best="val_loss")
    assert table["run"].to_pylist() == ["0.01-0", "0.01-1", "0.5-0", "0.5-1", "empty"]
    assert list(table.to_pylist()[0].items()) == [
        *[("run", "0.01-0"), ("status", "finished"), ("step", 2)],
        *[("eval/loss", 2), ("eval/accuracy", 0.5), ("train/loss", 8)],
        *[("opt/lr", 0.01), ("seed", 0), ("output_dir", "0.010")],
    ]
    out, err = output(capsys, "compare runs --best val_loss --format json")
    assert json.loads(out) == table.to_pylist()
    assert "lower is better" in err and "1 of the runs had no finite eval/loss" in err


def test_the_metrics_at_the_best_step_are_exact_in_a_long_run():
    losses, other = np.ones(300_000), np.arange(300_000.0)
    losses[[5, 123_456]] = math.nan, 0.25
    store("a", {"loss": losses, "other": other, "bad": {123_457: math.inf}})
    (row,) = callbacks.compare("runs", "loss").drop_columns(["run", "status"]).to_pylist()
    assert row == {"step": 123_457, "loss": 0.25, "other": 123_456, "bad": math.inf}


def test_runs_are_merged_over_seeds(sweep):
    table = callbacks.compare("runs", "val_loss", over="seed", keys="val_loss")
    assert table.to_pydict() == {
        "run": ["0.01-0, 0.01-1", "0.5-0, 0.5-1"],
        "status": ["finished"] * 2,
        "count": [2, 2],
        "step": [2, 2],
        "eval/loss": [2.5, 5],
        "eval/loss_std": [statistics.stdev([2, 3]), statistics.stdev([4, 6])],
        "opt/lr": [0.01, 0.5],
    }


@pytest.mark.parametrize(
    ("where", "runs"),
    [
        ("lr<0.1", ["0.01-0", "0.01-1"]),
        (["opt.lr >= 5e-1", "seed!=0"], ["0.5-1"]),
        ("val_accuracy>0.4", ["0.01-0"]),
        (["status=finished", "run='0.5-0'"], ["0.5-0"]),
    ],
)
def test_runs_are_filtered(sweep, where, runs):
    assert callbacks.compare("runs", "val_loss", where=where)["run"].to_pylist() == runs


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--best val_los", "The nearest: eval/loss"),
        ("--best val_loss --where lrr<1", "The nearest: opt/lr"),
        ("--best val_loss --where lr>9", "0.01, 0.5"),
        ("--best val_loss --where lr", "such as"),
        ("--best val_loss --where 0<lr<1", "not one condition"),
        ("--best val_loss --over sed", "The nearest: seed"),
        ("--best val_loss --minimize other", "the key of --best"),
        ("--best mystery", "--minimize or --maximize"),
    ],
)
def test_a_wrong_question_names_the_fix(sweep, options, words, capsys):
    store("x", {"mystery": [1]})
    assert words in output(capsys, f"compare runs {options}", 2).err


def test_a_flag_gives_the_direction(capsys):
    store("a", {"mystery": [1, 5]}), store("b", {"mystery": [2, 9]})
    for flag, first in (("--minimize", "a"), ("--maximize myst*", "b")):
        assert output(capsys, f"compare runs --best mystery {flag}").out.splitlines()[1][0] == first


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            "val_loss_neg_samples val_per val_loss valLoss "
            "Loss/train ece eval/wer ppl RMSE dice_loss top1_error fid logloss",
            True,
        ),
        ("neg_log_likelihood brier_score val_mean_absolute_error kl train/loss_epoch", True),
        (
            "val_mean_per_class_accuracy eval_samples_per_second val_ce_acc dice_coef acc_norm",
            False,
        ),
        ("explained_variance losses/explained_variance val_acc acc@1 top5 mAP@50 mIoU f1", False),
        (
            "eval_rougeL r2 val_auroc rollout/ep_rew_mean episodic_return neg_mean_squared_error",
            False,
        ),
        ("lr loss_scale reward_std losses/entropy grad_norm lossless weight_decay mystery", None),
    ],
)
def test_which_way_is_best(names, expected):
    assert {name: is_lower_better(name) for name in names.split()} == dict.fromkeys(
        names.split(), expected
    )


def test_users_text_stays_text_in_every_format(capsys):
    store("=1+1", {"loss": [1], "<b>|x": [math.nan]}, step="[red]\x1b[2J", loss=[1])
    store("b", {"loss": [2]})
    command = "compare runs --best loss --format "
    header, row, _ = csv.reader(io.StringIO(output(capsys, command + "csv").out))
    assert (header[-2:], row[0]) == (["config/step", "config/loss"], "'=1+1")
    assert r"| \<b\>\|x |" in output(capsys, command + "markdown").out
    assert r"[red]\x1b[2J" in output(capsys, command + "table").out
    assert json.loads(output(capsys, command + "json").out)[0]["<b>|x"] == "nan"


def test_many_runs_fit_a_terminal_which_shows_progress_and_says_what_is_left_out():
    for number in range(30):
        curves = {"loss": [number], **{f"metric_{n}": [n / 7] for n in range(20)}}
        store(f"{'a-long-name-' * 5}{number:02}", curves, lr=number / 8)
    source = """
        import threading
        from callbacks.analysis import comparison
        from callbacks.cli.main import main

        result_of, calls = comparison.result_of, []

        def pause_once(*arguments):
            calls.append(input() if len(calls) == 20 else None)
            return result_of(*arguments)

        comparison.result_of = pause_once
        main(["compare", "runs", "--best", "loss"])
        """
    with Terminal(source, columns=70) as terminal:
        terminal.wait_for("Reading", "20/30")
        terminal.type("\n")
        lines = [line for line in terminal.finish() if "Reading" not in line]
    assert lines[0].split()[:4] == ["run", "status", "step", "loss"]
    assert lines[0].endswith("lr") and lines[30].endswith("3.625") and "…" in lines[30]
    assert "Left out for want of room: metric_" in " ".join(lines[31:])


def test_diff_names_the_first_step_and_key_and_what_else_differs(capsys):
    for name, last, lr in (("a", 3, 1), ("b", 3.001, 2)):
        curves = {"loss": [1, math.nan, 2, 9 + lr], "acc": [0, 1, last], "steps_per_second": [lr]}
        (store(name, curves, lr=lr, width=8) / "artifacts").mkdir()
        with open(f"runs/{name}/artifacts/run_info.json", "w") as file:
            json.dump({"git/commit": name * 7, "versions/torch": "2"}, file)
    assert output(capsys, "diff runs/a runs/b", 1).out.splitlines()[2:] == [
        "The runs part at step 3: acc is 3 in A and 3.001 in B (rtol 1e-06, atol 0).",
        "  and at step 4: loss is 10 in A and 11 in B",
        "Timings and the like are compared only if --keys names them: steps_per_second.",
        "Settings that differ:",
        "  lr: 1 in A, 2 in B",
        "Versions, commit and machine that differ:",
        "  git/commit: 'aaaaaaa' in A, 'bbbbbbb' in B",
    ]
    assert "part at step 4" in output(capsys, "diff runs/a runs/b --atol 0.01", 1).out
    assert "agree at 7 points" in output(capsys, "diff runs/a runs/b --rtol 0.1").out


def test_a_missing_point_parts_two_runs_and_nothing_to_compare_is_no_agreement(capsys):
    store("a", {"val_loss": [1, 2]}), store("b", {"eval/loss": [1]}), store("c", {"x": [1]})
    assert "step 2: val_loss is 2 in A and missing" in output(capsys, "diff runs/a runs/b", 1).out
    assert "agree at 1 point " in output(capsys, "diff runs/a runs/b --shared").out
    assert "nothing could be compared" in output(capsys, "diff runs/a runs/c --shared", 2).err


def test_many_runs_side_by_side_keep_their_best_values(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for number in range(7):
        store(f"run{number}", {"acc": [number, 9]})
    lines = output(capsys, "compare runs --minimize acc").out.splitlines()
    best = [cell for line in lines if "best (min)" in line for cell in line.split()[3::3]]
    assert (best, max(map(len, lines)) <= 80) == (list("0123456"), True)


def test_keys_that_share_a_usual_name_or_have_another_axis_are_kept_apart():
    store("a", {"val/loss": [2, 1], "valid/loss": [9, 8, 7], "val_x_step": [5, 5]})
    store("b", {"val/loss": [4, 3, 3], "valid/loss": [6, 5]}, "failed")
    table = callbacks.compare("runs", "val/loss").drop_columns(["status", "step"])
    assert table.to_pydict() == {"run": ["a", "b"], "val/loss": [1, 3], "valid/loss": [8, 5]}
    wide = callbacks.read_run("runs/a").scalars("val_x_step", wide=True)
    assert wide.to_pydict() == {"step": [None] * 2, "eval_batch": [1, 2], "val_x_step": [5, 5]}
