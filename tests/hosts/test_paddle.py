import inspect

import numpy as np
import paddle
import pytest

import callbacks
from tests.support.loops import Memory
from tests.support.other_hosts import Paddle
from tests.support.regression import assert_same_curves, batches, expected_curves, new_net
from tests.support.tensorboard_files import read_scalars
from tests.support.wandb_files import wandb_run


def dataset(inputs, targets):
    return paddle.io.TensorDataset([paddle.to_tensor(inputs), paddle.to_tensor(targets)])


def fixed_model(loss, metrics=None, rate=0.0):
    layer = paddle.nn.Linear(2, 2)
    layer.weight.set_value(np.eye(2, dtype="float32"))
    model = paddle.Model(layer)
    model.prepare(paddle.optimizer.SGD(rate, parameters=layer.parameters()), loss, metrics)
    return model


def test_the_evaluation_loss_is_the_mean_of_all_batches():
    data = dataset(np.zeros((2, 2), "float32"), np.array([[0.9] * 2, [0.2] * 2], "float32"))
    fixed_model(paddle.nn.L1Loss()).evaluate(data, callbacks=(memory := Memory()), verbose=0)
    assert memory.curves == {"eval/loss": [(0, pytest.approx(0.55))]}


def test_a_user_of_paddles_wandb_callback_changes_only_the_import():
    theirs = list(inspect.signature(paddle.callbacks.WandbCallback).parameters)[:-1]
    assert list(inspect.signature(callbacks.WandbCallback).parameters)[: len(theirs)] == theirs

    data = dataset(np.array([[1, 0]] * 4, "float32"), np.array([[0], [0], [0], [1]]))
    schedule = paddle.optimizer.lr.StepDecay(2**-30, 1, 0.5)
    model = fixed_model(paddle.nn.CrossEntropyLoss(), paddle.metric.Accuracy(), schedule)
    callback = callbacks.WandbCallback(project="test", mode="offline", tags=["a"])
    callback.run.config.update({"mine": 1})
    model.fit(data, data, batch_size=2, shuffle=False, callbacks=callback, verbose=0)
    run = wandb_run()
    assert (run.curves["train/acc"], run.curves["eval/acc"]) == ([(1, 1), (2, 0.5)], [(2, 0.75)])
    assert run.curves["train/lr"] == [(1, 2**-30), (2, 2**-31)]
    assert (run.config["mine"], run.config["batch_size"], run.exit_code) == (1, 2, 0)


def test_another_models_keys_stay_out():
    data = dataset(np.array([[1, 0]], "float32"), np.array([[0]]))
    fixed_model(paddle.nn.CrossEntropyLoss(), paddle.metric.Accuracy()).fit(data, verbose=0)
    fixed_model(paddle.nn.CrossEntropyLoss()).fit(data, callbacks=(memory := Memory()), verbose=0)
    assert memory.curves.keys() == {"train/loss", "train/lr"}


def test_a_named_run_goes_on_from_its_last_whole_epoch():
    host, train = Paddle(), batches([4, 2, 3])
    model = host.model(new_net())

    class Dies(callbacks.Callback):
        def on_update(self):
            if self.loop.step == 5:
                raise ZeroDivisionError

    def fit(*others, **options):
        suite = [callbacks.TensorBoardCallback(continue_run="job"), *others]
        model.fit(host.data(train), callbacks=suite, verbose=0, **options)

    with pytest.raises(ZeroDivisionError):
        fit(Dies(), epochs=2, save_dir="saved")
    model.load("saved/0")
    fit(epochs=1)
    assert_same_curves(read_scalars(), expected_curves(train, None, 2, 1, host), host)
