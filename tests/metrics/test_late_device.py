"""A stand-in for a GPU whose copies complete late, so that the CPU tests cover the waiting."""

import itertools
import threading

import pytest
import torch

import callbacks
from callbacks._utils.tensors import cuda, devices
from callbacks.metrics.recording import blocks, recorder
from callbacks.monitors import step_counter
from callbacks.monitors.stopwatch import Stopwatch
from tests.support.loops import Memory, evaluate, fit_with_losses


class LateDevice:
    """Its copies hold NaN until someone has waited for them, which lasts until `go`."""

    def __init__(self):
        self.go, self.waiting_threads = threading.Event(), set()

    def gather(self, snapshots, in_background):
        values = torch.cat(snapshots)
        pinned, late = torch.full_like(values, torch.nan), self

        class Done:
            device = -1  # No GPU to select.

            def synchronize(self):
                late.waiting_threads.add(threading.current_thread())
                late.go.wait()
                pinned.copy_(values)

        return cuda.PinnedCopy(pinned, Done())


@pytest.fixture
def device(monkeypatch):
    late = LateDevice()
    monkeypatch.setattr(devices, "READ_AT_ONCE", ())
    monkeypatch.setattr(blocks, "joined", late.gather)
    yield late
    late.go.set()


def test_training_runs_far_ahead_of_the_device_and_every_value_keeps_its_step(device):
    memory = Memory()
    with callbacks.CallbackList(memory) as hooks:
        for step in range(1, 3001):
            hooks.on_train_batch_end(step, {"loss": torch.tensor(1.0 * step)})
            if step % 1000 == 0:
                evaluate(hooks, [{"loss": torch.tensor(-1.0 * step)}])
        assert memory.rows == []
        device.go.set()
    assert memory.curves["train/loss"] == [(step, step) for step in range(1, 3001)]
    assert memory.curves["eval/loss"] == [(step, -step) for step in (1000, 2000, 3000)]
    assert threading.current_thread() not in device.waiting_threads


def test_a_hung_device_bounds_the_queue_and_the_end_and_both_are_reported(
    device, warned, monkeypatch
):
    monkeypatch.setattr(recorder, "MAX_BLOCKS", 2)
    fit_with_losses([torch.tensor(1.0)] * 5000, Memory(close_timeout=1))
    overflow, end = warned()[:2]
    assert "the oldest are being dropped" in overflow
    assert "could not be copied from the device" in end


def test_a_steps_time_comes_from_events_that_only_the_background_waits_for(monkeypatch):
    class Event:
        """Each is recorded half a second of device time after the one before."""

        device = -1  # No GPU to select.

        def __init__(self, device):
            self.time = next(ticks) * 500

        def synchronize(self):
            waiting_threads.add(threading.current_thread())

        def elapsed_time(self, end):
            return end.time - self.time

    ticks, waiting_threads, memory = itertools.count(), set(), Memory()
    monkeypatch.setattr(cuda, "timed_event", Event)
    monkeypatch.setattr(step_counter, "Stopwatch", lambda device: Stopwatch("cuda"))
    fit_with_losses(range(4), [memory, callbacks.StepCounter(2)])
    assert memory.curves["global_step/sec"] == [(2, 2), (4, 2)]
    assert waiting_threads and threading.current_thread() not in waiting_threads
