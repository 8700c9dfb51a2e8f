"""What must hold on each backend of Keras. A process has only one, so this is also a program.

Run as a module, it runs every check on the backend that KERAS_BACKEND names.
"""

import contextlib
import math
import os
import tempfile
import threading
import traceback
import warnings
from importlib.metadata import version
from unittest import mock

import keras
import numpy as np
from packaging.version import Version
from pytest import approx

import callbacks
from callbacks.testing import MemoryCallback

BACKEND = keras.backend.backend()
X, Y = np.random.default_rng(0).normal(size=(2, 12, 1)).astype("float32")
QUIET = {"shuffle": False, "verbose": 0}
CHECKS = {}


def check(function=None, *, where=True):
    if function is None:
        return lambda function: check(function, where=where)
    if where:
        CHECKS[function.__name__] = function
    return function


def since(first):
    return Version(version("keras")) >= Version(first)


class OwnStep(keras.Sequential):
    def train_step(self, *args):
        return super().train_step(*args)


def new_model(rate=0.0, loss="mae", kind=keras.Sequential, **options):
    """With a rate of 0, a batch's loss is the size of its target."""
    layer = keras.layers.Dense(1, kernel_initializer="zeros", use_bias=False)
    model = kind([keras.Input([1]), layer])
    optimizer = rate if isinstance(rate, keras.Optimizer) else keras.optimizers.SGD(rate)
    model.compile(optimizer, loss, **options)
    return model


def fit_on(model, targets, *others, **options):
    memory, targets = MemoryCallback(), np.array(targets, "float32")[:, None]
    inputs = np.zeros_like(targets)
    model.fit(inputs, targets, batch_size=1, callbacks=[memory, *others], **QUIET, **options)
    return memory.curves


def points(values, steps=None, rel=1e-5):
    steps = steps or range(1, len(values) + 1)
    return [(s, approx(v, rel=rel, abs=0, nan_ok=True)) for s, v in zip(steps, values, strict=True)]


def regression(rate):
    return new_model(rate, "mse", metrics=["mae"])


def train(model, suite, **options):
    model.fit(X, Y, batch_size=4, validation_data=(X, Y), callbacks=suite, **QUIET, **options)


def by_hand(rates):
    """The curves of `train`, which has three batches an epoch."""
    weight, curves = 0.0, {"train/loss": [], "train/mae": [], "eval/loss": []}
    for step, rate in enumerate(rates):
        x, y = (part[step % 3 * 4 :][:4] for part in (X, Y))
        curves["train/loss"].append(np.mean((weight * x - y) ** 2))
        curves["train/mae"].append(np.mean(abs(weight * x - y)))
        weight -= rate * np.mean(2 * (weight * x - y) * x)
        if step % 3 == 2:
            curves["eval/loss"].append(np.mean((weight * X - Y) ** 2))
    evaluations = points(curves.pop("eval/loss"), range(3, len(rates) + 1, 3))
    trained = {key: points(values) for key, values in {**curves, "train/lr": rates}.items()}
    return {**trained, "eval/loss": evaluations}


def assert_has(curves, expected):
    assert {key: curves.get(key) for key in expected} == expected, curves


@check
def the_curves_are_true_with_a_rate_that_a_callback_sets():
    scheduler = keras.callbacks.LearningRateScheduler(lambda epoch: 0.1 / (epoch + 1))
    train(regression(0.5), [memory := MemoryCallback(), scheduler], epochs=2)
    assert_has(memory.curves, by_hand([0.1] * 3 + [0.05] * 3))
    assert (memory.config["batch_size"], memory.config["optimizer/name"]) == (4, "SGD")


@check
def a_saved_model_with_a_schedule_goes_on_in_the_named_run():
    def suite():
        return [callbacks.DatatableCallback(continue_run="job")]

    model = regression(keras.optimizers.schedules.ExponentialDecay(0.2, 1, 0.5))
    train(model, suite())
    model.save("model.keras")
    train(
        model := keras.saving.load_model("model.keras"), ours := suite(), epochs=2, initial_epoch=1
    )
    train(model, ours, epochs=3, initial_epoch=2)
    curves = {}
    for row in callbacks.read_run("runs").scalars().to_pylist():
        curves.setdefault(row["key"], []).append((row["step"], row["value"]))
    assert_has(curves, by_hand([0.2 / 2**step for step in range(9)]))


@check
def a_loss_that_falls_by_orders_of_magnitude_is_each_batchs_own():
    losses = np.geomspace(5, 1e-5, 600)
    curves = fit_on(new_model(metrics=["mse"]), losses)
    assert_has(curves, {"train/loss": points(losses), "train/mse": points(losses**2)})


@check
def losses_after_a_huge_one_and_after_a_nan_are_known():
    losses = [1, 1e10, 0.25, 0.0625, math.nan, 4]
    model = new_model(loss=lambda targets, outputs: targets + 0 * outputs)
    assert_has(fit_on(model, losses), {"train/loss": points(losses)})


@check
def with_a_step_of_the_users_own_what_is_not_known_is_left_out():
    losses = np.geomspace(5, 1e-5, 600)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        curve = fit_on(new_model(kind=OwnStep), losses)["train/loss"]
        model = new_model(loss=lambda targets, outputs: targets + 0 * outputs, kind=OwnStep)
        assert_has(fit_on(model, [1, math.nan, 4]), {"train/loss": points([1, math.nan])})
    assert 200 < len(curve) < 600 and curve == points(losses[: len(curve)], rel=1e-3)
    said = [str(one.message) for one in caught if one.category is callbacks.LoggingWarning]
    assert ["has no point at step" in message for message in said] == [True, True]


@check
def a_share_whose_weight_has_been_rounded_away_is_left_out():
    model = new_model(kind=OwnStep, weighted_metrics=["mse"])
    curves, said = curves_and_warnings(model, [1, 1e3], sample_weight=np.array([1e4, 0.1013]))
    assert (curves["train/mse"], len(said)) == (points([1]), 1), (curves, said)


@check
def an_accuracy_of_zero_is_known_with_a_step_of_the_users_own():
    model = new_model(kind=OwnStep, metrics=[keras.metrics.Accuracy()])
    with warnings.catch_warnings():
        warnings.simplefilter("error", callbacks.LoggingWarning)
        assert_has(fit_on(model, [0, 1, 2]), {"train/accuracy": points([1, 0, 0])})


def returning(make_logs, **trackers):
    """A model whose step trains nothing, and returns `make_logs(model, the batch's target)`."""

    class Returns(keras.Sequential):
        def train_step(self, *args):
            target = keras.ops.mean(args[-1][1])
            if BACKEND != "jax":
                return make_logs(self, target)
            *rest, values = args[0]
            variables = self.metrics_variables
            with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
                logs = make_logs(self, target)
            return logs, (*rest, [scope.get_current_value(one) for one in variables])

    model = new_model(kind=Returns)
    for name, tracker in trackers.items():
        setattr(model, name, tracker)
    return model


def curves_and_warnings(model, targets, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        curves = fit_on(model, targets, **options)
    return curves, [str(one.message) for one in caught if one.category is callbacks.LoggingWarning]


def tracked(metric, *values, **options):
    metric.update_state(*values, **options)
    return metric.result()


@check
def a_returned_result_is_the_batchs_own_and_any_other_value_is_as_it_is():
    def logs(model, y):
        return {
            "loss": tracked(model.a, y),  # Under another name than its tracker's.
            "raw": y,
            "tenfold": 10 * y + 0 * tracked(model.b, 7 - y),  # Not its namesake's result.
            "inner": {"rest": model.b.result()},
            "chance": 0 * y + 3,  # The result of `a` at the second step.
        }

    model = returning(logs, a=keras.metrics.Mean(name="a"), b=keras.metrics.Mean(name="tenfold"))
    curves, said = curves_and_warnings(model, [1, 5, 6], epochs=2)
    expected = {"loss": [1, 5, 6], "raw": [1, 5, 6], "tenfold": [10, 50, 60], "rest": [6, 2, 1]}
    expected["chance"] = [3, 3, 3]
    assert_has(curves, {f"train/{key}": points(one * 2) for key, one in expected.items()})
    assert said == [] and not any("inner" in key for key in curves), (said, curves)


@check
def a_returned_loss_needs_no_tracker():
    curves, said = curves_and_warnings(returning(lambda _, y: {"loss": y}), [1, 0, 6])
    assert (curves["train/loss"], said) == (points([1, 0, 6]), [])


@check
def a_result_whose_share_is_not_known_is_left_out():
    def twins(model, y):
        """Both have 1 and then 3 as their results, from other shares."""
        model.b.update_state((3 * y + 1) / 4, sample_weight=(y + 3) / 4)
        return {"value": tracked(model.a, y)}

    for model in (
        returning(twins, a=keras.metrics.Mean(name="a"), b=keras.metrics.Mean(name="b")),
        returning(lambda model, y: {"value": tracked(model.a, y)}, a=keras.metrics.Sum(name="a")),
    ):
        curves, said = curves_and_warnings(model, [1, 5])
        assert (curves["train/value"], len(said)) == (points([1]), 1), (curves, said)


@check(where=BACKEND != "jax")
def the_results_of_all_metrics_may_be_returned_as_they_come():
    class Guide(keras.Sequential):
        def train_step(self, data):
            outputs = self(data[0])
            for metric in self.metrics:
                metric.update_state(*([data[1]] if metric.name == "loss" else [data[1], outputs]))
            return {metric.name: metric.result() for metric in self.metrics}

    curves, said = curves_and_warnings(new_model(kind=Guide, metrics=["mse"]), [1, 5, 6])
    assert_has(curves, {"train/loss": points([1, 5, 6]), "train/mse": points([1, 25, 36])})
    assert said == [] and not any("compile" in key for key in curves), (said, curves)


@check
def keras_reports_what_it_does_without_us():
    def reported(*ours):
        seen = []

        class Notes(keras.callbacks.Callback):
            def on_train_batch_end(self, batch, logs=None):
                parts = logs, self.model.get_metrics_result()
                seen.append([{name: float(part[name]) for name in part} for part in parts])

            on_test_batch_end = on_epoch_end = on_train_batch_end

        train(model := regression(0.1), [*ours, Notes()], epochs=2)
        return seen, model.get_weights()[0].tolist()

    (seen, weights), (plain, plain_weights) = reported(MemoryCallback()), reported()
    assert (len(seen), weights) == (14, plain_weights)
    assert seen == [[approx(logs, rel=1e-6), results] for logs, results in plain]


@check(where=BACKEND != "jax" or since("3.16"))
def a_model_that_reads_its_own_mean_finds_it_as_it_was():
    class Counts(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.seen = keras.layers.Dense(1), keras.metrics.Mean(name="seen")

        def call(self, inputs):
            return self.dense(inputs)

        def compute_loss(self, x, y, y_pred, *args, **kwargs):
            self.seen.update_state(y)
            return self.seen.result() + 0 * keras.ops.sum(y_pred)

    model = Counts()
    model.compile(keras.optimizers.SGD(0.0))
    curves = fit_on(model, [1, 3, 5])
    assert_has(curves, {"train/loss": points([1, 2, 3]), "train/seen": points([1, 3, 5])})


@check
def a_stop_acts_at_its_step_and_a_monitor_sees_that_steps_weights():
    class Stops(callbacks.Callback):
        def on_update(self):
            self.loop.log({"weight": self.loop.model.weights[0]})
            if self.loop.step == 2:
                self.loop.request_stop()

    suite = [memory := MemoryCallback(), Stops()]
    train(model := regression(0.1), suite, epochs=2)
    assert [step for step, _ in memory.curves["train/loss"]] == [1, 2]
    assert memory.curves["train/weight"][-1] == (2, model.get_weights()[0].item())


@check
def the_weights_are_summarized():
    train(model := regression(0.1), [memory := MemoryCallback(), callbacks.WeightSummary(3)])
    assert_has(
        memory.curves, {"weight_norm/all": points([abs(model.get_weights()[0].item())], [3])}
    )
    assert [item.step for item in memory.items] == [3]


@check(where=BACKEND != "torch" or since("3.16"))
def steps_per_execution_gives_a_point_for_each_call():
    curves = fit_on(new_model(steps_per_execution=2), [1, 3, 5, 7], epochs=2)
    assert_has(curves, {"train/loss": points([2, 6] * 2, [2, 4, 6, 8])})


@check(where=BACKEND == "jax" or since("3.16"))
def steps_per_execution_counts_a_short_last_step():
    curves = fit_on(new_model(steps_per_execution=2), [1, 3, 5, 7, 9], epochs=2)
    assert_has(curves, {"train/loss": points([2, 6, 9] * 2, [2, 4, 5, 7, 9, 10])})


@check(where=BACKEND == "tensorflow" and not since("3.0.1"))
def a_call_in_which_the_data_runs_out_counts_and_has_no_point():
    held_out = np.zeros((2, 1)), np.ones((2, 1))
    model = new_model(steps_per_execution=2)
    curves, said = curves_and_warnings(model, [1, 3, 5], epochs=3, validation_data=held_out)
    expected = {"train/loss": points([2] * 3, [2, 5, 8]), "eval/loss": points([1] * 3, [3, 6, 9])}
    assert_has(curves, expected)
    assert ["last batches have no point." in message for message in said] == [True], said


@check(where=BACKEND == "tensorflow")
def a_short_call_on_data_of_unknown_length_counts_or_gives_a_warning():
    import tensorflow as tf

    targets = np.array([[1], [3], [5]], "float32")
    data = tf.data.Dataset.from_tensor_slices((0 * targets, targets)).batch(1)
    memory, model = MemoryCallback(), new_model(steps_per_execution=2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(data.filter(lambda *_: True), epochs=2, callbacks=[memory], **QUIET)
    said = [str(one.message) for one in caught if one.category is callbacks.LoggingWarning]
    if since("3.16"):
        assert (memory.curves["train/loss"], said) == (points([2, 5] * 2, [2, 3, 5, 6]), [])
    else:
        assert ["do not count as steps" in message for message in said] == [True], said


@check
def data_of_unknown_length_and_an_evaluation_alone():
    memory, model = MemoryCallback(), new_model()
    stream = ((np.zeros((1, 1), "float32"), np.full((1, 1), n, "float32")) for n in range(1, 6))
    fit_on(model, [0])  # Or the first versions would use up a batch to build it.
    model.fit(stream, callbacks=[memory], **QUIET)
    model.evaluate(np.zeros((2, 1)), np.array([[1.0], [2.0]]), callbacks=[memory], verbose=0)
    assert_has(memory.curves, {"train/loss": points([1, 2, 3, 4, 5], range(2, 7))})
    assert memory.curves["eval/loss"] == [(6, 1.5)]


@check(where=since("3.0.2"))
def accumulated_batches_make_one_step():
    model = new_model(keras.optimizers.SGD(0.5, gradient_accumulation_steps=2))
    curves = fit_on(model, [1, 3, 5, 7])
    assert_has(curves, {"train/loss": points([2, 6]), "train/lr": points([0.5, 0.5])})


@check(where=BACKEND == "tensorflow")
def tensorflows_tensors_are_not_read_on_the_training_thread():
    import tensorflow as tf

    def reads(*ours):
        kind, threads = type(tf.constant(0)).__mro__[1], []

        def counted(tensor, read=kind._numpy):
            threads.append(threading.current_thread())
            return read(tensor)

        model = tf.keras.Sequential([tf.keras.Input([1]), tf.keras.layers.Dense(1)])
        model.compile("sgd", "mse", metrics=["mae"])
        with mock.patch.object(kind, "_numpy", counted):
            model.fit(X.repeat(5, 0), Y.repeat(5, 0), batch_size=1, callbacks=[*ours], **QUIET)
        return threads.count(threading.current_thread()), len(threads)

    (ours, everywhere), (plain, _) = reads(memory := MemoryCallback()), reads()
    assert len(memory.curves["train/lr"]) == 60 < everywhere - ours
    assert ours <= plain + 3  # The optimizer's config, and its count at both ends.


@check(where=BACKEND == "jax")
def jaxs_arrays_are_not_read_on_the_training_thread():
    import jax

    def reads(*ours):
        kind, threads = type(jax.numpy.zeros(())), []

        def counted(read):
            return lambda *given, **more: (
                threads.append(threading.current_thread()) or read(*given, **more)
            )

        with contextlib.ExitStack() as undo:
            for name in (
                "__array__",
                "__float__",
                "__int__",
                "__bool__",
                "item",
                "tolist",
                "block_until_ready",
            ):
                undo.enter_context(mock.patch.object(kind, name, counted(getattr(kind, name))))
            regression(0.1).fit(
                X.repeat(5, 0), Y.repeat(5, 0), batch_size=1, callbacks=[*ours], **QUIET
            )
        return threads.count(threading.current_thread())

    class Reads(callbacks.Callback):
        def on_train_batch_end(self, step, logs=None):
            float(logs["loss"])

    plain = reads()
    assert reads(memory := MemoryCallback()) <= plain + 3  # The optimizer's config and its step.
    assert len(memory.curves["train/loss"]) == 60 <= reads(Reads()) - plain


def main():
    failures = 0
    for name, function in CHECKS.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as undo:
            undo.callback(os.chdir, os.getcwd())
            os.chdir(folder)
            try:
                function()
            except Exception:
                failures += 1
                traceback.print_exc()
                print("FAILED", name)
    print(f"{len(CHECKS) - failures} passed on {BACKEND}")
    return failures


if __name__ == "__main__":
    raise SystemExit(main())
