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
from tests.support.hosts import HOSTS, assert_same_curves, batches, expected_curves, new_net
from tests.support.loops import HookLog, Memory
from tests.support.mlflow_store import mlflow_curves
from tests.support.reads import counting_reads
from tests.support.tensorboard_files import read_scalars, read_status, run_folders
from tests.support.wandb_files import wandb_run, wandb_runs

TRAIN, EVALUATION = batches([4, 4, 2, 4, 3]), batches([5, 2], seed=1)


@pytest.fixture(params=HOSTS)
def host(request):
    return HOSTS[request.param]()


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
    host.fit(new_net(), suite, TRAIN, EVALUATION, epochs=2, accumulate=accumulate)

    expected = expected_curves(TRAIN, EVALUATION, 2, accumulate)
    for curves in (read_scalars(), wandb_run().curves, table_curves(), mlflow_curves()):
        assert_same_curves(curves, expected)
    lines = stream.getvalue().splitlines()
    for key, points in expected.items():
        for step, value in points:
            at_step = [line for line in lines if line.replace("/", " ").startswith(f"step {step} ")]
            assert any(f"{key}={value:.4g}" in line for line in at_step)


def test_hooks_come_in_one_order_with_one_shape(host):
    log = HookLog()
    host.fit(new_net(), [log], TRAIN[:2], EVALUATION, accumulate=2)

    assert [(name, step) for name, step, _ in log.calls] == [
        *[("train_begin", 0), ("epoch_begin", 0), ("batch_begin", 0), ("batch_end", 0)],
        *[("batch_begin", 0), ("gradients", 0), ("update", 1), ("batch_end", 1)],
        *[("eval_begin", 1), ("eval_batch_end", 1), ("eval_batch_end", 1), ("eval_end", 1)],
        *[("epoch_end", 1), ("train_end", 1)],
    ]
    index, logs = log.arguments("batch_end")[1]
    assert (index, logs.keys(), logs["batch_size"]) == (1, {"loss", "mae", "batch_size"}, 4)
    assert not logs["loss"].requires_grad
    assert not logs["mae"].requires_grad
    assert log.arguments("eval_begin")[0][0]["steps"] == 2
    expected = expected_curves(TRAIN[:2], EVALUATION, 1, 2)
    results = {name: float(value) for name, value in log.arguments("eval_end")[0][0].items()}
    assert results == pytest.approx({n: expected[f"eval/{n}"][0][1] for n in ("loss", "mae")})


def test_no_read_of_a_tensor_is_added_to_the_training_thread(host):
    def reads(suite):
        with counting_reads() as counted:
            host.fit(new_net(), suite, TRAIN * 60, EVALUATION, accumulate=2)
        return counted

    assert reads([*new_suite(), HookLog()]) == reads([])
    assert len(read_scalars()["train/loss"]) == 150


def test_the_count_of_reads_sees_a_read(host):
    class Reads(callbacks.Callback):
        def on_train_batch_end(self, step, logs=None):
            float(logs["loss"])

    def reads(suite):
        with counting_reads() as counted:
            host.fit(new_net(), suite, TRAIN)
        return len(counted)

    assert reads([Reads()]) == reads([]) + len(TRAIN)


def test_a_monitor_runs_before_the_destinations_and_sees_the_loop(host):
    net = new_net()

    class Monitor(callbacks.Callback):
        def on_gradients(self):
            self.loop.log({"grad/norm": net.weight.grad.norm()})

        def on_update(self):
            loop = self.loop
            assert net.weight in set(loop.model.parameters())
            assert (len(loop.optimizers), loop.rank, loop.world_size) == (1, 0, 1)
            loop.log({"seen": 10 * loop.step + loop.epoch})

    memory = Memory()
    host.fit(net, [memory, Monitor()], TRAIN[:2], epochs=2)
    assert memory.curves["train/seen"] == [(1, 10), (2, 20), (3, 31), (4, 41)]
    assert [step for step, _ in memory.curves["grad/norm"]] == [1, 2, 3, 4]


def test_log_reaches_the_loop_from_inside_the_model(host):
    net, memory = new_net(), Memory()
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

    log = HookLog()
    with pytest.raises(ZeroDivisionError):
        host.fit(new_net(), [*new_suite(), Breaks(), log], TRAIN)

    assert [step for step, _ in wandb_run().curves["train/loss"]] == [1, 2, 3]
    assert (wandb_run().exit_code, read_status()) == (1, "failure")
    assert log.names()[-1] == "failure"
    assert "train_end" not in log.names()


def test_reused_callbacks_start_a_new_run_also_in_another_host(host):
    suite = new_suite()
    for each in (host, HOSTS["hand-written"](), HOSTS["model"](), host):
        each.fit(new_net(), suite, TRAIN)

    expected = expected_curves(TRAIN, None, 1, 1)
    assert len(run_folders()) == 4
    assert [run.name for run in wandb_runs()] == [folder.name for folder in run_folders()]
    for run, folder in zip(wandb_runs(), run_folders(), strict=True):
        assert_same_curves(run.curves, expected)
        assert_same_curves(read_scalars(folder), expected)


def test_an_evaluation_with_no_fit_is_a_run_at_step_0(host):
    host.evaluate(new_net(), new_suite(), EVALUATION)
    assert [step for step, _ in read_scalars()["eval/loss"]] == [0]
    assert_same_curves(wandb_run().curves, read_scalars())


def test_a_later_evaluation_reopens_the_run_but_another_model_does_not(host):
    net, suite = new_net(), new_suite()
    host.fit(net, suite, TRAIN)
    host.evaluate(net, suite, EVALUATION)
    expected = expected_curves(TRAIN, EVALUATION, 1, 1)
    assert_same_curves(read_scalars(), expected)
    assert_same_curves(wandb_run().curves, expected)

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
    host.fit(new_net(), [memory], Stream(), epochs=2, accumulate=2)
    assert_same_curves(memory.curves, expected_curves(TRAIN, None, 2, 2))


def test_callbacks_do_not_keep_the_model_alive(host):
    net, suite = new_net(), new_suite()
    host.fit(net, suite, TRAIN)
    alive = weakref.ref(net)
    getattr(host, "_modules", {}).clear()
    del net
    gc.collect()
    assert alive() is None
    assert suite[0].loop.step == len(TRAIN)
