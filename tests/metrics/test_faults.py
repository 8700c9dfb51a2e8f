"""A backend that fails harms neither training nor the other backends, and loses nothing unsaid."""

import re
import sys
import threading

import pytest

import callbacks
from callbacks.metrics.export import messages, planning, worker
from tests.support.loops import Memory, eventually, fit_with_losses, run_script
from tests.support.tensorboard_files import read_scalars, read_status


def ramp(steps):
    return [(step, step) for step in range(1, steps + 1)]


def fails(row):
    raise OSError("no space")


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


def rescued(message):
    table = callbacks.read_run(re.search(r"callbacks show (\S+)", message)[1]).scalars()
    return [(row["step"], row["value"]) for row in table.to_pylist()]


def test_a_backend_that_raises_once_gets_its_step_on_retry(warned):
    faults = [OSError("busy")]

    def fails_at_20(row):
        if faults and row.step == 20:
            raise faults.pop()

    memory = Memory(fails_at_20)
    fit_with_losses(range(1, 41), memory)
    assert memory.curves["train/loss"] == ramp(40)
    assert ["OSError: busy" in message for message in warned()] == [True]


def test_a_backend_that_always_fails_leaves_its_rows_in_a_file(warned):
    fit_with_losses(range(1, 41), [Memory(fails, close_timeout=1), callbacks.TensorBoardCallback()])
    assert read_scalars()["train/loss"] == ramp(40)
    first, last = warned()
    assert "no space" in first
    assert "Steps 1 to 40 were not delivered" in last
    assert rescued(last) == ramp(40)


def test_a_backend_that_hangs_holds_up_nobody(release, warned, monkeypatch):
    monkeypatch.setattr(worker, "STALL_SECONDS", 0.1)
    hung, heard = Memory(lambda row: release.wait(), close_timeout=0.5), []
    with callbacks.CallbackList([hung, callbacks.TensorBoardCallback()]) as hooks:
        for step in range(1, 3):
            hooks.on_train_batch_end(step, {"loss": step})
            eventually(lambda step=step: read_scalars().get("train/loss") == ramp(step))
        eventually(lambda: heard.extend(warned()) or heard)
    assert ["has not answered" in message for message in heard] == [True]
    (message,) = warned()
    assert "close_timeout=0.5" in message
    assert rescued(message) == ramp(2)
    assert read_status() == "success"


def test_a_close_that_never_returns_does_not_keep_the_process():
    done = run_script(
        """
        import threading
        from tests.support.loops import Memory, fit_with_losses

        fit_with_losses([1.0], Memory(before_close=threading.Event().wait, close_timeout=0.5))
        """
    )
    assert "did not finish within close_timeout=0.5 s" in done.stderr


def test_a_backend_that_is_slow_to_open_gets_its_rows_later(release, warned, monkeypatch):
    monkeypatch.setattr(planning, "OPEN_SECONDS", 0.1)
    memory = Memory(before_open=release.wait, config={"lr": 1})
    with callbacks.CallbackList(memory) as hooks:
        hooks.on_train_batch_end(0, {"loss": 1})
        release.set()
    assert (memory.curves, memory.config) == ({"train/loss": ramp(1)}, {"lr": 1})
    assert ["slow to open" in message for message in warned()] == [True]


def test_a_long_backlog_widens_the_windows_and_keeps_the_extremes(release, warned, monkeypatch):
    monkeypatch.setattr(messages, "MAX_BACKLOG", 200)
    memory, heard = Memory(lambda row: release.wait()), []
    with callbacks.CallbackList(memory) as hooks:
        for step in range(1, 5001):
            callbacks.log({"tokens": 3}, reduce="sum")
            hooks.on_train_batch_end(step, {"loss": 900.0 if step == 2500 else 1.0})
        eventually(lambda: heard.extend(warned()) or heard)
        release.set()
    curves = memory.curves
    assert len(curves["train/loss"]) < 2500
    assert curves["train/loss"][-1] == (5000, 1)
    assert max(value for _, value in curves["max/train/loss"]) == 900
    assert sum(value for _, value in curves["train/tokens"]) == 15000
    assert ["fewer points" in message for message in heard + warned()] == [True, True]


def test_writers_never_run_on_the_training_thread():
    memory = Memory()
    fit_with_losses(range(5000), memory)
    assert len(memory.threads) == 1
    assert threading.current_thread() not in memory.threads


def test_a_fit_leaves_no_thread_behind():
    before = set(threading.enumerate())
    fit_with_losses([1.0], [callbacks.TensorBoardCallback(), callbacks.StdoutCallback()])
    assert set(threading.enumerate()) <= before


def test_strict_raises_a_bad_value_at_its_step_and_keeps_the_rest():
    memory = Memory(strict=True)
    with pytest.raises(callbacks.LoggingError, match="'loss' was not logged"):
        fit_with_losses([1, "two", 3], memory)
    assert memory.curves == {"train/loss": ramp(1)}


def test_strict_raises_a_backends_fault_in_the_training_thread(warned):
    def endless():
        while True:
            yield 1.0

    with pytest.raises(callbacks.LoggingError, match="no space") as caught:
        fit_with_losses(endless(), Memory(fails, strict=True, close_timeout=1))
    assert isinstance(caught.value.__cause__, OSError)
    assert "were not delivered" in warned()[-1]


def test_warnings_turned_into_errors_still_do_not_end_training():
    done = run_script(
        """
        import warnings
        from tests.support.loops import Memory, fit_with_losses

        warnings.simplefilter("error")
        print(fit_with_losses(["one", 2], Memory()).loop.step)
        """
    )
    assert done.stdout == "2\n"
    assert "LoggingWarning: 'loss' was not logged" in done.stderr


def test_a_library_that_cannot_be_imported_costs_only_its_own_backend(monkeypatch, warned):
    monkeypatch.delitem(sys.modules, "callbacks.runs.tables.writing", raising=False)
    monkeypatch.delitem(sys.modules, "callbacks.backends.datatable.writer", raising=False)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with callbacks.CallbackList([callbacks.DatatableCallback(), memory := Memory()]) as hooks:
        hooks.on_train_batch_end(0, {"loss": 1})
    assert memory.curves == {"train/loss": [(1, 1)]}
    assert ["the datatables" in one and "pyarrow" in one for one in warned()] == [True]
