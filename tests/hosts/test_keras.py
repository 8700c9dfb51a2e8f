import keras
import numpy as np
import pytest

import callbacks
from tests.support.loops import Memory, run_script
from tests.support.other_hosts import Keras
from tests.support.regression import assert_same_curves, batches, expected_curves, loader, new_net
from tests.support.tensorboard_files import read_scalars, run_folders
from tests.support.versions import needs

TRAIN, EVALUATION = batches([4] * 5), batches([5, 2], seed=1)
skips_steps = needs("keras", "3.16", "steps_per_execution on its torch backend")


def fit(model, suite, data=TRAIN, **options):
    model.fit(loader(data), callbacks=suite, shuffle=False, verbose=0, **options)


def test_the_curve_is_each_batchs_own_loss_and_what_is_no_mean_is_running():
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, kernel_initializer="zeros")])
    metrics = [keras.metrics.AUC(name="auc"), keras.metrics.RootMeanSquaredError(name="rmse")]
    model.compile(keras.optimizers.SGD(0.0), "mae", metrics=metrics)
    memory, targets = Memory(), np.array([1.0, 1, 3, 3])
    model.fit(np.ones((4, 1)), targets, batch_size=2, shuffle=False, callbacks=memory, verbose=0)
    assert memory.curves["train/loss"] == [(1, 1), (2, 3)]
    assert memory.curves["train/loss_epoch"] == [(2, 2)]
    assert memory.curves["train/rmse_running"] == [(1, 1), (2, pytest.approx(5**0.5))]
    assert {"train/auc_running", "train/auc"} & memory.curves.keys() == {"train/auc_running"}
    assert (memory.config["batch_size"], memory.config["optimizer/name"]) == (2, "SGD")


@skips_steps
@pytest.mark.parametrize("in_order", [False, True])
def test_steps_per_execution_gives_the_mean_of_each_call_at_its_last_step(in_order):
    class Ordinary(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            pass

    memory = Memory()
    fit(
        Keras().model(new_net(), steps_per_execution=2),
        [memory, *[Ordinary()] * in_order],
        epochs=2,
    )
    losses = [loss for _, loss in expected_curves(TRAIN, None, 2, 1)["train/loss"]]
    ends = [2, 4, 5, 7, 9, 10]
    means = [np.mean(losses[a:b]) for a, b in zip([0, *ends], ends, strict=False)]
    assert memory.curves["train/loss"] == list(
        zip(ends, map(pytest.approx, means, [1e-4] * 6), strict=True)
    )


def test_a_run_goes_on_with_or_without_initial_epoch_until_a_new_optimizer_starts_over():
    model, board = Keras().model(new_net()), callbacks.TensorBoardCallback()
    fit(model, board, epochs=1)
    fit(model, board, epochs=2, initial_epoch=1)
    fit(model, board, epochs=1)
    assert_same_curves(read_scalars(), expected_curves(TRAIN, None, 3, 1), Keras)
    model.compile("sgd", "mse")
    fit(model, board, epochs=1)
    model.compile("adam", "mse")
    fit(model, board, epochs=2, initial_epoch=1)
    assert [step for step, _ in read_scalars(run_folders()[1])["train/loss"]] == [*range(1, 11)]


def test_a_saved_model_goes_on_in_the_run_that_is_named():
    model = Keras().model(new_net())
    fit(model, callbacks.TensorBoardCallback(continue_run="job"))
    model.save("model.keras")
    board = callbacks.TensorBoardCallback(continue_run="job")
    fit(keras.saving.load_model("model.keras"), board, epochs=2, initial_epoch=1)
    assert_same_curves(read_scalars(), expected_curves(TRAIN, None, 2, 1), Keras)


def test_a_schedule_gives_the_rate_that_each_update_used():
    model, memory = Keras().model(new_net()), Memory()
    schedule = keras.optimizers.schedules.ExponentialDecay(0.5, 1, 0.5)
    model.compile(keras.optimizers.SGD(schedule), "mse")
    fit(model, memory, TRAIN[:3])
    assert memory.curves["train/lr"] == [(1, 0.5), (2, 0.25), (3, 0.125)]


def test_a_train_step_of_the_users_own_keeps_its_other_keys():
    class Own(keras.Sequential):
        def train_step(self, data):
            return {**super().train_step(data), "largest": data[1].max()}

    model, memory = Own([keras.Input([3]), keras.layers.Dense(1)]), Memory()
    model.compile("sgd", "mse")
    fit(model, memory)
    assert memory.curves["train/largest"] == [(i, y.max()) for i, (_, y) in enumerate(TRAIN, 1)]


def test_an_evaluation_from_inside_a_fit_joins_its_run():
    memory, other = Memory(), Keras().model(new_net())

    class Evaluates(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            other.evaluate(loader(EVALUATION), callbacks=memory, verbose=0)

    fit(Keras().model(new_net()), [memory, Evaluates()], epochs=2)
    assert [step for step, _ in memory.curves["eval/loss"]] == [5, 10]
    assert (len(memory.runs), len(memory.curves["train/loss"])) == (1, 10)


def test_a_fit_whose_exception_was_caught_is_failed_at_exit():
    run_script(
        """
        import callbacks, torch
        from tests.support.other_hosts import Keras
        from tests.support.regression import batches, new_net

        misfit = (torch.ones(2, 5), torch.ones(2, 1))
        try:
            Keras().fit(new_net(), [callbacks.DatatableCallback()], [*batches([2] * 4), misfit])
        except ValueError:
            pass
        """
    )
    run = callbacks.read_run("runs")
    assert (run.status, max(run.scalars()["step"].to_pylist())) == ("failed", 4)


def test_the_jax_backend_gives_the_same_curves(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    done = run_script(
        """
        import callbacks, keras, numpy as np
        from tests.support.loops import Memory
        from tests.support.other_hosts import Keras
        from tests.support.regression import *

        class Weights(callbacks.Callback):
            def on_update(self):
                if self.loop.step % 2:
                    self.loop.log({"bias": self.loop.model.weights[1].value[0]})

        train, evaluation, host = batches([4, 4, 2, 4, 3, 4]), batches([5, 2], 1), Keras()
        for accumulate in (1, 3):
            memory = Memory()
            host.fit(new_net(), [memory, Weights()], train, evaluation, 2, accumulate)
            curves = memory.curves
            assert len(curves.pop("train/bias")) == 6 // accumulate
            assert_same_curves(curves, expected_curves(train, evaluation, 2, accumulate), host)

        even = batches([4] * 5)
        for group, steps in ((1, [1, 2, 3, 4, 5]), (2, [2, 4, 5])):
            memory, stream = Memory(), ((x.numpy(), y.numpy()) for x, y in even)
            model = host.model(new_net(), steps_per_execution=group)
            model.fit(stream, callbacks=memory, verbose=0)
            last = expected_curves(even, None, 1, 1)["train/loss"][-1][1]
            assert [step for step, _ in memory.curves["train/loss"]] == steps, memory.curves
            np.testing.assert_allclose(memory.curves["train/loss"][-1][1], last, 1e-4)
        memory, targets = Memory(), np.array([1e12, 3.0], "float32")
        options = {"batch_size": 1, "shuffle": False, "verbose": 0}
        model = host.model(new_net())
        model.optimizer.learning_rate = 0.0
        model.fit(np.zeros((2, 3)), targets, callbacks=memory, **options)
        assert len(memory.curves["train/loss"]) == 2
        print(keras.backend.backend())
        """
    )
    assert done.stdout.strip() == "jax"
    assert "LoggingWarning" not in done.stderr


class OwnStep(keras.Sequential):
    def train_step(self, data):
        return super().train_step(data)


def constant_model(kind=keras.Sequential, **options):
    model = kind([keras.Input([1]), keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.0), "mae", **options)
    return model


def fit_on(model, targets, suite, **options):
    targets = np.array(targets, float)
    options = {"batch_size": 1, "shuffle": False, "verbose": 0, "callbacks": suite, **options}
    model.fit(np.ones((len(targets), 1)), targets, **options)


def test_a_value_that_cannot_be_known_is_left_out(warned):
    fit_on(constant_model(OwnStep), [2, 1, 1e12, 3], memory := Memory())
    assert [step for step, _ in memory.curves["train/loss"]] == [1, 2, 3]
    assert ["'train/loss' has no point at step 4" in message for message in warned()] == [True]

    model, memory = constant_model(weighted_metrics=["mse"]), Memory()
    fit_on(model, [1, 2, 3], memory, sample_weight=np.array([1.0, 0, 1]))
    assert memory.curves["train/mse"] == [(1, 1), (3, 9)]


def test_what_another_callback_adds_to_the_epochs_logs_is_written_in_each_epoch():
    adds = keras.callbacks.LambdaCallback(on_epoch_end=lambda n, logs: logs.update(val_f1=n))
    held_out, memory = (np.ones((1, 1)), np.ones(1)), Memory()
    fit_on(constant_model(), [1], [adds, memory], epochs=3, validation_data=held_out)
    assert memory.curves["eval/f1"] == [(1, 0), (2, 1), (3, 2)]
    assert len(memory.curves["eval/loss"]) == 3


@pytest.mark.parametrize("first", [2, 1])  # len(history.epoch), or history.epoch[-1].
def test_fine_tuning_with_a_new_optimizer_and_batch_size_continues_the_run(first):
    model, memory = constant_model(), Memory()
    fit_on(model, [1] * 2, memory, epochs=2)
    model.compile("adam", "mae")
    fit_on(model, [1] * 4, memory, batch_size=4, epochs=first + 1, initial_epoch=first)
    assert [step for step, _ in memory.curves["train/loss"]] == [1, 2, 3, 4, 5]


@skips_steps
def test_monitors_keep_their_pace_when_steps_are_skipped():
    suite = [memory := Memory(), callbacks.WeightSummary(5, bins=None)]
    fit_on(constant_model(steps_per_execution=3), [1] * 15, suite)
    assert [step for step, _ in memory.curves["weight_norm/all"]] == [6, 12, 15]


def test_an_output_named_like_a_phase_stays_in_its_own_and_an_unused_optimizer_is_not_logged():
    inputs = keras.Input([1])
    model = keras.Model(inputs, [keras.layers.Dense(1, name=n)(inputs) for n in ("test", "other")])
    model.compile("sgd", ["mae", "mae"])
    model.own_optimizer = keras.optimizers.SGD(0.3)
    data, memory = (np.ones((2, 1)), (np.ones(2), np.ones(2))), Memory(include="*test*")
    model.fit(*data, validation_data=data, callbacks=[memory, rest := Memory()], verbose=0)
    assert memory.curves.keys() == {"train/test_loss", "train/test_loss_epoch", "eval/test_loss"}
    assert ("train/lr" in rest.curves, "optimizer/name" in rest.config) == (False, False)


def test_monitors_on_jax_need_no_torch(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    run_script(
        """
        import sys, callbacks, keras, numpy as np

        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        suite = [callbacks.DatatableCallback(), callbacks.WeightSummary(2), callbacks.StepCounter()]
        model.fit(np.ones((4, 3)), np.ones(4), batch_size=1, callbacks=suite, verbose=0)
        assert "torch" not in sys.modules
        """
    )
    assert [item.value.counts.sum() for item in callbacks.read_run("runs").items()] == [3, 1, 3, 1]


def test_a_value_that_is_left_out_is_no_divergence(warned):
    monitor = callbacks.DivergenceMonitor()
    fit_on(constant_model(OwnStep), [5, *[1e-9] * 5], [monitor, Memory()])
    assert not monitor.findings
    assert ["'train/loss' has no point at step 2" in message for message in warned()] == [True]


def test_a_model_that_is_compiled_anew_during_its_fit_keeps_its_curves():
    def compile_anew(epoch, logs):
        model.compile(keras.optimizers.SGD(0.0), "mse")
        model.make_train_function()

    model, memory = constant_model(), Memory()
    theirs = keras.callbacks.LambdaCallback(on_epoch_end=compile_anew)
    fit_on(model, [1, 3], [memory, theirs], epochs=2)
    assert memory.curves["train/loss"] == [(1, 1), (2, 3), (3, 1), (4, 9)]


def test_a_fit_leaves_the_model_and_a_list_of_the_users_as_they_were():
    def look(batch, logs=None):
        seen.append(model.train_function)

    model, memory, seen = constant_model(), Memory(), []
    theirs = keras.callbacks.LambdaCallback(on_train_batch_begin=look, on_train_batch_end=look)
    listed = keras.callbacks.CallbackList([theirs, memory], add_history=True, model=model)
    before = set(vars(listed))
    for _ in range(2):
        fit_on(model, [1, 3], listed)
    assert memory.curves["train/loss"] == [(1, 1), (2, 3), (3, 1), (4, 3)]
    assert (set(seen), set(vars(listed))) == ({model.train_function}, before)


@pytest.mark.parametrize("is_compiled", [True, False])
def test_a_loop_of_the_users_own_may_call_kerass_list(is_compiled):
    model = constant_model() if is_compiled else keras.Sequential([keras.layers.Dense(1)])
    listed = keras.callbacks.CallbackList([memory := Memory()], model=model)
    listed.on_train_begin()
    for index, loss in enumerate([1.0, 3.0]):
        listed.on_train_batch_begin(index)
        logs = {"loss": loss}
        if is_compiled:
            logs = model.train_on_batch(np.ones((1, 1)), np.array([loss]), return_dict=True)
        listed.on_train_batch_end(index, logs)
    listed.on_train_end()
    assert memory.curves["train/loss"] == [(1, 1), (2, 3)]


def test_sums_that_cannot_be_read_give_a_warning_and_running_means(monkeypatch, warned):
    from callbacks.hosts.keras import values

    monkeypatch.setattr(values, "sums_of", lambda *_: 1 / 0)
    fit_on(constant_model(), [1, 3], memory := Memory())
    assert memory.curves["train/loss_running"] == [(1, 1), (2, 2)]
    assert "train/loss" not in memory.curves
    assert ["<name>_running" in message for message in warned()] == [True]


@needs("keras", "3.8", "a step that is given its batches")
@pytest.mark.parametrize("batches_a_call", [1, pytest.param(2, marks=skips_steps)])
def test_tokens_leave_out_the_padding(batches_a_call):
    ids = {"token_ids": np.ones((8, 8), "float32")}
    ids["padding_mask"] = ids["token_ids"] * (np.arange(8) < 3).astype("float32")
    inputs = {name: keras.Input((8,), name=name) for name in ids}
    model = keras.Model(inputs, keras.layers.Dense(1)(inputs["token_ids"] * inputs["padding_mask"]))
    model.compile("sgd", "mse", steps_per_execution=batches_a_call)
    suite = [memory := Memory(), callbacks.StepCounter()]
    model.fit(ids, np.zeros(8), batch_size=2, callbacks=suite, verbose=0)
    assert memory.curves["throughput/total_tokens"][-1] == (4, 24)
