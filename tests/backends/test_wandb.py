"""The real client, offline. Its files are read back."""

import inspect
import io
import math
import os
import re
import shlex
import threading
from pathlib import Path

import pytest
import wandb

import callbacks
from callbacks.backends.destination import handle_of
from callbacks.backends.wandb import private as bulk
from callbacks.backends.wandb.arguments import INIT_KEYWORDS
from tests.support.loops import evaluate, eventually, fit_with_logs, fit_with_losses
from tests.support.tensorboard_files import read_hparams
from tests.support.wandb_files import records, wandb_run, wandb_runs
from tests.support.wandb_versions import has_several_runs, needs_several_runs


def offline(**options):
    return callbacks.WandbCallback(mode="offline", **options)


def test_the_arguments_reach_the_run_in_paddles_order():
    fit_with_losses([1], callbacks.WandbCallback("p", "e", "n", "out", "offline", "j", tags=["t"]))
    info = wandb_run("out").info
    assert (info.project, info.entity, info.display_name, info.job_type) == ("p", "e", "n", "j")
    assert list(info.tags) == ["t"]


def test_wandbs_variables_apply_where_no_argument_is_given(monkeypatch):
    variables = {"PROJECT": "theirs", "NAME": "named", "RUN_ID": "chosen", "MODE": "offline"}
    for name, value in variables.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    fit_with_losses([1], callbacks.WandbCallback(project="ours", mode="online"))
    run = wandb_run()
    assert (run.info.project, run.name, run.id) == ("ours", "named", "chosen")
    assert "offline-run" in str(run.paths[0])


def test_wandb_mode_disabled_beats_the_argument(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    fit_with_losses([1], offline())
    assert not Path("wandb").exists()


def test_rows_carry_step_and_epoch_and_step_is_the_axis_of_our_keys():
    with callbacks.CallbackList(offline(), step=10) as hooks:
        hooks.on_epoch_begin(3)
        wandb.log({"own": 1})
        hooks.on_train_batch_end(0, {"loss": 1, "grad/norm": 2})
        evaluate(hooks, result={"loss": 3})
    run = wandb_run()
    assert [(row["_step"], row.get("step"), row.get("epoch")) for row in run.history] == [
        *[(0, None, None), (1, 11, 3), (2, 11, 3)]
    ]
    axes = {metric.glob_name: metric.step_metric for metric in run.metrics if metric.glob_name}
    assert axes == {"train/*": "step", "grad/*": "step", "eval/*": "step"}


def test_the_summary_has_each_keys_last_lowest_and_highest_step_whatever_the_window():
    fit_with_logs([{"a/b.c": x} for x in (5, 1, 9, math.nan, 4, 2)], offline(every=4))
    summary = wandb_run().summary
    assert [summary[f"{prefix}a/b.c"] for prefix in ("", "min/", "max/")] == [2, 1, 9]


def test_by_default_the_first_1000_steps_come_one_by_one_and_the_rest_in_windows():
    fit_with_losses([900 if step == 4321 else 1 for step in range(1, 20_001)], offline())
    curves = wandb_run().curves
    steps = [step for step, _ in curves["train/loss"]]
    assert (steps[:1000], steps[-1]) == (list(range(1, 1001)), 20_000)
    assert len(steps) < 5000
    assert max(value for _, value in curves["train/loss"] + curves["max/train/loss"]) == 900


def test_every_1_forces_every_step():
    fit_with_losses(range(1, 1501), offline(every=1))
    assert wandb_run().curves == {"train/loss": [(step, step) for step in range(1, 1501)]}


def test_run_opens_on_demand_and_the_fit_writes_to_it():
    callback = offline(config={"lr": 1})
    callback.run.summary["before"] = 1
    fit_with_losses([2], [callback, callbacks.TensorBoardCallback()])
    with callback:
        callback.run.summary["after"] = 3
    run = wandb_run()
    assert [run.summary[key] for key in ("before", "train/loss", "after")] == [1, 2, 3]
    assert Path("runs", run.name).is_dir()
    assert wandb.run is None


def test_run_is_a_no_op_off_rank_0(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    run = offline().run
    run.summary["x"] = run.log_artifact("weights.pt").wait()
    assert not run
    assert not Path("wandb").exists()


def test_the_users_run_is_adopted_and_left_open_with_a_word_on_what_it_overrules(warned):
    with wandb.init(project="theirs", name="same", mode="offline") as run:
        fit_with_losses([1], offline(project="ours", name="same"))
        run.log({"still": "open"})
    wandb.teardown()  # An old service writes the file after `finish`.
    assert wandb_run().curves == {"train/loss": [(1, 1)]}
    assert wandb_run().summary["still"] == "open"
    assert ["ignores project='ours'." in message for message in warned()] == [True]


@needs_several_runs
def test_two_callbacks_in_one_folder_write_two_runs():
    fit_with_losses([1], [offline(project="a"), offline(project="b")])
    assert sorted(run.info.project for run in wandb_runs()) == ["a", "b"]


@pytest.mark.skipif(has_several_runs, reason="needs a wandb that takes one run at a time")
def test_a_run_that_cannot_open_beside_another_is_reported_with_its_rows_saved(
    wandb_server, warned
):
    with wandb.init() as theirs:
        fit_with_losses([1], offline())
        assert wandb.run is theirs
    assert "one run at a time" in (message := warned()[-1]) and "saved on disk" in message
    assert wandb_server.run.history == []


def test_a_table_in_the_users_offline_run_holds_up_no_row(warned):
    with wandb.init(mode="offline"):
        fit_with_logs([{"x": callbacks.Table({"n": [1]})}, {"loss": 1}], offline())
    wandb.teardown()  # An old service writes the file after `finish`.
    is_refused = bulk.WANDB.is_older_than("0.19.5")
    assert ["allow_offline_artifacts" in m for m in warned()] == [True] * is_refused
    curves = wandb_run().curves
    assert (curves["train/loss"], "train/x" in curves) == ([(2, 1)], not is_refused)


def test_a_folder_that_a_plain_sync_would_misplace_ends_with_the_right_command(monkeypatch):
    said = []
    monkeypatch.setattr(wandb, "termwarn", lambda message, **_: said.append(message))
    hooks = fit_with_losses([1], offline())
    assert [message for message in said if "sync" in message] == []
    evaluate(hooks, result={"loss": 7}, phase="test")
    appends = [message for message in said if "&& wandb sync --append" in message]
    assert len(appends) == bulk.WANDB.is_older_than("0.28.1")


def test_a_sweeps_values_win_in_every_destination(monkeypatch):
    Path("sweep.yaml").write_text("wandb_version: 1\nlr:\n  value: 0.25\n")
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    monkeypatch.setenv("WANDB_SWEEP_PARAM_PATH", str(Path("sweep.yaml").absolute()))
    monkeypatch.setenv("WANDB_RUN_ID", "trial")
    callbacks.log_config({"lr": 1.0, "width": 8})
    fit_with_losses([1], [callbacks.TensorBoardCallback(), offline()])
    assert wandb_run().config == read_hparams() == {"lr": 0.25, "width": 8}
    assert wandb_run().id == "trial"


def test_config_exclude_keys_holds_for_all_hyperparameters():
    config = {"lr": 1, "secret": {"token": "x"}}
    fit_with_losses([1], offline(config=config, config_exclude_keys=["secret"]))
    assert wandb_run().config == {"lr": 1}


def test_with_no_login_the_run_is_kept_offline_and_the_user_is_told(warned):
    stream = io.StringIO()
    fit_with_losses([1], [callbacks.WandbCallback(dir="my logs"), callbacks.StdoutCallback(stream)])
    run = wandb_run("my logs")
    assert run.curves == {"train/loss": [(1, 1)]}
    (message,) = warned()
    command = re.search("wandb sync .*", message)[0]
    assert "no W&B login" in message
    assert Path(shlex.split(command)[-1]).samefile(run.paths[0].parent)
    assert command in stream.getvalue()


def test_a_run_that_the_user_finishes_early_is_reported_with_the_rest_saved(warned):
    with callbacks.CallbackList(offline()) as hooks:
        wandb.finish()
        hooks.on_train_batch_end(0, {"loss": 1})
    assert "Steps 1 to 1 were not delivered. They are saved on disk" in warned()[-1]


@pytest.mark.parametrize("keyword", inspect.signature(wandb.init).parameters)
def test_a_disabled_callback_knows_each_keyword_of_wandb_init(keyword):
    assert keyword in INIT_KEYWORDS


def test_the_direct_requests_and_the_public_calls_write_the_same_run(monkeypatch, warned):
    def fit(folder):
        awkward = [0.1, math.inf, -math.inf, 1e-300, -0.0, 2**63 - 1, math.nan, 7]
        with callbacks.CallbackList(destination := offline(dir=folder)) as hooks:
            for value in awkward * 10:
                hooks.on_train_batch_end(0, {"loss": value, 'a, "b".é': 1})
            is_direct = handle_of(destination).worker.writer._bulk.is_direct
        run = wandb_run(folder)
        kept = [
            {key: repr(value) for key, value in row.items() if key not in varying}
            for row in (*run.history, run.summary)
        ]
        return is_direct, kept

    varying = ("_timestamp", "_runtime", "_wandb")
    is_direct, directly = fit("direct")
    assert is_direct != bulk.WANDB.is_older_than("0.28")
    # As a version would that encodes its rows in a new way.
    monkeypatch.setattr(bulk, "_clients_requests", lambda run: [])
    assert fit("public") == (False, directly)
    assert len(directly) == 81
    assert ["has changed inside" in message for message in warned()] == [True] * is_direct


def test_rows_for_a_run_that_the_user_has_finished_are_reported(warned):
    with callbacks.CallbackList(destination := offline()) as hooks:
        destination.run.finish()
        hooks.on_train_batch_end(0, {"loss": 1})
    assert "still failed at the end" in warned()[-1]


@pytest.mark.parametrize("comes_late", [True, False])
def test_the_end_of_the_file_is_waited_for_and_its_lack_is_reported(comes_late, warned):
    def finish_with_an_empty_file(**options):
        finish(**options)
        eventually(lambda: any(record.HasField("exit") for record in records(path)))
        whole = path.read_bytes()
        path.write_bytes(b"")
        if comes_late:
            threading.Timer(0.05, path.write_bytes, [whole]).start()

    with callbacks.CallbackList(destination := offline()) as hooks:
        finish, path = destination.run.finish, Path(destination.run.settings.sync_file)
        destination.run.finish = finish_with_an_empty_file
        hooks.on_train_batch_end(0, {"loss": 1})
    said = warned()
    assert ["does not hold the last" in one for one in said] == ([] if comes_late else [True]), said


@pytest.mark.parametrize("dir", [None, "logs"])
def test_each_run_is_in_the_working_directory_that_its_callback_was_made_in(dir, tmp_path):
    for folder in ("first", "second"):
        (tmp_path / folder).mkdir()
        os.chdir(tmp_path / folder)
        suite = [callbacks.WandbCallback(mode="offline", dir=dir, name=folder)]
        os.chdir(tmp_path)
        fit_with_losses([1], suite)
    for folder in ("first", "second"):
        assert wandb_run(tmp_path / folder / (dir or "")).name == folder


def test_standard_keeps_all_under_its_folder_and_continues_a_run_from_before_that():
    fit_with_losses([1], callbacks.standard(dir="new", mode="offline"))
    assert (os.listdir(), len(wandb_runs("new"))) == (["new"], 1)

    fit_with_losses([1], [callbacks.WandbCallback(mode="offline", name="old")])
    fit_with_losses([2], callbacks.standard(dir="out", mode="offline", continue_run="old"), step=1)
    assert (wandb_run("out").id, wandb_run("out").curves["train/loss"]) == (
        wandb_run().id,
        [(2, 2)],
    )
