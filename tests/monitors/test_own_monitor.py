"""A monitor of the user's own, on public names alone."""

import itertools
import threading

import numpy as np
import pytest

import callbacks
from tests.support.hosts import HOSTS
from tests.support.loops import Memory, fit_with_losses
from tests.support.regression import batches, new_net


class Perplexity(callbacks.Monitor):
    def begin_observing(self):
        self.threads, self.keys = set(), set()

    def observe_rows(self, rows):
        self.threads.add(threading.current_thread())
        self.keys.update(key for row in rows for key in row.values)
        steps, losses = rows.curve("train/loss")
        self.log_at(steps, {"train/perplexity": np.exp(losses)})

    def end_observing(self):
        self.log_at(self.loop.step, {"verdict": callbacks.Text("done"), "count": 3})


@pytest.mark.parametrize("host", HOSTS)
def test_it_sees_every_step_in_the_background_and_its_values_join_their_rows(host):
    memory, monitor = Memory(), Perplexity()
    HOSTS[host]().fit(new_net(), [memory, monitor, callbacks.StepCounter()], batches([2] * 5))
    rows = [row.values for row in memory.rows if "train/loss" in row.values]
    assert [row["train/perplexity"] for row in rows] == [np.exp(row["train/loss"]) for row in rows]
    assert (len(rows), memory.curves["count"], memory.items[0].step) == (5, [(5, 3)], 5)
    assert threading.current_thread() not in monitor.threads
    assert not any(key.startswith("_") for key in monitor.keys)


def test_it_sees_single_steps_and_its_values_get_each_destinations_windows():
    fit_with_losses([0, 0, np.log(4), 0], [memory := Memory(every=4), Perplexity()])
    assert memory.curves["train/perplexity"] == [(4, pytest.approx(1.75))]
    assert memory.curves["max/train/perplexity"] == [(4, pytest.approx(4))]


def test_it_may_warn_and_stop_with_no_destination(warned):
    class Stops(callbacks.Monitor):
        def observe_rows(self, rows):
            for row in rows:
                self.warn_once(f"has seen enough at step {row.step}.")
                self.loop.request_stop()

    with callbacks.CallbackList(Stops()) as hooks:
        for index in itertools.takewhile(
            lambda _: not hooks.loop.stop_requested, itertools.count()
        ):
            hooks.on_train_batch_end(index, {"loss": 1})
    assert warned() == ["Stops has seen enough at step 1."]


def test_what_it_gives_to_loop_log_in_the_last_block_is_written():
    class Logs(callbacks.Monitor):
        def observe_rows(self, rows):
            self.loop.log({"seen": len(rows)}, reduce="sum")

    fit_with_losses([1, 2], [memory := Memory(), Logs()])
    assert sum(value for _, value in memory.curves["train/seen"]) >= 2


def test_its_exception_is_a_warning_that_names_the_line(warned):
    class Broken(callbacks.Monitor):
        def observe_rows(self, rows):
            raise KeyError("oops")

    fit_with_losses([1, 2], [memory := Memory(), Broken(), Perplexity()])
    assert len(memory.curves["train/loss"]) == len(memory.curves["train/perplexity"]) == 2
    (said,) = warned()
    assert "Broken failed" in said and "test_own_monitor.py" in said
