"""Fits in threads keep apart, and other threads' values get the right key, once."""

import asyncio
import contextvars
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import callbacks
from tests.support.datatables import table_curves
from tests.support.hosts import HOSTS
from tests.support.loops import Memory, eventually, fit_with_losses, in_a_thread
from tests.support.regression import batches, new_net


@pytest.mark.parametrize("host", ["hand-written", "lightning", "keras"])
def test_fits_in_threads_each_get_their_own_values_and_config(host):
    together = threading.Barrier(2, timeout=60)

    class Logs(callbacks.Callback):
        def __init__(self, number):
            self.number = number

        def on_update(self):
            together.wait()
            callbacks.log({"trial": self.number})
            callbacks.log_config({f"during_{self.number}": 1})

    def trial(number):
        callbacks.log_config({f"before_{number}": 1})
        HOSTS[host]().fit(new_net(), [memory := Memory(), Logs(number)], batches([2, 2]))
        return memory

    with ThreadPoolExecutor(2) as pool:
        for number, memory in enumerate(pool.map(trial, range(2))):
            assert memory.curves["train/trial"] == [(1, number), (2, number)]
            own = {name for name in memory.config if name.startswith(("before", "during"))}
            assert own == {f"before_{number}", f"during_{number}"}


def test_a_trials_config_waits_for_its_own_fit_while_another_is_running():
    def trial():
        callbacks.log_config({"theirs": 1})
        fit_with_losses([1], theirs)

    theirs = Memory()
    with callbacks.CallbackList(ours := Memory()):
        in_a_thread(trial)
    assert (ours.config, theirs.config) == ({}, {"theirs": 1})


def test_fits_in_asyncio_tasks_keep_apart():
    async def trial(number):
        with callbacks.CallbackList(memory := Memory()) as hooks:
            await asyncio.sleep(0)
            callbacks.log({"trial": number})
            hooks.on_train_batch_end(0)
            await asyncio.sleep(0)
        return memory.curves["train/trial"]

    async def both():
        return await asyncio.gather(trial(0), trial(1))

    assert asyncio.run(both()) == [[(1, 0)], [(1, 1)]]


def test_a_users_thread_reaches_the_only_running_fit():
    with callbacks.CallbackList(memory := Memory()) as hooks:
        in_a_thread(callbacks.log, {"x": 1})
        in_a_thread(callbacks.log_config, {"y": 2})
        hooks.on_train_batch_end(0)
    assert (memory.curves, memory.config) == ({"train/x": [(1, 1)]}, {"y": 2})


def test_among_several_fits_a_thread_needs_its_fits_context(warned):
    def other_fit():
        with callbacks.CallbackList(other):
            began.set()
            may_end.wait()

    other, began, may_end = Memory(), threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool, callbacks.CallbackList(memory := Memory()) as hooks:
        pool.submit(other_fit)
        began.wait()
        in_a_thread(callbacks.log, {"whose": 1})
        in_a_thread(contextvars.copy_context().run, callbacks.log, {"ours": 2})
        hooks.on_train_batch_end(0)
        may_end.set()
    assert (memory.curves, other.curves) == ({"train/ours": [(1, 2)]}, {})
    assert ["'whose' was not logged: several training loops" in said for said in warned()] == [True]


def test_callbacks_that_two_threads_share_give_a_warning(warned):
    memory = Memory()
    callbacks.CallbackList(memory).on_train_batch_end(0, {"loss": 1})
    in_a_thread(fit_with_losses, [2], memory)
    assert memory.curves["train/loss"] == [(1, 1), (1, 2)]
    assert ["Create new callbacks for each loop" in said for said in warned()] == [True]


def test_a_background_thread_keeps_its_key_while_the_fit_evaluates():
    with callbacks.CallbackList(memory := Memory()) as hooks:
        hooks.on_train_batch_end(0)
        hooks.on_eval_begin()
        in_a_thread(callbacks.log, {"queue": 1, "gpu/temperature": 2})
        callbacks.log({"own": 3})
        hooks.on_eval_end()
        hooks.on_train_batch_end(1)
    assert memory.curves == {
        "train/queue": [(1, 1)],
        "gpu/temperature": [(1, 2)],
        "eval/own": [(1, 3)],
    }


def test_data_parallels_replicas_belong_to_the_evaluation():
    class Replica(torch.nn.Module):
        def forward(self, x):
            callbacks.log({"x": x})

    # A stand-in for its worker, which needs a GPU.
    module = torch.nn.parallel.parallel_apply.__module__
    exec("def _worker(replica, x): replica(x)", namespace := {"__name__": module})
    with callbacks.CallbackList(memory := Memory()) as hooks:
        hooks.on_eval_begin()
        for x in (1, 3):
            in_a_thread(namespace["_worker"], Replica(), x)
        hooks.on_eval_end()
    assert memory.curves == {"eval/x": [(0, 2)]}


@pytest.mark.parametrize("seconds_between_batches", [0, 0.01])
def test_threads_that_log_all_the_time_give_one_point_a_step_and_lose_nothing(
    seconds_between_batches,
):
    def chatter(key):
        while not done.is_set():
            callbacks.log({key: 1}, reduce="sum")
            sent[key] += 1
            time.sleep(0)

    done, sent = threading.Event(), Counter()
    with callbacks.CallbackList(memory := Memory()) as hooks, ThreadPoolExecutor(4) as pool:
        for key in "abcd":
            pool.submit(chatter, key)
        for index in range(100):
            hooks.on_train_batch_begin(index)
            hooks.on_train_batch_end(index)
            if index % 10 == 0:
                hooks.state_dict()  # It hands the step on at once.
            time.sleep(seconds_between_batches)
        done.set()
        pool.shutdown()
        hooks.on_train_batch_begin(0)
        hooks.on_train_batch_end(0)
    for key, count in sent.items():
        steps, values = zip(*memory.curves[f"train/{key}"], strict=True)
        assert (len(set(steps)), sum(values)) == (len(steps), count)


def test_a_value_for_a_step_that_was_written_is_a_warning_and_no_second_point(warned):
    with callbacks.CallbackList(memory := Memory()) as hooks:
        hooks.on_train_batch_begin(0)
        callbacks.log({"x": 1})
        hooks.on_train_batch_end(0)
        eventually(lambda: memory.rows)
        callbacks.log({"x": 2, "late": 3})
    assert memory.curves == {"train/x": [(1, 1)], "train/late": [(1, 3)]}
    assert ["'train/x' was logged more than once at step 1" in s for s in warned()] == [True]


def test_flush_and_close_at_once_both_return_with_all_delivered():
    def finish(method):
        together.wait()
        method()
        return len(memory.rows)

    for attempt in range(20):
        memory, together = Memory(lambda row: time.sleep(0.0002)), threading.Barrier(2)
        writer = callbacks.MetricWriter(f"runs{attempt}", backends=memory, close_timeout=200)
        for step in range(50):
            writer.write_scalars(step, {"loss": step})
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(finish, [writer.flush, writer.close])) == [50, 50]
        assert len(table_curves(f"runs{attempt}")["loss"]) == 50


def test_a_write_beside_another_threads_close_is_not_lost():
    def write():
        for step in range(2000):
            writer.write_scalars(step, {"loss": step})

    with callbacks.MetricWriter("runs") as writer, ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        while not writing.done():
            writer.close()
            time.sleep(0.002)
    assert table_curves()["loss"] == [(step, step) for step in range(2000)]


def test_a_pools_thread_reaches_the_fit_though_it_has_run_one_before():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(fit_with_losses, [1], Memory()).result()
        with callbacks.CallbackList(memory := Memory()) as hooks:
            pool.submit(callbacks.log, {"x": 1}).result()
            hooks.on_train_batch_end(0)
    assert memory.curves == {"train/x": [(1, 1)]}


def test_a_pool_that_a_trial_has_started_gives_it_config():
    def trial():
        with ThreadPoolExecutor(1) as pool, callbacks.CallbackList(memory):
            pool.submit(callbacks.log_config, {"a": 1}).result()

    memory = Memory()
    in_a_thread(trial)
    assert memory.config == {"a": 1}


def test_asyncio_tasks_keep_their_config_and_their_runs_apart(warned):
    async def trial(number):
        callbacks.log_config({"lr": number})
        with callbacks.CallbackList(callbacks.DatatableCallback(continue_run="r")):
            await asyncio.sleep(0)

    async def both():
        await asyncio.gather(trial(0), trial(1))

    asyncio.run(both())
    assert [callbacks.read_run(f"runs/{n}").config for n in ("r", "r-2")] == [{"lr": 0}, {"lr": 1}]
    assert ["Another fit is writing" in said for said in warned()] == [True]


def test_training_that_goes_on_beside_another_threads_evaluation_is_a_warning(warned):
    with callbacks.CallbackList(memory := Memory()) as hooks:
        in_a_thread(callbacks.CallbackList(memory).on_eval_batch_end, 0, {"loss": 1})
        hooks.on_train_batch_end(0)
    assert ["only some of its batches" in said for said in warned()] == [True]


def test_a_loop_whose_callbacks_another_fit_has_taken_is_told(warned):
    with callbacks.CallbackList(memory := Memory()) as hooks:
        fit_with_losses([1], memory)
        hooks.on_train_batch_end(0, {"loss": 2})
    assert ["goes on as a new run" in said for said in warned()] == [True]
