"""Tensors of JAX, Paddle and TensorFlow are taken like torch's."""

import threading

import numpy as np
import pytest

import callbacks
from callbacks._utils.tensors import foreign
from tests.support.loops import Memory, evaluate, fit_with_logs
from tests.support.media import Datatables, assert_content, one_of_each

MAKERS = {
    "jax": ("jax.numpy", "array"),
    "paddle": ("paddle", "to_tensor"),
    "tensorflow": ("tensorflow", "constant"),
    "tensorflow-variable": ("tensorflow", "Variable"),
}


@pytest.fixture(params=MAKERS.values(), ids=MAKERS)
def make(request):
    return getattr(pytest.importorskip(request.param[0]), request.param[1])


def in_bfloat16(make, data):
    return (
        make(data).astype("bfloat16")
        if hasattr(make(0), "astype")
        else make(data, dtype="bfloat16")
    )


def test_scalars_of_any_dtype_are_read_in_the_background(make, monkeypatch):
    threads, wait, memory = set(), foreign.Copy.wait, Memory()
    monkeypatch.setattr(
        foreign.Copy, "wait", lambda copy: threads.add(threading.current_thread()) or wait(copy)
    )
    logs = {
        "a": make(0.5),
        "b": in_bfloat16(make, [[1.5]]),
        "c": make(2**24 + 1),
        "d": make(True),
    }
    fit_with_logs([logs, logs, {**logs, "a": make(3), "c": make([7])}], memory)
    assert [list(row.values.values()) for row in memory.rows] == [
        *[[0.5, 1.5, 2**24 + 1, 1]] * 2,
        [3, 1.5, 7, 1],
    ]
    assert threads and threading.current_thread() not in threads


def test_a_value_may_be_overwritten_or_given_away_at_once(make):
    memory = Memory()
    with callbacks.CallbackList(memory) as hooks:
        value = make(1.0)
        hooks.on_train_batch_end(0, {"x": value, "whole": callbacks.Array(value)})
        if hasattr(value, "delete"):
            value.delete()
        elif add := getattr(value, "add_", getattr(value, "assign_add", None)):
            add(make(1.0))
    assert (memory.curves, memory.items[0].value.data) == ({"train/x": [(1, 1)]}, 1)


def test_a_weight_may_be_on_the_device_too(make):
    class Result(callbacks.Callback):
        def on_eval_end(self, logs=None):
            self.loss = float(logs["loss"])

    memory, result = Memory(), Result()
    logs = [{"loss": make(x), "batch_size": make(n)} for x, n in ((1.0, 1.0), (2.0, 3.0))]
    evaluate(callbacks.CallbackList([memory, result]), logs)
    assert (memory.curves, result.loss) == ({"eval/loss": [(0, 1.75)]}, 1.75)


def test_each_typed_value_takes_them(make):
    def wrap(data):
        array = np.asarray(data)
        return make(array.astype("float32") if array.dtype == "float64" else array)

    kinds = one_of_each(wrap)
    del kinds["array"]  # JAX has no 64-bit integers.
    fit_with_logs([{k: value for k, (value, _) in kinds.items()}], callbacks.DatatableCallback())
    for kind, (_, expected) in kinds.items():
        assert_content(getattr(Datatables(), kind)(f"train/{kind}"), expected)


def test_several_values_and_a_traced_one_are_refused(make, warned):
    import jax

    with callbacks.CallbackList(Memory()) as hooks:
        jax.jit(lambda x: callbacks.log({"traced": x}))(1.0)
        hooks.on_train_batch_end(0, {"pair": make([1.0, 2.0])})
    traced, pair = warned()
    assert "JAX is tracing it" in traced
    assert "Histogram" in pair


def test_what_tensorflow_is_tracing_and_its_strings_are_refused(warned):
    tensorflow = pytest.importorskip("tensorflow")
    with callbacks.CallbackList(Memory()) as hooks:
        log = tensorflow.function(lambda x: callbacks.log({"traced": x}), autograph=False)
        log(tensorflow.constant(1.0))
        hooks.on_train_batch_end(0, {"word": tensorflow.constant("a")})
    traced, word = warned()
    assert "TensorFlow is tracing it" in traced
    assert "Log a real number" in word


def test_a_keras_variable_counts_as_its_value():
    import keras

    fit_with_logs([{"rate": keras.Variable(0.5)}], memory := Memory())
    assert memory.curves == {"train/rate": [(1, 0.5)]}
