"""JAX arrays and Paddle tensors: copied on their device, and read in the background."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..modules import loaded
from ..problems import BadValueError


def is_foreign(value: object) -> bool:
    return _is_jax(value) or isinstance(value, getattr(loaded("paddle"), "Tensor", ()))


def usable(array: Any) -> Any:
    if not _is_jax(array):
        return array if array.stop_gradient else array.detach()
    if isinstance(array, sys.modules["jax"].core.Tracer):
        raise BadValueError("JAX is tracing it, so it has no value. Return it from the function.")
    return array


def dtype_of(array: Any) -> np.dtype[Any]:
    """The dtype of its copy. NumPy has no bfloat16 and no 8-bit floats."""
    name = str(array.dtype).removeprefix("paddle.")
    return np.dtype("float32" if name.startswith(("bfloat", "float8", "float4")) else name)


def place_of(array: Any) -> str:
    return f"jax {sorted(map(str, array.devices()))}" if _is_jax(array) else f"paddle {array.place}"


class Copy:
    """Paddle overwrites tensors in place, and JAX hands an array's memory to the next step."""

    def __init__(self, array: Any, is_own: bool = False) -> None:
        dtype = dtype_of(array).name
        if not str(array.dtype).endswith(dtype):
            array = array.astype(dtype)
        elif not is_own:
            array = array.copy() if _is_jax(array) else array.clone()
        self.array = array

    def wait(self) -> NDArray[Any]:
        return np.asarray(self.array if _is_jax(self.array) else self.array.numpy())


def stack(arrays: Sequence[Any]) -> Copy:
    if _is_jax(arrays[0]):
        return Copy(_jax_stack()(tuple(arrays)), is_own=True)
    return Copy(usable(sys.modules["paddle"].stack(list(arrays))), is_own=True)


@functools.cache
def _jax_stack() -> Any:
    """One dispatch. Outside `jit` it would be one for each array."""
    jax = sys.modules["jax"]
    return jax.jit(jax.numpy.stack)


def _is_jax(value: object) -> bool:
    return isinstance(value, getattr(loaded("jax"), "Array", ()))
