"""Keras beside its `History` and a loss worked out by hand, and Paddle beside its own logs."""

import keras
import numpy as np
import paddle
import pytest

from tests.hosts.test_keras import constant_model, fit_on
from tests.support.loops import Memory
from tests.support.other_hosts import Keras, Paddle
from tests.support.regression import batches, expected_curves, loader, new_net

TRAIN, EVALUATION = batches([4, 4, 2]), batches([5, 2], seed=1)
comes_first = pytest.mark.parametrize("comes_first", [True, False])


def close_to(points):
    return [(step, pytest.approx(value, rel=1e-4)) for step, value in points]


def forwarder(base, *ours, only=None):
    def passing(name):
        def hook(self, *args, **kwargs):
            getattr(base, name)(self, *args, **kwargs)
            for one in self.ours:
                getattr(one, name)(*args, **kwargs)

        return hook

    names = only or [name for name in vars(base) if name.startswith(("on_", "set_"))]
    wrapper = type("Wrapper", (base,), {name: passing(name) for name in names})()
    wrapper.ours = list(ours)
    return wrapper


class AddsToTheLogs(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        logs["index"] = batch

    def on_epoch_end(self, epoch, logs=None):
        logs |= {"score": epoch + 0.5, "val_f1": epoch / 4}


class Stops(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.model.stop_training = epoch == 1


class Evaluates(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        logs["held_out"] = self.model.evaluate(loader(TRAIN[:1]), verbose=0)[0]


@comes_first
@pytest.mark.parametrize(
    "other",
    [AddsToTheLogs, Stops, Evaluates, lambda: keras.callbacks.ReduceLROnPlateau(patience=9)],
)
def test_keras_gives_all_of_its_history_and_each_steps_own_loss(other, comes_first):
    memory, model = Memory(), Keras().model(new_net())
    history = model.fit(
        loader(TRAIN),
        validation_data=loader(EVALUATION),
        epochs=3,
        shuffle=False,
        callbacks=[other(), memory] if comes_first else [memory, other()],
    ).history
    for name, values in history.items():
        key = f"eval/{name[4:]}" if name.startswith("val_") else f"train/{name}_epoch"
        assert memory.curves[key] == close_to((3 * n, v) for n, v in enumerate(values, 1)), name
    by_hand = expected_curves(TRAIN, None, len(history["loss"]), 1)
    assert memory.curves["train/loss"] == close_to(by_hand["train/loss"])
    if other is AddsToTheLogs and comes_first:
        assert memory.curves["train/index"] == [(step + 1, step % 3) for step in range(9)]


@pytest.mark.parametrize("hook", ["on_train_batch_end", "on_train_batch_begin"])
@comes_first
def test_kerass_losses_survive_a_callback_that_evaluates(hook, comes_first):
    def evaluates(batch, logs=None):
        model.evaluate(np.ones((2, 1)), np.array([1000.0, 2000]), verbose=0)

    memory, theirs = Memory(), keras.callbacks.LambdaCallback(**{hook: evaluates})
    suite = [theirs, memory] if comes_first else [memory, theirs]
    fit_on(model := constant_model(), [1, 4, 9, 16], suite)
    assert memory.curves["train/loss"] == [(1, 1), (2, 4), (3, 9), (4, 16)]


def test_a_keras_callback_may_forward_its_hooks_to_ours(warned):
    first, second = Memory(), Memory()
    fit_on(constant_model(), [1, 4, 9, 16], [forwarder(keras.callbacks.Callback, first, second)])
    assert first.curves["train/loss"] == [(1, 1), (2, 4), (3, 9), (4, 16)]
    assert (first.curves, first.runs, warned()) == (second.curves, second.runs, [])

    some = ["set_model", "on_train_begin", "on_train_batch_end", "on_train_end"]
    fit_on(constant_model(), [1, 4], [forwarder(keras.callbacks.Callback, Memory(), only=some)])
    assert ["running means" in message for message in warned()] == [True]


def test_weights_that_early_stopping_has_restored_are_evaluated_at_their_own_step():
    memory, model = Memory(), Keras().model(new_net())
    stopper = keras.callbacks.EarlyStopping(
        "loss", mode="max", patience=1, restore_best_weights=True
    )
    data = {"validation_data": loader(EVALUATION), "shuffle": False, "verbose": 0}
    model.fit(loader(TRAIN), epochs=5, callbacks=[memory, stopper], **data)
    during = memory.curves["eval/loss"]
    model.evaluate(loader(EVALUATION), callbacks=[memory], verbose=0)
    assert ([step for step, _ in during], memory.curves["eval/loss"]) == ([3, 6], during)
    assert memory.curves["eval/loss_restored"] == close_to(during[:1])


class PaddlesLogs(paddle.callbacks.Callback):
    """What its own loggers get. It may also evaluate and stop."""

    def __init__(self, is_busy):
        self.is_busy, self.losses, self.running, self.results = is_busy, [], [], []

    def on_train_batch_end(self, step, logs=None):
        self.losses.append((len(self.losses) + 1, logs["loss"][0]))
        self.running.append((len(self.losses), logs["mae"]))

    def on_eval_end(self, logs=None):
        self.results.append((len(self.losses), logs["mae"]))

    def on_epoch_end(self, epoch, logs=None):
        if self.is_busy:
            self.model.evaluate(Paddle().data(TRAIN[:1]), verbose=0)
            self.model.stop_training = epoch == 1


@pytest.mark.parametrize("beside", ["nothing", "a busy callback", "a forwarder"])
def test_paddle_gives_what_its_own_logs_hold(beside):
    memory, theirs = Memory(), PaddlesLogs(beside == "a busy callback")
    ours = forwarder(paddle.callbacks.Callback, memory) if beside == "a forwarder" else memory
    Paddle().fit(new_net(), [theirs, ours], TRAIN, EVALUATION, epochs=3)
    assert len(theirs.losses) == (6 if theirs.is_busy else 9)
    assert memory.curves["train/loss"] == close_to(theirs.losses)
    assert memory.curves["train/mae_running"] == close_to(theirs.running)
    assert memory.curves["train/mae_epoch"] == close_to(theirs.running[2::3])
    assert memory.curves["eval/mae"] == close_to(theirs.results)


@comes_first
def test_a_result_that_a_keras_callback_changes_is_kept_beside_the_true_one(comes_first, warned):
    changes = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: logs.update(val_loss=123))
    memory, model = Memory(), Keras().model(new_net())
    suite = [changes, memory] if comes_first else [memory, changes]
    model.fit(loader(TRAIN), validation_data=loader(EVALUATION), callbacks=suite, shuffle=False)
    true = expected_curves(TRAIN, EVALUATION, 1, 1)["eval/loss"]
    assert (memory.curves["eval/loss"], memory.curves["eval/loss_2"]) == (
        close_to(true),
        [(3, 123)],
    )
    assert ["eval/loss_2" in message for message in warned()] == [True]
