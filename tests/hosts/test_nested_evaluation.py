"""Evaluations that the hosts' own callbacks start, also of the model that is being trained."""

import contextlib
import gc
import weakref

import keras
import lightning
import numpy as np
import paddle
import pytest
import torch
import transformers

import callbacks
from callbacks.hooks.saved_state import callback_states
from tests.hosts.test_keras import constant_model, fit_on
from tests.support.hosts import HOSTS
from tests.support.loops import Memory, evaluate
from tests.support.other_hosts import Keras, Paddle, Transformers
from tests.support.regression import assert_same_curves, batches, expected_curves, loader, new_net

TRAIN, EVALUATION = batches([4, 4, 2]), batches([5, 2], seed=1)
comes_first = pytest.mark.parametrize("comes_first", [True, False])


def ordered(theirs, ours, comes_first):
    return [theirs, ours] if comes_first else [ours, theirs]


def assert_training_is_as_it_was(memory, host, evaluated_at):
    expected = expected_curves(TRAIN, None, 1, 1, host)
    assert_same_curves(
        {"train/loss": memory.curves["train/loss"]}, {"train/loss": expected["train/loss"]}
    )
    assert [step for step, _ in memory.curves["eval/loss"]] == evaluated_at
    assert (len(memory.runs), memory.error) == (1, None)


@comes_first
@pytest.mark.parametrize(
    ("hook", "steps"),
    [
        ("on_train_batch_begin", [0, 1, 2]),
        ("on_train_batch_end", [1, 2, 3]),
        ("on_epoch_end", [3]),
    ],
)
@pytest.mark.parametrize("name", ["keras", "paddle"])
def test_a_keras_or_paddle_callback_evaluates_the_same_model(name, hook, steps, comes_first):
    def evaluates(*_, **__):
        model.evaluate(host.data(EVALUATION), callbacks=[memory], verbose=0)

    host, base = (Keras(), keras.callbacks) if name == "keras" else (Paddle(), paddle.callbacks)
    memory, model = Memory(), host.model(new_net())
    theirs = type("Evaluates", (base.Callback,), {hook: evaluates})()
    suite = ordered(theirs, memory, comes_first)
    model.fit(host.data(TRAIN), callbacks=suite, shuffle=False, verbose=0)
    assert_training_is_as_it_was(memory, host, steps)


def test_kerass_losses_survive_an_evaluation_that_lacks_our_callbacks():
    class Ours(callbacks.Callback):
        def on_update(self):
            if self.loop.step == 3:
                evaluates(2)

    def evaluates(batch, logs=None):
        if batch == 2:
            model.evaluate(np.ones((2, 1)), np.array([1000.0, 2000]), verbose=0)

    theirs = keras.callbacks.LambdaCallback(on_train_batch_end=evaluates)
    whole = [(1, 1), (2, 4), (3, 9), (4, 16)]
    for before, after in ([], [Ours()]), ([], [theirs]), ([theirs], []):
        fit_on(model := constant_model(), [1, 4, 9, 16], [*before, memory := Memory(), *after])
        assert memory.curves["train/loss"] == whole


@comes_first
@pytest.mark.parametrize(
    ("hook", "steps"),
    [
        ("on_train_batch_start", [0, 1, 2]),
        ("on_after_backward", [0, 1, 2]),
        ("on_train_batch_end", [1, 2, 3]),
        ("on_train_epoch_end", [3]),
        ("on_train_end", [3]),
    ],
)
def test_a_lightning_callback_evaluates_with_another_trainer(hook, steps, comes_first):
    def evaluates(*_):
        HOSTS["model"]().evaluate(new_net(), [memory], EVALUATION)

    memory, host = Memory(), HOSTS["lightning-self.log"]()
    theirs = type("Evaluates", (lightning.Callback,), {hook: evaluates})()
    host.fit(new_net(), ordered(theirs, memory, comes_first), TRAIN)
    assert_training_is_as_it_was(memory, host, steps)


@comes_first
@pytest.mark.parametrize(
    ("hook", "steps"),
    [("on_step_begin", [0, 1, 2]), ("on_step_end", [1, 2, 3]), ("on_epoch_end", [3])],
)
def test_a_transformers_callback_evaluates_with_the_same_trainer(hook, steps, comes_first):
    def evaluates(*_, **__):
        trainer.evaluate()

    theirs, memory = (
        type("Evaluates", (transformers.TrainerCallback,), {hook: evaluates})(),
        Memory(),
    )
    suite = ordered(theirs, memory, comes_first)
    trainer = Transformers().trainer(new_net(), suite, TRAIN, EVALUATION, num_train_epochs=1)
    trainer.train()
    assert_training_is_as_it_was(memory, Transformers, steps)


@pytest.mark.parametrize("whose", ["theirs first", "theirs last", "ours"])
def test_transformers_predicts_when_an_evaluation_ends(whose):
    def predicts(self, *_, **__):
        if not done:
            done.append(None)
            done[0] = trainer.predict(trainer.eval_dataset[:2]).metrics["test_loss"]

    base, hook = (transformers.TrainerCallback, "on_evaluate")
    if whose == "ours":
        base, hook = (callbacks.Callback, "on_eval_end")
    memory, done = Memory(), []
    suite = ordered(type("Predicts", (base,), {hook: predicts})(), memory, whose == "theirs first")
    options = {"num_train_epochs": 1, "eval_strategy": "epoch"}
    trainer = Transformers().trainer(new_net(), suite, TRAIN, EVALUATION, **options)
    trainer.train()
    expected = expected_curves(TRAIN, EVALUATION, 1, 1, Transformers)
    assert memory.curves["eval/loss"] == [(3, pytest.approx(expected["eval/loss"][0][1]))]
    assert memory.curves["test/loss"] == [(3, pytest.approx(done[0]))]


@pytest.mark.parametrize("name", ["hand-written", "lightning", "keras", "paddle", "transformers"])
def test_an_evaluation_that_dies_inside_a_hook_writes_nothing_and_training_goes_on(name):
    class Tries(callbacks.Callback):
        def on_update(self):
            with contextlib.suppress(RuntimeError, ValueError):
                inner.evaluate(new_net(), [memory], [*batches([5]), misfit])

    memory, misfit = Memory(), (torch.ones(2, 5), torch.ones(2, 1))
    inner = HOSTS["model" if name == "hand-written" else name]()
    (host := HOSTS[name]()).fit(new_net(), [memory, Tries()], TRAIN)
    assert_same_curves(memory.curves, expected_curves(TRAIN, None, 1, 1, host), host)
    assert (len(memory.runs), memory.error) == (1, None)


def test_an_evaluation_has_its_own_callbacks_too_but_no_destination_of_its_own(warned):
    model, memory, other = callbacks.Model(new_net()), Memory(), Memory()
    model.prepare(loss=torch.nn.MSELoss())
    with callbacks.CallbackList(memory, step=4):
        results = model.evaluate(loader(EVALUATION), callbacks=[memory, other], accelerator="cpu")
    assert memory.curves == {"eval/loss": [(4, pytest.approx(results["loss"]))]}
    assert ["This evaluation is not written to" in said for said in warned()] == [True]


def test_a_checkpoint_after_an_evaluation_inside_a_step_waits_for_the_steps_end():
    class Evaluates(callbacks.Callback):
        def on_update(self):
            evaluate(hooks, result={"loss": 1 / self.loop.step})

    saver = callbacks.CheckpointSaver("saved", save_steps=99, keep_best="eval/loss")
    suite = [Evaluates(), saver, Memory(every=10)]
    with callbacks.CallbackList(suite, model=new_net()) as hooks:
        hooks.on_train_batch_end(0, {"loss": 5})
        state = torch.load(saver.best_path)["callbacks"]
    assert callback_states(state)["Memory#0"]["carry"]["open_windows"]["value"] == [5]


@pytest.mark.parametrize("name", ["keras", "transformers"])
def test_reading_the_hosts_frames_keeps_no_tensor_alive(name):
    """What is still alive when the next forward pass begins, with us and without."""

    def alive_at_each_forward(suite):
        refs, counts, host, net = [], [], HOSTS[name](), new_net()

        def note(module, inputs, outputs):
            counts.append(sum(ref() is not None for ref in refs))
            refs.append(weakref.ref(outputs))

        gc.collect()
        if name == "keras":
            (model := host.model(net)).register_forward_hook(note)
            data = {"x": host.data(TRAIN), "validation_data": host.data(EVALUATION)}
            model.fit(**data, callbacks=suite, shuffle=False, verbose=0, epochs=2)
        else:
            net.register_forward_hook(note)
            host.fit(net, suite, TRAIN, EVALUATION, epochs=2)
        return counts

    assert alive_at_each_forward([Memory()]) == alive_at_each_forward([]) != []


def test_a_dead_fit_is_ended_before_new_callbacks_resume_its_run():
    host, misfit = Keras(), (torch.ones(2, 5), torch.ones(2, 1))
    with pytest.raises((RuntimeError, ValueError)):
        host.fit(
            new_net(),
            [dead := Memory(), callbacks.DatatableCallback(continue_run="r")],
            [*TRAIN, misfit],
        )
    host.fit(new_net(), [callbacks.DatatableCallback(continue_run="r")], TRAIN)
    assert (dead.error is not None, callbacks.read_run("runs").status) == (True, "finished")
