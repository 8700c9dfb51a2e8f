"""When a fit is a new run, and when it continues one."""

import io
import json
import random
import re
from pathlib import Path

import pytest
import torch

import callbacks
from tests.support.loops import evaluate, fit_with_losses
from tests.support.tensorboard_files import read_scalars, read_status, run_folders
from tests.support.wandb_files import wandb_run, wandb_runs


def new_suite(**options):
    return [
        callbacks.WandbCallback(mode="offline", **options),
        callbacks.TensorBoardCallback(**options),
    ]


def losses_by_run():
    found = [[loss for _, loss in read_scalars(folder)["train/loss"]] for folder in run_folders()]
    assert [run.name for run in wandb_runs()] == [folder.name for folder in run_folders()]
    return found


def notes_of(folder):
    return json.loads((folder / "run.json").read_text())["notes"]


def fit_and_save(suite, losses, save_at):
    with callbacks.CallbackList(suite) as hooks:
        for index, loss in enumerate(losses):
            hooks.on_train_batch_end(index, {"loss": 1 / (1 / loss)})
            if hooks.loop.step == save_at:
                torch.save(hooks.state_dict(), "hooks.pt")


def resume(suite, losses):
    hooks = callbacks.CallbackList(suite)
    hooks.load_state_dict(torch.load("hooks.pt", weights_only=True))
    with hooks:
        for index, loss in enumerate(losses):
            hooks.on_train_batch_end(index, {"loss": loss})


def test_the_default_name_is_the_same_everywhere_and_ignores_the_seed():
    stream = io.StringIO()
    for _ in range(2):
        random.seed(0)
        fit_with_losses([1], [*new_suite(), callbacks.StdoutCallback(stream)])
    assert losses_by_run() == [[1], [1]]
    assert re.findall(r"Run (\d{8}-\d{6}-\w{8}) ", stream.getvalue()) == [
        folder.name for folder in run_folders()
    ]


def test_a_name_that_is_taken_gets_a_suffix():
    suite = new_suite(name="baseline")
    for loss in (1, 2, 3):
        fit_with_losses([loss], suite)
    assert losses_by_run() == [[1], [2], [3]]
    assert [run.name for run in wandb_runs()] == ["baseline", "baseline-2", "baseline-3"]


def test_a_folder_that_another_tool_wrote_is_left_alone():
    theirs = Path("runs/baseline/events.out.tfevents.1")
    theirs.parent.mkdir(parents=True)
    theirs.write_text("theirs")
    fit_with_losses([1], callbacks.TensorBoardCallback(name="baseline"))
    assert list(theirs.parent.iterdir()) == [theirs]
    assert read_scalars("runs/baseline-2") == {"train/loss": [(1, 1)]}


def test_a_crashed_fit_resumes_as_the_same_run_with_each_step_once():
    with pytest.raises(ZeroDivisionError):
        fit_and_save(new_suite(), [1, 1, 1, 1, 1, 0], save_at=2)
    assert read_status() == "failure"
    resume(new_suite(), [2, 2])
    assert losses_by_run() == [[1, 1, 2, 2]]
    assert (read_status(), wandb_run().exit_code) == ("success", 0)


def test_a_finished_run_goes_on_from_its_last_step(caplog):
    fit_and_save(new_suite(), [1, 4], save_at=2)
    resume(new_suite(), [2])
    assert "branch" not in caplog.text
    assert losses_by_run() == [[1, 4, 2]]
    summary = wandb_run().summary
    assert [summary[f"{prefix}train/loss"] for prefix in ("", "min/", "max/")] == [2, 1, 4]


def test_going_back_in_a_finished_run_is_a_branch_that_names_its_origin(caplog):
    fit_and_save(new_suite(), [1, 1, 1], save_at=2)
    resume(new_suite(), [2])
    origin, branch = sorted(run_folders(), key=lambda folder: "branch_of" in notes_of(folder))
    (line,) = (record.message for record in caplog.records if record.name == "callbacks")
    assert f"from step 2 of run {origin.name!r} as a branch" in line
    assert notes_of(branch)["branch_of"] == origin.name
    assert losses_by_run() == [[1, 1, 1], [2]]
    assert read_scalars(run_folders()[1])["train/loss"] == [(3, 2)]


def test_continue_run_false_always_starts_anew():
    fit_and_save(new_suite(), [1], save_at=1)
    resume(new_suite(continue_run=False), [2])
    assert losses_by_run() == [[1], [2]]


def test_the_loops_own_counter_continues_the_run_of_the_same_objects():
    suite = new_suite()
    fit_with_losses([1, 1], suite)
    fit_with_losses([2], suite, step=2)
    assert losses_by_run() == [[1, 1, 2]]


def test_continue_run_picks_a_run_by_name(warned):
    fit_with_losses([1, 1], new_suite(continue_run="job"))
    fit_with_losses([2], new_suite(continue_run="job"), step=2)
    assert losses_by_run() == [[1, 1, 2]]

    fit_with_losses([3], new_suite(continue_run="job"))
    assert losses_by_run() == [[1, 1, 2], [3]]
    assert ["'job' finished at step 3" in message for message in warned()] == [True]

    fit_with_losses([4], new_suite(continue_run="job"), step=1)  # The second training's restart.
    assert losses_by_run() == [[1, 1, 2], [3, 4]]


def test_with_holds_one_run_open_across_a_fit_a_test_and_an_upload():
    wandb, board = suite = new_suite()
    with wandb, board:
        hooks = fit_with_losses([1, 2], suite)
        assert read_scalars()["train/loss"] == [(1, 1), (2, 2)]
        evaluate(hooks, result={"loss": 3}, phase="test")
        wandb.run.summary["verdict"] = "good"
    run = wandb_run()
    assert (len(run.paths), run.exit_code, run.summary["verdict"]) == (1, 0, "good")
    assert run.curves == read_scalars() == {"train/loss": [(1, 1), (2, 2)], "test/loss": [(2, 3)]}


def test_an_exception_in_a_with_block_marks_the_held_run_failed():
    board = callbacks.TensorBoardCallback()
    with pytest.raises(KeyError), board:
        fit_with_losses([1], board)
        raise KeyError
    assert read_status() == "failure"


def test_a_fit_that_was_never_ended_is_closed_as_failed_by_the_next():
    suite = new_suite()
    callbacks.CallbackList(suite).on_train_batch_end(0, {"loss": 1})
    fit_with_losses([2], suite)
    assert losses_by_run() == [[1], [2]]
    assert [run.exit_code for run in wandb_runs()] == [1, 0]


def test_state_from_a_newer_release_is_refused_and_late_state_too():
    hooks = callbacks.CallbackList()
    with pytest.raises(ValueError, match="upgrade"):
        hooks.load_state_dict({**hooks.state_dict(), "version": 99})
    with hooks, pytest.raises(RuntimeError, match="before on_train_begin"):
        hooks.load_state_dict(hooks.state_dict())


def test_state_and_records_of_format_version_1_keep_opening():
    identity = {"id": "0badcafe", "name": "old", "backend_id": None}
    record = {"step": 7, "epoch": 1, "trained": True, "finished": True, "failed": False}
    record |= {"version": 1, **identity, "config": {"lr": 0.5}, "notes": {"started": 1.0}}
    Path("runs/old").mkdir(parents=True)
    Path("runs/old/run.json").write_text(json.dumps(record))
    states = {"TensorBoardCallback#0": {"version": 1, **identity}}
    torch.save({"version": 1, "step": 7, "epoch": 1, "callbacks": states}, "hooks.pt")

    resume([callbacks.TensorBoardCallback()], [2])
    assert read_scalars("runs/old") == {"train/loss": [(8, 2)]}
    record["notes"] |= {"attempt": 1, "starts": [[1, 7]], "curve_ends": {"train/loss": "8 2.0"}}
    assert json.loads(Path("runs/old/run.json").read_text()) == {**record, "step": 8}
