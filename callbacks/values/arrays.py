"""Tensors and arrays of any origin: looked at without a read, and copied without a wait."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._utils.nesting import check_list
from .._utils.problems import BadValueError
from .._utils.tensors import cuda, devices, foreign
from .._utils.tensors.scalars import is_tensor, plain_tensor

REAL = "biuf"


def detached(data: Any) -> Any:
    """A value may be made long before it is logged, and must keep no graph alive."""
    if is_tensor(data):
        return data.detach()
    return (
        list(map(detached, data))
        if isinstance(data, list | tuple) and _holds_tensors(data)
        else data
    )


def as_array(data: Any, kinds: str = REAL, sparse: bool = False) -> Any:
    """Returns a tensor or a NumPy array, which may share memory with `data`."""
    check_list(data)
    if isinstance(data, list | tuple) and _holds_tensors(data):
        data = _stacked(data)
    if is_tensor(data):
        array = _usable_tensor(data, sparse)
    elif foreign.is_foreign(data):
        array = foreign.usable(data)
    else:
        try:
            array = np.asarray(data)
        except (ValueError, TypeError):
            raise _uneven() from None
    if kind_of(array) not in kinds:
        what = type(data).__name__ if kind_of(array) == "O" else f"array of {array.dtype}"
        raise BadValueError(
            f"its data, a {what}, holds no real numbers. Pass a tensor or an array."
        )
    return array


def kind_of(array: Any) -> str:
    """NumPy's letter for the kind of dtype."""
    if not is_tensor(array):
        return str(_numpy_dtype(array).kind)
    dtype = array.dtype
    if dtype.is_floating_point or dtype.is_complex:
        return "c" if dtype.is_complex else "f"
    return "b" if str(dtype) == "torch.bool" else "i" if dtype.is_signed else "u"


def size_in_bytes(array: Any) -> int:
    itemsize = array.element_size() if is_tensor(array) else _numpy_dtype(array).itemsize
    return int(math.prod(array.shape) * itemsize)


class Snapshot:
    """A copy that later writes to the array cannot change."""

    def __init__(self, array: Any) -> None:
        if foreign.is_foreign(array):
            self._copy: Any = foreign.Copy(array)
        elif not is_tensor(array):
            self._copy = np.array(array)
        elif array.device.type in devices.ONE_THREAD_ONLY:
            self._copy = array.to("cpu", copy=True)
        else:
            self._copy = cuda.copy_to_host(array) if array.is_cuda else array.clone()

    @property
    def has_arrived(self) -> bool:
        return not isinstance(self._copy, cuda.PinnedCopy) or self._copy.has_arrived()

    def wait(self) -> NDArray[Any]:
        copy: Any = (
            self._copy.wait()
            if isinstance(self._copy, cuda.PinnedCopy | foreign.Copy)
            else self._copy
        )
        if is_tensor(copy):
            if copy.is_floating_point() and copy.element_size() < 4 and _name(copy) != "float16":
                copy = copy.float()  # NumPy has no bfloat16.
            copy = copy.numpy(force=True)
        array: NDArray[Any] = copy
        return array


def _numpy_dtype(array: Any) -> Any:
    return foreign.dtype_of(array) if foreign.is_foreign(array) else array.dtype


def _name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _holds_tensors(items: Any) -> bool:
    return bool(items) and is_tensor(items[0])


def _stacked(items: Any) -> Any:
    import torch

    try:
        with torch.autocast(items[0].device.type, enabled=False):
            return torch.stack([item.detach() for item in items])
    except (RuntimeError, AttributeError):
        raise _uneven() from None


def _uneven() -> BadValueError:
    return BadValueError("its items differ in shape or kind. Log each under a key of its own.")


def _usable_tensor(tensor: Any, sparse: bool) -> Any:
    import torch

    tensor = plain_tensor(tensor).detach()
    if tensor.is_meta:
        raise BadValueError("it holds a meta tensor, which has no values. Pass a real tensor.")
    if tensor.is_nested or not (sparse or tensor.layout == torch.strided):
        raise BadValueError("it holds a sparse or nested tensor. Pass a dense one.")
    if tensor.is_cuda and cuda.capturing():
        raise BadValueError(cuda.DURING_CAPTURE)
    return tensor.dequantize() if tensor.is_quantized else tensor
