"""Paddle without each private name that the package declares."""

import numpy as np
import paddle
import pytest

import callbacks
from callbacks.hooks.binding import binding_of
from tests.hosts.test_paddle import dataset, fixed_model
from tests.support.declarations import check_fallback, each_declared_name
from tests.support.loops import Memory
from tests.support.renaming import renamed


class Epochs(callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.total_steps = binding_of(self).attached[0].host.total_steps
        self.loop.log({"epoch_ended": epoch})


def fit(*ours):
    data = dataset(np.array([[1, 0]] * 6, "float32"), np.array([[0], [0], [0], [1], [1], [1]]))
    model = fixed_model(paddle.nn.CrossEntropyLoss(), paddle.metric.Accuracy(), rate=0.1)
    options = {"batch_size": 2, "epochs": 3, "eval_freq": 2, "accumulate_grad_batches": 2}
    model.fit(
        data, data, callbacks=[memory := Memory(), *ours], shuffle=False, verbose=0, **options
    )
    return memory


@each_declared_name("paddlepaddle")
def test_a_name_is_taken_away(declared, warned):
    memories, epochs = [], Epochs()

    def program(_):
        memories.append(fit(epochs))
        return memories[-1].curves

    without = renamed(["paddle.hapi"], declared.name, declared.private.variables_of)
    expected, found = check_fallback(declared, program, warned, without)
    if declared.name == "_metrics":
        assert found.pop("train/acc_running")
    lost = {"_optimizer": "train/lr", "_metrics": "train/acc"}.get(declared.name)
    assert found == {key: curve for key, curve in expected.items() if key != lost}
    assert ("batch_size" in memories[1].config) == (declared.name != "batch_size")
    assert epochs.total_steps == (None if declared.name == "accumulate_grad_batches" else 6)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        *((name, "fit") for name in ("cbks", "train_loader")),
        *((name, "_run_one_epoch") for name in ("data", "data_loader")),
        *((name, None) for name in ("_accumulate", "_test_dataloader")),
    ],
)
def test_other_names_do_not_matter(name, function):
    expected = fit().curves
    with renamed(["paddle.hapi"], name, function):
        assert fit().curves == expected
