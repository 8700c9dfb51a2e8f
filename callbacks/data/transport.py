"""How a batch travels from a worker to the loop.

Torch sends each tensor through shared memory of its own, at a fixed cost that is many times that
of a small batch. So small tensors travel as bytes, and large ones are stacked in place.
"""

import math
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from .._utils.problems import describe
from .._utils.tensors import cuda
from .._utils.tensors.private import shared_storage
from .errors import PipelineError
from .structure import fields_of, map_leaves

SHARED_FROM_BYTES = 256 * 1024


@dataclass
class LoadedBatch:
    """A batch, and with profiling the seconds that each stage spent on it."""

    batch: Any
    size: int
    seconds: dict[str, float] | None

    def pin_memory(self) -> "LoadedBatch":
        """`DataLoader` calls it in its pinning thread."""
        cuda.spare_captures()
        return self.pinned()

    def pinned(self) -> "LoadedBatch":
        return LoadedBatch(map_leaves(_pinned, self.batch), self.size, self.seconds)


def packed(loaded: LoadedBatch) -> LoadedBatch:
    """What a worker sends. Unpickling it gives back the tensors."""
    batch = map_leaves(_packed, loaded.batch)
    try:
        return LoadedBatch(_Pickled(batch), loaded.size, loaded.seconds)
    except Exception as error:
        field, value, cause = _culprit("example", batch, error)
        if isinstance(value, torch.Tensor) and value.requires_grad:
            fix = "Detach it in a transform"
        else:
            fix = "Drop it in a transform or make it picklable"
        raise PipelineError(
            f"The field {field} cannot be sent from a worker. {describe(cause)}. {fix}, or pass "
            "num_workers=0."
        ) from error


def shared_batch(rows: Sequence[Any]) -> torch.Tensor | None:
    """In a worker, shared memory to stack large `rows` into, which saves a copy."""
    first = rows[0]
    if get_worker_info() is None:
        return None
    if isinstance(first, np.ndarray):
        dtype = getattr(torch, first.dtype.name, None) if first.dtype.kind in "biufc" else None
    else:
        dtype = first.dtype if _is_plain(first) else None
    if dtype is None or (size := first.nbytes * len(rows)) < SHARED_FROM_BYTES:
        return None
    if any(getattr(row, "dtype", None) != first.dtype for row in rows):
        return None
    if any(getattr(row, "requires_grad", False) for row in rows):
        return None
    storage = shared_storage(size)
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage).view(len(rows), *first.shape)


class _Pickled:
    """The queue pickles in a thread that drops what fails, and the loop would wait for ever."""

    def __init__(self, value: Any) -> None:
        self._data = bytes(ForkingPickler.dumps(value))

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._data,)


def _culprit(field: str, value: Any, error: Exception) -> tuple[str, Any, Exception]:
    """The innermost field that does not pickle."""
    # A list of objects is one field, with an item for each example.
    fields = None if isinstance(value, list) else fields_of(value)
    for key, part in (fields or {}).items():
        try:
            _Pickled(part)
        except Exception as cause:
            return _culprit(f"{field}[{key!r}]", part, cause)
    return field, value, error


class _AsBytes:
    def __init__(self, tensor: torch.Tensor) -> None:
        flat = tensor.resolve_conj().resolve_neg().contiguous().as_strided((tensor.numel(),), (1,))
        self._parts = (flat.view(torch.uint8).numpy().tobytes(), tensor.dtype, tuple(tensor.shape))

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, self._parts


def _from_bytes(data: bytes, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    tensor = torch.empty(shape, dtype=dtype, device="cpu")
    if math.prod(shape):
        tensor.view(-1).view(torch.uint8).numpy().data[:] = data
    return tensor


def _packed(leaf: Any) -> Any:
    if not _is_plain(leaf):
        return leaf
    if leaf.nbytes < SHARED_FROM_BYTES:
        return _AsBytes(leaf)
    # Of a view, torch would move the whole base into shared memory.
    is_part = leaf.untyped_storage().nbytes() > leaf.nbytes
    return leaf.clone() if is_part and not leaf.is_shared() else leaf


def _pinned(leaf: Any) -> Any:
    return cuda.pinned(leaf) if _is_plain(leaf) else leaf


def _is_plain(leaf: Any) -> bool:
    return (
        type(leaf) is torch.Tensor
        and leaf.is_cpu
        and leaf.layout is torch.strided
        and not (leaf.requires_grad or leaf.is_quantized or leaf.is_nested)
    )
