"""Keras without each private name that the package declares."""

import keras
import numpy as np
import pytest

import callbacks
from tests.support.declarations import check_fallback, each_declared_name
from tests.support.loops import Memory
from tests.support.renaming import renamed


def fit(*ours):
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.1), "mse", metrics=["mae"])
    data, memory = (np.ones((6, 1)), np.arange(6.0)), Memory()
    options = {"batch_size": 2, "epochs": 2, "shuffle": False, "verbose": 0}
    model.fit(*data, validation_data=data, callbacks=[memory, *ours], **options)
    return memory


class Totals(callbacks.Callback):
    def on_eval_begin(self, logs=None):
        self.steps = logs.get("steps")


@each_declared_name("keras")
def test_a_name_is_taken_away(declared, warned):
    memories, totals = [], Totals()

    def program(_):
        memories.append(fit(totals))
        return memories[-1].curves

    expected, found = check_fallback(declared, program, warned)
    if declared.name.startswith("_flat"):
        assert found.pop("train/mae_running")[2] == expected["train/mae_epoch"][0]
        del expected["train/mae"]
    assert found == expected
    assert ("batch_size" in memories[1].config) == (declared.name != "batch_size")
    assert totals.steps == (None if declared.name == "_eval_epoch_iterator" else 3)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        *(
            (name, "fit")
            for name in ("logs", "data", "callbacks", "training_logs", "epoch_iterator")
        ),
        *((name, "evaluate") for name in ("logs", "epoch_iterator", "use_cached_eval_dataset")),
        *((name, None) for name in ("_iterations", "_learning_rate", "_loss_tracker")),
        ("compile_metrics", None),
    ],
)
def test_other_names_do_not_matter(name, function):
    expected = fit().curves
    with renamed(["keras"], name, function):
        assert fit().curves == expected
