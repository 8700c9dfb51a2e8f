"""A name is taken by one job, and a record that cannot be read is never taken as absent."""

import contextlib
import copy
import json
import pickle
import subprocess
import time
from pathlib import Path

import pytest

import callbacks
from callbacks.metrics.export import planning
from callbacks.runs import load
from tests.support.datatables import table_curves
from tests.support.loops import Memory, evaluate, eventually, fit_with_losses, run_script, script
from tests.support.tensorboard_files import read_scalars, run_folders
from tests.support.wandb_files import wandb_runs


def board(**options):
    return callbacks.TensorBoardCallback(**options)


def fit(suite, losses, state=None, save_at=None, fails=False):
    hooks, saved = callbacks.CallbackList(suite), None
    if state is not None:
        hooks.load_state_dict(state)
    with contextlib.suppress(ZeroDivisionError), hooks:
        for loss in losses:
            hooks.on_train_batch_end(0, {"loss": loss})
            saved = hooks.state_dict() if hooks.loop.step == save_at else saved
        1 / (not fails)
    return saved


def patch_reads(monkeypatch, before):
    read_text = Path.read_text

    def read(path, *arguments):
        if path.name == "run.json":
            before()
        return read_text(path, *arguments)

    monkeypatch.setattr(Path, "read_text", read)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_a_copy_keeps_the_open_window_of_loaded_state(duplicate):
    state = fit(Memory(every=10), [1, 1, 1000, 1, 1, 1], save_at=5, fails=True)
    hooks = callbacks.CallbackList(Memory(every=10))
    hooks.load_state_dict(state)
    with duplicate(hooks) as twin:
        for index in range(5):
            twin.on_train_batch_end(index, {"loss": 1})
    assert next(iter(twin)).curves["train/loss"] == [(10, 100.9)]


def test_an_evaluation_between_loading_and_training_leaves_the_state_for_the_fit():
    state = fit(Memory(every=4), [1, 9, 1], save_at=2, fails=True)
    hooks = callbacks.CallbackList(memory := Memory(every=4))
    hooks.load_state_dict(state)
    evaluate(hooks, result={"loss": 7})
    with hooks:
        for index in range(2):
            hooks.on_train_batch_end(index, {"loss": 1})
    assert (memory.curves["eval/loss"], memory.curves["train/loss"]) == ([(2, 7)], [(4, 3)])


def test_a_record_that_cannot_be_read_once_is_read_again(monkeypatch):
    def fails_once():
        if faults:
            raise faults.pop()

    fit_with_losses([1, 2], board(continue_run="r"))
    faults = [OSError("stale handle")]
    patch_reads(monkeypatch, fails_once)
    fit_with_losses([3], board(continue_run="r"), step=2)
    assert read_scalars() == {"train/loss": [(1, 1), (2, 2), (3, 3)]}


@pytest.mark.parametrize("content", ["", '{"version": 1, "id"', "[]", '{"version": 99}'])
def test_a_damaged_record_is_named_and_its_run_is_left_alone(content, warned, monkeypatch):
    monkeypatch.setattr(load, "_SECONDS_BEFORE_A_RETRY", (0.01,))
    fit_with_losses([1, 2], board(continue_run="r"))
    (record := Path("runs/r/run.json")).write_text(content)
    fit_with_losses([3], board(continue_run="r"), step=1)
    assert [f"{record.absolute()} cannot be read" in said for said in warned()] == [True]
    assert (read_scalars("runs/r")["train/loss"], record.read_text()) == ([(1, 1), (2, 2)], content)
    assert read_scalars("runs/r-2")["train/loss"] == [(2, 3)]
    with pytest.raises(callbacks.LoggingError, match="cannot be read"):
        fit_with_losses([3], board(continue_run="r", strict=True), step=1)


@pytest.mark.parametrize(("seconds", "limit"), [(5, planning.OPEN_SECONDS), (1, 0.2)])
def test_a_branch_leaves_the_original_alone_however_slow_its_record(
    seconds, limit, monkeypatch, warned
):
    state = fit(board(name="r", config={"lr": 1}), range(100), save_at=20)
    with monkeypatch.context() as patch:
        slow = [seconds]
        patch.setattr(planning, "OPEN_SECONDS", limit)
        patch_reads(patch, lambda: time.sleep(slow.pop() if slow else 0))
        fit(board(name="r"), [7], state)
    assert len(read_scalars("runs/r")["train/loss"]) == 100
    assert json.loads(Path("runs/r/run.json").read_text())["config"] == {"lr": 1}
    assert read_scalars("runs/r-2")["train/loss"] == [(21, 7)]
    assert any("was not read within" in said for said in warned()) == (seconds > limit)


JOBS = """
import json, multiprocessing, sys, warnings, callbacks
import callbacks.backends.datatable.writer, callbacks.backends.tensorboard.writer

options, step, with_wandb = json.loads(sys.argv[1])
context = multiprocessing.get_context("fork")
together = context.Barrier(8, timeout=100)

def job(number):
    warnings.showwarning = lambda message, *_: print(f"{number} heard {message}", flush=True)
    suite = [callbacks.TensorBoardCallback(**options), callbacks.DatatableCallback(**options)]
    suite = suite[:: 1 if "continue_run" in options or number % 2 else -1]
    suite += [callbacks.WandbCallback(mode="offline", **options)] if with_wandb else []
    together.wait()
    with callbacks.CallbackList(suite, step=step) as hooks:
        hooks.on_train_batch_end(0, {"loss": number})
        together.wait()

jobs = [context.Process(target=job, args=(number,)) for number in range(8)]
[one.start() for one in jobs], [one.join() for one in jobs]
sys.exit(any(one.exitcode for one in jobs))
"""


def last_losses():
    """Each folder's, once its event files and its tables are seen to agree."""
    found = {folder.name: read_scalars(folder)["train/loss"] for folder in run_folders()}
    assert found == {path.name: table_curves(path)["train/loss"] for path in Path("runs").iterdir()}
    return sorted(curve[-1][1] for curve in found.values())


def test_eight_jobs_with_one_name_get_a_folder_each():
    run_script(JOBS, json.dumps([{"name": "r"}, 0, False]))
    assert last_losses() == [*range(8)]


@pytest.mark.parametrize(("step", "with_wandb"), [(0, False), (2, False), (0, True)])
def test_of_eight_jobs_that_continue_one_run_one_does_and_the_others_are_told(step, with_wandb):
    if step:
        options = {"continue_run": "r"}
        fit([board(**options), callbacks.DatatableCallback(**options)], [9, 9], fails=True)
    printed = run_script(JOBS, json.dumps([{"continue_run": "r"}, step, with_wandb])).stdout
    assert last_losses() == [*range(8)]
    assert len(table_curves("runs/r")["train/loss"]) == step + 1
    assert printed.count("Another fit is writing to the run in") == 7
    assert len(wandb_runs()) == 8 * with_wandb


def test_a_killed_fit_frees_its_run_though_its_forked_worker_lives_on():
    source = """
        import os, sys, callbacks

        callbacks.CallbackList(callbacks.DatatableCallback(continue_run="r")).on_train_begin()
        if os.fork() == 0:
            open("forked", "w").close()
            sys.stdin.read()
        os._exit(0)
        """
    with subprocess.Popen(script(source), stdin=subprocess.PIPE) as process:
        eventually(lambda: process.poll() is not None and Path("forked").exists())
        fit_with_losses([1], callbacks.DatatableCallback(continue_run="r"))
    assert table_curves("runs/r") == {"train/loss": [(1, 1)]}


def test_with_no_locks_a_folder_still_holds_one_job():
    no_locks = "import callbacks.runs.lock as lock; lock.RunLock.take = lambda *_: True\n"
    run_script(no_locks + JOBS, json.dumps([{"name": "r"}, 0, False]))
    for folder in Path("runs").iterdir():
        assert len({json.loads(path.read_text())["id"] for path in folder.glob("*.json")}) <= 1
    assert sorted(read_scalars(folder)["train/loss"][0][1] for folder in run_folders()) == [
        *range(8)
    ]
