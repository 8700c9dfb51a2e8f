"""What a resume does with the window that was open, and with values that followed the save."""

import contextlib
import shutil
from pathlib import Path

import pytest

import callbacks
from callbacks.hooks.binding import fit_of
from callbacks.hooks.saved_state import callback_states
from tests.support.datatables import table_curves
from tests.support.loops import evaluate, run_script
from tests.support.tensorboard_files import read_scalars
from tests.support.wandb_files import wandb_run


def suite():
    return [callbacks.TensorBoardCallback(every=10), callbacks.DatatableCallback(every=10)]


def resume(hooks, state, steps=5):
    hooks.load_state_dict(state)
    with hooks:
        for _ in range(steps):
            hooks.on_train_batch_end(0, {"loss": 1, "rare": 4})


@pytest.mark.parametrize("is_held_open", [False, True])
@pytest.mark.parametrize("saves", ["in the fit", "after the fit"])
@pytest.mark.parametrize("raises", [True, False])
def test_a_spike_in_a_window_survives_a_resume(raises, saves, is_held_open):
    destinations = suite()
    with contextlib.ExitStack() as stack:
        for destination in destinations * is_held_open:
            stack.enter_context(destination)
        with contextlib.suppress(ZeroDivisionError), callbacks.CallbackList(destinations) as hooks:
            for loss in (1, 1, 1000, 1, 1):
                hooks.on_train_batch_end(0, {"loss": loss} | ({"rare": 10} if loss > 1 else {}))
            state = hooks.state_dict()
            evaluate(hooks, result={"acc": 7})
            1 / (not raises)
        assert table_curves()["max/train/loss"] == [(5, 1000)]  # Nobody may ever resume it.
        state = state if saves == "in the fit" else hooks.state_dict()
        resume(hooks if is_held_open else callbacks.CallbackList(suite()), state)
    for curves in (read_scalars(), table_curves()):
        assert curves["train/loss"] == [(10, pytest.approx(100.9))]
        assert curves["max/train/loss"] == [(10, 1000)]
        assert (curves["train/rare"], curves["eval/acc"]) == ([(10, 5)], [(5, 7)])
    (folder,) = Path("runs").iterdir()
    assert len([*folder.glob("window-5.*"), *folder.glob("replaced-steps.*window-5")]) == 2


def test_a_value_that_follows_the_checkpoint_at_its_step_stays_in_its_window():
    with contextlib.suppress(ZeroDivisionError), callbacks.CallbackList(suite()) as hooks:
        for step in range(1, 8):
            hooks.on_train_batch_begin(0)
            hooks.on_train_batch_end(0)
            if step == 5:
                state = hooks.state_dict()
            callbacks.log({"loss": 1000 if step == 5 else 1})
        raise ZeroDivisionError
    resume(callbacks.CallbackList(suite()), state)
    for curves in (read_scalars(), table_curves()):
        assert curves["train/loss"] == [(10, pytest.approx(100.9))]


KILLED = """
import os, sys, torch, callbacks
from tests.support.loops import evaluate

hooks = callbacks.CallbackList(callbacks.WandbCallback(mode="offline"))
if os.path.exists("hooks.pt"):
    hooks.load_state_dict(torch.load("hooks.pt", weights_only=True))
with hooks:
    for step in (hooks.loop.step + 1, hooks.loop.step + 2):
        hooks.on_train_batch_end(0, {"loss": step})
    torch.save(hooks.state_dict(), "hooks.pt")
    evaluate(hooks, result={"acc": step})
    if step < 6:
        hooks._hooks.fit.pipeline.flush(closes_windows=False)
        os._exit(0)
"""


def test_wandb_gets_what_kills_have_lost_each_row_with_its_own_attempt():
    for attempt in range(3):
        run_script(KILLED)
        for folder in Path("wandb").glob("offline-run-*") if attempt < 2 else ():
            shutil.rmtree(folder)  # Whether its service had written anything is a matter of luck.
    run = wandb_run()
    assert run.curves["eval/acc"] == [(2, 2), (4, 4), (6, 6)]
    assert run.curves["train/loss"] == [(step, step) for step in range(1, 7)]
    assert [row["attempt"] for row in run.history] == [1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert run.summary["min/eval/acc"] == 2


def test_a_window_whose_last_step_the_checkpoint_lacks_is_not_joined_to_the_next():
    with contextlib.suppress(ZeroDivisionError), callbacks.CallbackList(suite()) as hooks:
        for _ in range(9):
            hooks.on_train_batch_end(0, {"loss": 3})
        state = hooks.state_dict()
        raise ZeroDivisionError
    state["step"] = 10  # As rank 0 saves it if another rank has not reported that step.
    for own in callback_states(state).values():
        own["carry"]["step"] = 10
    resume(callbacks.CallbackList(suite()), state)
    assert table_curves()["train/loss"] == [(10, 3), (15, 1)]


def test_the_flush_after_a_signal_leaves_a_window_open_for_its_last_steps_values(monkeypatch):
    monkeypatch.setattr("callbacks.metrics.aggregation.aggregator._GRACE", 600)
    with callbacks.CallbackList(tables := callbacks.DatatableCallback(every=2)) as hooks:
        for step in range(2):
            hooks.on_train_batch_begin(step)
            hooks.on_train_batch_end(step, {"loss": 1.0})
            fit_of(tables).preemption.flush(ends_the_step=False)
            callbacks.log({"norm": step})
    assert table_curves()["train/norm"] == [(2, 0.5)]


def test_the_summary_keeps_an_earlier_steps_result_that_came_after_the_checkpoint():
    """As that of a rank which was late does."""

    def suite():
        return [monitor, callbacks.WandbCallback(mode="offline")]

    monitor = callbacks.Monitor()
    with contextlib.suppress(MemoryError), callbacks.CallbackList(suite()) as hooks:
        for step in range(3):
            hooks.on_train_batch_end(step, {"loss": 1.0})
        state = hooks.state_dict()
        monitor.log_at(2, {"eval/loss": 2.0})
        raise MemoryError

    (hooks := callbacks.CallbackList(suite())).load_state_dict(state)
    with hooks:
        hooks.on_train_batch_end(3, {"loss": 1.0})
        evaluate(hooks, result={"loss": 5.0})
    assert wandb_run().summary["min/eval/loss"] == 2
