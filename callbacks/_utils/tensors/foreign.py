"""Tensors of JAX, Paddle and TensorFlow: copied on their device, and read in the background."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..modules import loaded
from ..problems import BadValueError


def is_foreign(value: object) -> bool:
    is_paddles = isinstance(value, getattr(loaded("paddle"), "Tensor", ()))
    return is_paddles or _is_jax(value) or _is_tensorflow(value)


def usable(array: Any) -> Any:
    if _is_tensorflow(array):
        tensorflow = sys.modules["tensorflow"]
        if not tensorflow.executing_eagerly() or tensorflow.is_symbolic_tensor(array):
            raise _traced("TensorFlow")
        return tensorflow.convert_to_tensor(array)  # A variable gives its present value.
    if not _is_jax(array):
        return array if array.stop_gradient else array.detach()
    if isinstance(array, sys.modules["jax"].core.Tracer):
        raise _traced("JAX")
    return array


def dtype_of(array: Any) -> np.dtype[Any]:
    """The dtype of its copy. NumPy has no bfloat16 and no 8-bit floats."""
    name = _dtype_name(array)
    if name.startswith(("bfloat", "float8", "float4")):
        return np.dtype("float32")
    return np.dtype(name if name in np.sctypeDict else object)


def place_of(array: Any) -> str:
    if _is_tensorflow(array):
        return f"tensorflow {array.device}"
    return f"jax {sorted(map(str, array.devices()))}" if _is_jax(array) else f"paddle {array.place}"


def without_axes(array: Any) -> Any:
    """For an array of one value."""
    if _is_tensorflow(array):
        return sys.modules["tensorflow"].reshape(array, [])
    return array.reshape([])


def sum_of_squares(array: Any) -> Any:
    if _is_tensorflow(array):
        tensorflow = sys.modules["tensorflow"]
        return tensorflow.reduce_sum(tensorflow.cast(array, "float32") ** 2)
    return (array.astype("float32") ** 2).sum()


class Copy:
    """Paddle overwrites tensors in place, and JAX hands an array's memory to the next step."""

    def __init__(self, array: Any, is_own: bool = False) -> None:
        dtype = dtype_of(array)
        is_widened = dtype.kind == "f" and _dtype_name(array) != dtype.name
        if _is_tensorflow(array):  # Its tensors never change.
            array = usable(array)
            array = sys.modules["tensorflow"].cast(array, dtype.name) if is_widened else array
        elif is_widened:
            array = array.astype(dtype.name)
        elif not is_own:
            array = array.copy() if _is_jax(array) else array.clone()
        self.array = array

    def wait(self) -> NDArray[Any]:
        return np.asarray(self.array if _is_jax(self.array) else self.array.numpy())


def stack(arrays: Sequence[Any]) -> Copy:
    if _is_jax(arrays[0]):
        return Copy(_jax_stack()(tuple(arrays)), is_own=True)
    library = sys.modules["tensorflow" if _is_tensorflow(arrays[0]) else "paddle"]
    return Copy(usable(library.stack(list(arrays))), is_own=True)


@functools.cache
def _jax_stack() -> Any:
    """One dispatch. Outside `jit` it would be one for each array."""
    jax = sys.modules["jax"]
    return jax.jit(jax.numpy.stack)


def _is_jax(value: object) -> bool:
    return isinstance(value, getattr(loaded("jax"), "Array", ()))


def _is_tensorflow(value: object) -> bool:
    tensorflow = loaded("tensorflow")
    return hasattr(tensorflow, "Tensor") and isinstance(
        value, (tensorflow.Tensor, tensorflow.Variable)
    )


def _dtype_name(array: Any) -> str:
    return str(array.dtype.name if _is_tensorflow(array) else array.dtype).removeprefix("paddle.")


def _traced(library: str) -> BadValueError:
    return BadValueError(
        f"{library} is tracing it, so it has no value. Return it from the function."
    )
