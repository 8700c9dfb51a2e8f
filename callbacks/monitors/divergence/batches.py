"""Copies of batches, in forms that load with `weights_only=True`, and their examples' indices."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ..._utils.handed_out import HandedOut
from ..._utils.tensors import devices, foreign
from ...values.arrays import Snapshot, size_in_bytes

_DEEPEST = 8


def mapped(batch: Any, change: Callable[[Any], Any], depth: int = 0) -> Any:
    """As dicts, lists and tuples, with `change` applied to each array."""
    if batch is None or type(batch) in (bool, int, float, str):
        return batch
    if isinstance(batch, torch.Tensor | np.ndarray | Snapshot) or foreign.is_foreign(batch):
        return change(batch)
    if isinstance(batch, np.generic):
        return mapped(batch.item(), change, depth)
    if dataclasses.is_dataclass(batch) and not isinstance(batch, Mapping):
        batch = {field.name: getattr(batch, field.name) for field in dataclasses.fields(batch)}
    elif hasattr(batch, "to_dict"):  # A graph of PyTorch Geometric.
        batch = batch.to_dict()
    if isinstance(batch, Mapping) and depth < _DEEPEST:
        return {str(name): mapped(part, change, depth + 1) for name, part in batch.items()}
    if isinstance(batch, list | tuple) and depth < _DEEPEST:
        parts = (mapped(part, change, depth + 1) for part in batch)
        return tuple(parts) if isinstance(batch, tuple) else list(parts)
    return f"<{type(batch).__name__}>"


def arrays_in(batch: Any) -> list[Any]:
    found: list[Any] = []
    mapped(batch, found.append)
    return found


def bytes_in(batch: Any) -> int:
    return sum(map(size_in_bytes, arrays_in(batch)))


def copied(batch: Any) -> Any:
    """With no wait: a tensor stays on its device."""

    def copy(array: Any) -> Any:
        if not isinstance(array, torch.Tensor):
            return Snapshot(array)
        is_stuck = array.device.type in devices.ONE_THREAD_ONLY
        plain = array.detach()
        if type(plain) is not torch.Tensor and not plain.is_nested:
            plain = plain.as_subclass(torch.Tensor)
        return plain.to("cpu", copy=True) if is_stuck else plain.clone()

    return mapped(batch, copy)


def on_the_cpu(batch: Any) -> Any:
    """Waits for the device."""

    def fetch(array: Any) -> Any:
        array = array.wait() if isinstance(array, Snapshot) else array
        if isinstance(array, torch.Tensor):
            return array.cpu()
        array = np.array(array)
        return (
            torch.from_numpy(array) if array.dtype.kind in "biufc" else array.astype(str).tolist()
        )

    return mapped(batch, fetch)


def first_non_finite(batch: Any, name: str = "batch") -> str | None:
    """Its place, as in `batch['x'][5, 2]`. A mask's -inf does not count."""
    if isinstance(batch, dict | list | tuple):
        parts = batch.items() if isinstance(batch, dict) else enumerate(batch)
        places = (first_non_finite(part, f"{name}[{key!r}]") for key, part in parts)
        return next(filter(None, places), None)
    for tensor in _dense(batch):
        if (is_bad := (tensor.isnan() | (tensor == torch.inf)).numpy()).any():
            index = [int(at) for at in np.unravel_index(is_bad.argmax(), is_bad.shape)]
            return f"{name}{index or ''}"
    return None


def origin_of(batch: Any, candidates: Sequence[HandedOut]) -> HandedOut | None:
    """By its values, since a loop may fetch ahead, and move or reshape what it has fetched."""
    ours = list(_dense(batch))

    def likeness(candidate: HandedOut) -> int:
        theirs = list(_dense(on_the_cpu(candidate.batch)))
        return sum(one.numel() for one in ours if any(_are_alike(one, other) for other in theirs))

    scores = list(map(likeness, candidates))
    best = max(scores, default=0)
    return candidates[scores.index(best)] if best and scores.count(best) == 1 else None


def _dense(batch: Any) -> Iterator[torch.Tensor]:
    tensors = (one for one in arrays_in(batch) if isinstance(one, torch.Tensor))
    return (one for one in tensors if one.layout is torch.strided and not one.is_nested)


def _are_alike(one: torch.Tensor, other: torch.Tensor) -> bool:
    if one.numel() != other.numel():
        return False
    one, other = one.flatten(), other.flatten().to(one.dtype)
    return bool(((one == other) | (one.isnan() & other.isnan())).all())
