"""It needs none of TensorBoard's loaders, which up to 2.17 cannot be imported under NumPy 2."""

import numpy as np
import pytest
from tensorboard.util.tensor_util import make_ndarray

import callbacks
from callbacks.backends.tensorboard.tensors import tensor_of


def test_scalars_hyperparameters_and_typed_values_are_written():
    with callbacks.CallbackList(callbacks.TensorBoardCallback(config={"lr": 0.5})) as hooks:
        typed = {"said": callbacks.Text("hello"), "sizes": callbacks.Histogram(np.arange(9))}
        hooks.on_train_batch_end(0, {"loss": 2, **typed})
    run = callbacks.read_run("runs")
    assert (run.scalars()["value"].to_pylist(), run.config) == ([2], {"lr": 0.5})
    assert {item.key for item in run.items()} == {"train/said", "train/sizes"}


@pytest.mark.parametrize(
    "dtype", ["?", "u1", "i2", ">i4", "i8", "u8", "f2", "f4", "f8", "c8", "S1"]
)
@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_tensorboard_reads_each_type_of_array_back(dtype, shape):
    array = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape).astype(dtype).T
    assert make_ndarray(tensor_of(array)).tolist() == array.tolist()
