import pickle

import pytest
import torch
import torchmetrics

import callbacks
from tests.support.loops import HookLog, Memory, evaluate, fit_with_losses
from tests.support.tensorboard_files import read_scalars, read_status


def test_the_hooks_of_one_callback_can_be_called_with_no_list():
    board = callbacks.TensorBoardCallback()
    board.on_train_begin()
    board.on_epoch_begin(0)
    board.on_train_batch_end(0, {"loss": 1.0}, updated=False)
    callbacks.log({"extra": 5})
    board.on_train_batch_end(1, logs={"loss": 3.0})
    evaluate(board, result={"loss": 4.0})
    board.on_epoch_end(0)
    board.on_train_end()
    assert read_scalars() == {
        "train/loss": [(1, 2)],
        "train/extra": [(1, 5)],
        "eval/loss": [(1, 4)],
    }
    assert (read_status(), board.loop.step) == ("success", 1)


def test_a_users_own_callback_called_alone_has_a_loop():
    log = HookLog()
    log.on_train_begin()
    log.on_train_batch_end(0, {"loss": 1.0})
    log.on_train_end()
    assert [(name, step) for name, step, _ in log.calls] == [
        *[("train_begin", 0), ("update", 1), ("batch_end", 1), ("train_end", 1)]
    ]


class Doubles(callbacks.Callback):
    def on_train_batch_end(self, step, logs=None):
        self.loop.log({"double": 2 * logs["loss"]})


def test_log_reaches_each_of_the_callbacks_that_a_loop_calls_one_by_one(warned):
    suite = [Memory(), Memory(), Doubles()]
    callbacks.log_config({"seed": 1})
    for callback in suite:
        callback.on_train_begin()
    callbacks.log({"extra": 5})
    callbacks.log_config({"lr": 0.1})
    for callback in suite:
        callback.on_train_batch_end(0, {"loss": 1})
    for callback in suite:
        callback.on_train_end()
    for memory in suite[:2]:
        assert memory.curves == {"train/loss": [(1, 1)], "train/extra": [(1, 5)]}
        assert memory.config == {"seed": 1, "lr": 0.1}
    assert ["Nothing from Doubles is logged" in message for message in warned()] == [True]


def test_a_callback_that_another_one_calls_logs_to_the_callers_loop():
    class Wraps(callbacks.Callback):
        inner = Doubles()

        def on_train_batch_end(self, step, logs=None):
            self.inner.on_train_batch_end(step, logs)
            callbacks.log({"outer": 1})

    memory = Memory()
    fit_with_losses([1, 2], [memory, Wraps()])
    assert memory.curves["train/double"] == [(1, 2), (2, 4)]
    assert memory.curves["train/outer"] == [(1, 1), (2, 1)]


def test_a_fit_inside_a_callback_keeps_its_values_to_itself():
    inner, outer = Memory(), Memory()

    class Probes(callbacks.Callback):
        def on_update(self):
            with callbacks.CallbackList(inner) as hooks:
                callbacks.log({"inner": 1})
                hooks.on_train_batch_end(0)
            callbacks.log({"outer": 2})

    fit_with_losses([None], [outer, Probes()])
    assert (inner.curves, outer.curves) == ({"train/inner": [(1, 1)]}, {"train/outer": [(1, 2)]})


def test_what_a_hook_puts_into_the_logs_is_written_and_the_callers_dict_is_untouched():
    class Perplexity(callbacks.Callback):
        def on_train_batch_end(self, step, logs=None):
            logs["double"] = 2 * logs["loss"]

    memory, logs = Memory(), {"loss": 1.0}
    with callbacks.CallbackList([memory, Perplexity()]) as hooks:
        hooks.on_train_batch_end(0, logs)
    assert memory.curves["train/double"] == [(1, 2)]
    assert logs == {"loss": 1.0}


def test_a_metric_object_gives_its_compute_and_one_that_fails_warns(warned):
    class Broken(torchmetrics.MaxMetric):
        def compute(self):
            raise ValueError("no samples")

    memory, metric, broken = Memory(), torchmetrics.MaxMetric(), Broken()
    for each in (metric, broken):
        each.update(torch.tensor([1.0, 8.0]))
    evaluate(callbacks.CallbackList(memory), [{"top": metric}], {"broken": broken})
    assert memory.curves == {"eval/top": [(0, 8)]}
    assert ["no samples" in message for message in warned()] == [True]


def test_the_learning_rate_of_each_group_is_the_one_that_the_update_used():
    weights = [torch.nn.Parameter(torch.zeros(())) for _ in range(3)]
    groups = [{"params": [weight], "lr": 2.0**n} for n, weight in enumerate(weights)]
    groups[2]["name"] = "head"
    optimizer, memory = torch.optim.SGD(groups), Memory()
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    with callbacks.CallbackList(memory, optimizer=optimizer) as hooks:
        for index in range(2):
            optimizer.step()
            scheduler.step()
            hooks.on_train_batch_end(index)
    assert memory.curves == {
        "train/lr": [(1, 1), (2, 0.5)],
        "train/lr_1": [(1, 2), (2, 1)],
        "train/lr_head": [(1, 4), (2, 2)],
    }
    assert not optimizer._optimizer_step_pre_hooks


def test_log_with_no_loop_does_nothing_and_log_config_waits_for_the_next_run():
    callbacks.log({"early": 1})
    callbacks.log_config({"seed": 1})
    first, second = Memory(config={"lr": 0.1}), Memory()
    fit_with_losses([1.0], first)
    fit_with_losses([1.0], second)
    assert first.curves.keys() == {"train/loss"}
    assert (first.config, second.config) == ({"lr": 0.1, "seed": 1}, {})


def test_a_running_list_can_be_pickled_and_its_copy_goes_on():
    with callbacks.CallbackList(callbacks.TensorBoardCallback()) as hooks:
        hooks.on_train_batch_end(0, {"loss": 1.0})
        saved = pickle.dumps(hooks)
    with pickle.loads(saved) as hooks:
        hooks.on_train_batch_end(1, {"loss": 2.0})
    assert read_scalars() == {"train/loss": [(1, 1), (2, 2)]}


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: callbacks.CallbackList([callbacks.StdoutCallback]), TypeError, "an instance"),
        (lambda: callbacks.CallbackList("wandb"), TypeError, "not a callback"),
        (lambda: callbacks.CallbackList(step=-1), ValueError, "step=-1"),
        (lambda: callbacks.CallbackList(total_steps=1.5), TypeError, "total_steps=1.5"),
        (lambda: callbacks.CallbackList().on_epoch_end({"loss": 1}), TypeError, "number first"),
        (lambda: callbacks.CallbackList().on_eval_begin({"phase": "val"}), ValueError, "phase"),
        (lambda: callbacks.Callback().on_batch_end(0), AttributeError, "no hook 'on_batch_end'"),
        (lambda: callbacks.log({"a": 1}, reduce="avg"), ValueError, "mean, sum, min, max, last"),
        (lambda: callbacks.log(0.5), TypeError, "takes a dict"),
    ],
)
def test_a_wrong_call_names_the_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()
