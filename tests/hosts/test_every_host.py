"""The promises that hold in every host. A new host gets these tests by joining `HOSTS`."""

import copy
import gc
import io
import pickle
import weakref

import pytest
import torch

import callbacks
from tests.support.datatables import table_curves
from tests.support.hosts import HOSTS
from tests.support.loops import HookLog, Memory
from tests.support.mlflow_store import mlflow_curves
from tests.support.reads import counting_reads
from tests.support.regression import (
    assert_same_curves,
    batch_logs,
    batches,
    expected_curves,
    new_net,
)
from tests.support.tensorboard_files import read_scalars, read_status, run_folders
from tests.support.wandb_files import wandb_run, wandb_runs

TRAIN, EVALUATION = batches([4, 4, 2, 4, 3]), batches([5, 2], seed=1)


@pytest.fixture(params=HOSTS)
def host(request):
    return HOSTS[request.param]()


class Ending(callbacks.Callback):
    def __init__(self):
        self.ends = []

    def on_train_end(self, logs=None):
        self.ends.append(logs)

    on_failure = on_train_end


def new_suite():
    return [
        callbacks.WandbCallback(mode="offline"),
        callbacks.TensorBoardCallback(),
        callbacks.StdoutCallback(io.StringIO()),
    ]


@pytest.mark.parametrize("accumulate", [1, 3])
def test_every_backend_gets_the_true_curves(host, accumulate):
    stream = io.StringIO()
    suite = [*new_suite()[:2], callbacks.StdoutCallback(stream, every=1)]
    suite += [callbacks.DatatableCallback(), callbacks.MLflowCallback()]
    train = TRAIN if host.ends_groups_with_epochs else [*TRAIN, TRAIN[0]]
    host.fit(new_net(), suite, train, EVALUATION, epochs=2, accumulate=accumulate)

    expected = expected_curves(train, EVALUATION, 2, accumulate, host)
    for curves in (read_scalars(), wandb_run().curves, table_curves(), mlflow_curves()):
        assert_same_curves(curves, expected, host)
    lines = stream.getvalue().splitlines()
    for key, points in expected.items():
        for step, value in points:
            at_step = [line for line in lines if line.replace("/", " ").startswith(f"step {step} ")]
            assert any(f"{key}={value:.4g}" in line for line in at_step)


def test_hooks_come_in_one_order_with_one_shape(host, warned):
    log = HookLog()
    host.fit(new_net(), [log], TRAIN[:2], EVALUATION, accumulate=2)

    assert [(name, step) for name, step, _ in log.calls] == [
        *[("train_begin", 0), ("epoch_begin", 0), ("batch_begin", 0), ("batch_end", 0)],
        *[("batch_begin", 0), *[("gradients", 0)] * host.has_gradients, ("update", 1)],
        *[("batch_end", 1), ("eval_begin", 1), ("eval_batch_end", 1), ("eval_batch_end", 1)],
        *[("eval_end", 1), ("epoch_end", 1), ("train_end", 1)],
    ]
    index, logs = log.arguments("batch_end")[1]
    assert (index, logs["batch_size"]) == (1, 4)
    assert not any(getattr(value, "requires_grad", False) for value in logs.values())
    assert float(logs["loss"]) == pytest.approx(batch_logs(new_net(), TRAIN[1])["loss"].item())
    assert log.arguments("eval_begin")[0][0]["steps"] == 2
    expected = expected_curves(TRAIN[:2], EVALUATION, 1, 2, host)
    result = log.arguments("eval_end")[0][0]["loss"]
    assert float(result) == pytest.approx(expected["eval/loss"][0][1])
    lacking = ["HookLog.on_gradients is never called in" in message for message in warned()]
    assert lacking == [True] * (not host.has_gradients)


def test_no_read_of_a_tensor_is_added_to_the_training_thread(host):
    class Looks(callbacks.Callback):
        def on_train_batch_end(self, step, logs=None):
            self.logs = logs

        def on_eval_end(self, logs=None):
            self.logs = logs

    def reads(suite):
        with counting_reads() as counted:
            host.fit(new_net(), suite, TRAIN * 60, EVALUATION)
        return len(counted)

    assert reads([*new_suite(), Looks()]) == reads([]) + host.reads_at_the_start
    assert len(read_scalars()["train/loss"]) == 300


def test_the_count_of_reads_sees_a_read(host):
    class Reads(callbacks.Callback):
        def on_train_batch_end(self, step, logs=None):
            float(torch.as_tensor(logs["loss"]))

    def reads(suite):
        with counting_reads() as counted:
            host.fit(new_net(), suite, TRAIN)
        return len(counted)

    assert reads([Reads()]) == reads([]) + host.reads_at_the_start + len(TRAIN)


def test_a_monitor_runs_before_the_destinations_and_sees_the_loop(host):
    net = new_net()

    class Monitor(callbacks.Callback):
        def on_update(self):
            loop = self.loop
            assert len(list(loop.model.parameters())) == 2
            assert (len(loop.optimizers), loop.rank, loop.world_size) == (1, 0, 1)
            loop.log({"seen": 10 * loop.step + loop.epoch})

    memory = Memory()
    host.fit(net, [memory, Monitor()], TRAIN[:2], epochs=2)
    assert memory.curves["train/seen"] == [(1, 10), (2, 20), (3, 31), (4, 41)]


@pytest.mark.parametrize("name", [name for name in HOSTS if HOSTS[name]().has_gradients])
def test_gradients_are_those_of_the_update(name):
    net, memory, reference = new_net(), Memory(), new_net()

    class Monitor(callbacks.Callback):
        def on_gradients(self):
            self.loop.log({"grad/norm": net.weight.grad.norm()})

    HOSTS[name]().fit(net, [memory, Monitor()], TRAIN[:2], accumulate=2)
    sum(batch_logs(reference, batch)["loss"] / 2 for batch in TRAIN[:2]).backward()
    assert memory.curves["grad/norm"] == [(1, pytest.approx(reference.weight.grad.norm().item()))]


@pytest.mark.parametrize("name", [name for name in HOSTS if HOSTS[name]().runs_the_net])
def test_log_reaches_the_loop_from_inside_the_model(name):
    host, net, memory = HOSTS[name](), new_net(), Memory()
    net.register_forward_hook(lambda _, x, y: callbacks.log({"examples": len(y)}, reduce="sum"))
    host.fit(net, [memory], TRAIN, EVALUATION, accumulate=3)
    assert memory.curves["train/examples"] == [(1, 10), (2, 7)]
    assert memory.curves["eval/examples"] == [(2, 7)]


def test_a_requested_stop_ends_the_fit_in_good_order(host):
    class Stop(callbacks.Callback):
        def on_update(self):
            if self.loop.step == 3:
                self.loop.request_stop()

    host.fit(new_net(), [Stop(), callbacks.TensorBoardCallback()], TRAIN, epochs=4)
    assert [step for step, _ in read_scalars()["train/loss"]] == [1, 2, 3]
    assert read_status() == "success"


def test_a_callbacks_exception_propagates_and_the_failed_run_is_delivered(host):
    class Breaks(callbacks.Callback):
        def on_update(self):
            if self.loop.step == 3:
                raise ZeroDivisionError

    log = Ending()
    with pytest.raises(ZeroDivisionError):
        host.fit(new_net(), [*new_suite(), Breaks(), log], TRAIN)

    assert [step for step, _ in wandb_run().curves["train/loss"]] == [1, 2, 3]
    assert (wandb_run().exit_code, read_status()) == (1, "failure")
    assert [type(end) for end in log.ends] == [ZeroDivisionError]


def test_a_fit_that_dies_of_the_hosts_exception_is_failed_by_the_next_start_at_the_latest(host):
    log, suite, misfit = Ending(), new_suite(), (torch.ones(2, 5), torch.ones(2, 1))
    with pytest.raises((RuntimeError, ValueError)):
        host.fit(new_net(), [*suite, log], [*TRAIN, misfit])
    assert len(log.ends) == host.hears_of_exceptions
    host.fit(new_net(), [*suite, log], TRAIN)

    assert [isinstance(end, Exception) for end in log.ends] == [True, False]
    assert [run.exit_code for run in wandb_runs()] == [1, 0]
    assert [len(run.curves["train/loss"]) for run in wandb_runs()] == [5, 5]


def test_reused_callbacks_start_a_new_run_also_in_another_host(host):
    suite = new_suite()
    hosts = (host, HOSTS["hand-written"](), HOSTS["model"](), host)
    for each in hosts:
        each.fit(new_net(), suite, TRAIN)

    assert len(run_folders()) == 4
    assert [run.name for run in wandb_runs()] == [folder.name for folder in run_folders()]
    for each, run, folder in zip(hosts, wandb_runs(), run_folders(), strict=True):
        expected = expected_curves(TRAIN, None, 1, 1, each)
        assert_same_curves(run.curves, expected, each)
        assert_same_curves(read_scalars(folder), expected, each)


def test_an_evaluation_with_no_fit_is_a_run_at_step_0(host):
    host.evaluate(new_net(), new_suite(), EVALUATION)
    assert [step for step, _ in read_scalars()["eval/loss"]] == [0]
    assert_same_curves(wandb_run().curves, read_scalars())


def test_a_later_evaluation_reopens_the_run_but_another_model_does_not(host):
    net, suite = new_net(), new_suite()
    host.fit(net, suite, TRAIN)
    host.evaluate(net, suite, EVALUATION)
    expected = expected_curves(TRAIN, EVALUATION, 1, 1, host)
    assert_same_curves(read_scalars(), expected, host)
    assert_same_curves(wandb_run().curves, expected, host)

    host.evaluate(new_net(), suite, EVALUATION)
    assert [step for step, _ in read_scalars(run_folders()[1])["eval/loss"]] == [0]


def test_callbacks_can_be_pickled_and_copied_at_any_time(host):
    suite, copies = new_suite(), []

    class Copies(callbacks.Callback):
        def on_update(self):
            copies.append(pickle.loads(pickle.dumps(suite)))
            copies.append(copy.deepcopy(suite))
            copies.append([copy.copy(callback) for callback in suite])

    host.fit(new_net(), [*suite, Copies()], TRAIN[:1])
    copies.append(pickle.loads(pickle.dumps(suite)))
    for duplicate in copies:
        host.fit(new_net(), duplicate, TRAIN[:2])
    assert [len(read_scalars(folder)["train/loss"]) for folder in run_folders()] == [1, 2, 2, 2, 2]


def test_data_of_unknown_length(host):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(TRAIN)

    memory = Memory()
    accumulate = 2 if host.accumulates_streams else 1
    host.fit(new_net(), [memory], Stream(), epochs=2, accumulate=accumulate)
    assert_same_curves(memory.curves, expected_curves(TRAIN, None, 2, accumulate, host), host)


def test_callbacks_do_not_keep_the_model_alive(host):
    net, suite = new_net(), new_suite()
    host.fit(net, suite, TRAIN)
    alive = weakref.ref(net)
    getattr(host, "_modules", {}).clear()
    del net
    gc.collect()
    assert alive() is None
    assert suite[0].loop.step == len(TRAIN)
