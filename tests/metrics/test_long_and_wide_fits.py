"""A long fit sets off no full garbage collection, and a wide one keeps every step."""

import collections
import contextlib
import gc

import numpy as np
import pytest
import torch

import callbacks
from tests.support.loops import run_script, running_fit


@contextlib.contextmanager
def counting_collections():
    found = collections.Counter()

    def note(phase, about):
        found[about["generation"]] += phase == "start"

    gc.collect()
    gc.callbacks.append(note)
    try:
        yield found
    finally:
        gc.callbacks.remove(note)


@pytest.mark.parametrize("kind", [float, torch.tensor])
def test_queued_steps_give_the_garbage_collector_nothing_to_count(kind):
    """A full collection takes at least 120 young ones, and each of those 700 new objects."""
    logs = {"loss": kind(1.0), "accuracy": kind(0.5), "batch_size": 8}
    with callbacks.CallbackList(callbacks.standard(mode="offline")) as hooks:
        for step in range(1100):  # W&B gets the first 1,000 one by one.
            hooks.on_train_batch_end(step, logs)
        running_fit(hooks).pipeline.flush()
        with counting_collections() as found:
            for step in range(15_000):
                hooks.on_train_batch_end(step, logs)
            running_fit(hooks).pipeline.flush()
    assert found[2] == 0 and found[0] < 40


def test_queued_wandb_calls_give_it_nothing_to_count_either():
    from callbacks import wandb

    with wandb.init(mode="offline") as run:
        for step in range(1100):  # The last 1,000 are kept, for a service that dies.
            wandb.log({"loss": torch.tensor(0.5), "count": step})
        assert run.step == 1100
        with counting_collections() as found:
            for step in range(8000):
                wandb.log({"loss": torch.tensor(0.5), "count": step})
            assert run.step == 9100
    assert found[2] == 0 and found[0] < 20


def test_nothing_large_is_imported_once_training_has_begun():
    run_script("""
        import sys, callbacks
        tables = [callbacks.DatatableCallback(), callbacks.RunInfo()]
        for make in (lambda: tables, lambda: callbacks.standard(mode="offline")):
            with callbacks.CallbackList(make()) as hooks:
                before = set(sys.modules)
                hooks.on_train_batch_end(0, {"loss": 1.0, "count": 1, "note": callbacks.Text("a")})
            assert len(added := set(sys.modules) - before) < 100, added
    """)


def test_5000_keys_at_70_steps_a_second_keep_every_step_in_little_memory():
    done = run_script("""
        import time, warnings, numpy, psutil, callbacks
        warnings.simplefilter("error", callbacks.LoggingWarning)
        keys, process, most = [f"layer_{n}/norm" for n in range(5000)], psutil.Process(), 0
        suite = [callbacks.TensorBoardCallback(name="a"), callbacks.DatatableCallback(name="a")]
        with callbacks.CallbackList(suite) as hooks:
            for step in range(1, 301):
                values = (numpy.arange(5000.0) + step * 10_000).tolist()
                hooks.on_train_batch_end(step, dict(zip(keys, values)))
                time.sleep(1 / 70)
                most = max(most, process.memory_info().rss)
        print(most)
    """)
    assert int(done.stdout) < 350e6  # torch would take 250 MB more.
    table = callbacks.read_run("runs/a").scalars()
    expected = np.arange(5000.0) + np.arange(1, 301)[:, None] * 10_000
    assert np.array_equal(np.sort(table["value"].to_numpy()), expected.ravel())
    assert np.array_equal(table["step"].to_numpy(), table["value"].to_numpy() // 10_000)
