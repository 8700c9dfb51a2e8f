"""The number of samples in a batch of any structure, with no tensor read from a device."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

_MAX_DEPTH = 8
# Where each packed text or each graph begins, and then the end of the last.
_BOUNDARIES = ("cu_seq_lens_q", "cu_seqlens", "cu_seqlens_q", "ptr")
_PICTURE_CHANNELS, _SMALLEST_PICTURE = (1, 3, 4), 16


def batch_size_of(batch: Any, depth: int = 0) -> Any:
    """A number, or for text that only its positions tell apart a tensor. None if it is unknown."""
    if isinstance(batch, Tensor):
        return batch.size(0) if batch.dim() else None  # A nested tensor has no `len`.
    if depth == _MAX_DEPTH or batch is None or isinstance(batch, str | bytes | int | float):
        return None
    if isinstance(batch, np.ndarray):
        return len(batch) if batch.ndim else None
    if type(batch) not in (list, tuple, dict) and (size := _own_size(batch)) is not None:
        return size
    if isinstance(batch, Mapping):
        if (size := _packed_size(batch)) is not None:
            return size
        # Beside pictures, the first entry may have a row for each box.
        pictures = [part for part in batch.values() if isinstance(part, Tensor) and part.dim() == 4]
        return _size_of_fields([*pictures[:1], *batch.values()], depth)
    if isinstance(batch, list | tuple):
        return len(batch) if _are_samples(batch, depth) else _size_of_fields(batch, depth)
    if dataclasses.is_dataclass(batch):
        fields = dataclasses.fields(batch)
        return batch_size_of({field.name: getattr(batch, field.name) for field in fields}, depth)
    return None


def _own_size(batch: Any) -> int | None:
    if isinstance(batch, PackedSequence):
        return int(batch.batch_sizes[0])  # It is always on the CPU.
    # A sampled subgraph's seed nodes, DGL's graphs or a TensorDict; then PyTorch Geometric's.
    for name in ("batch_size", "num_graphs"):
        size = getattr(batch, name, None)
        size = size[0] if isinstance(size, tuple) and size else size
        if type(size) is int:
            return size
    padded = getattr(batch, "tensors", None)  # DETR's and torchvision's padded pictures.
    return padded.size(0) if isinstance(padded, Tensor) else None


def _packed_size(batch: Mapping[Any, Any]) -> Any:
    for name in _BOUNDARIES:
        if isinstance(boundaries := batch.get(name), Tensor):
            return boundaries.numel() - 1
    positions, tokens = batch.get("position_ids"), batch.get("input_ids")
    is_one_row = isinstance(tokens, Tensor) and tokens.dim() == 2 and tokens.size(0) == 1
    if is_one_row and isinstance(positions, Tensor) and positions.shape == tokens.shape:  # type: ignore[union-attr]
        return (positions[0, 1:] == 0).sum() + 1
    return None


def _size_of_fields(fields: Sequence[Any], depth: int) -> Any:
    """A field is a collated tensor, a list with an item for each sample, or a batch of its own."""
    if fields and isinstance(first := fields[0], Tensor) and first.dim():
        return None if _is_graph(fields) else first.size(0)
    lists = [field for field in fields if isinstance(field, list | tuple) and field]
    if lists and all(_are_alike(field) and len(field) == len(lists[0]) for field in lists):
        collated = [field.size(0) for field in fields if isinstance(field, Tensor) and field.dim()]
        is_labelled = len(lists) > 1 and any(isinstance(field[0], Mapping | str) for field in lists)
        if (is_labelled and not collated) or (collated and collated[0] == len(lists[0])):
            return len(lists[0])
        if collated:
            return collated[0]
    sizes = (batch_size_of(field, depth + 1) for field in fields)
    return next((size for size in sizes if size is not None), None)


def _is_graph(fields: Sequence[Any]) -> bool:
    """Nodes beside their edges. The number of nodes is not that of the graphs."""
    if len(fields) < 2 or fields[0].size(0) == 2:
        return False
    edges = fields[1]
    is_pairs = isinstance(edges, Tensor) and edges.dim() == 2 and edges.size(0) == 2
    return is_pairs and not edges.is_floating_point()


def _are_alike(items: Sequence[Any]) -> bool:
    first = items[0]
    if isinstance(first, Mapping):
        return all(isinstance(item, Mapping) and item.keys() == first.keys() for item in items)
    rank = getattr(first, "ndim", None)
    return all(type(item) is type(first) and getattr(item, "ndim", None) == rank for item in items)


def _are_samples(items: Sequence[Any], depth: int) -> bool:
    """Whether it is a list that was never collated, and not a batch's fields or views."""
    if not items or (not depth and isinstance(items[0], Tensor) and len(items) < 4):
        return False
    if not _are_alike(items):
        return False
    first = items[0]
    if isinstance(first, Tensor | np.ndarray):
        is_picture = depth > 0 and first.ndim == 3 and first.shape[0] in _PICTURE_CHANNELS
        is_picture = is_picture and min(first.shape[1:]) >= _SMALLEST_PICTURE
        return is_picture or not first.ndim or len({item.shape[0] for item in items}) > 1
    if isinstance(first, Mapping):  # One picture each, as Detectron2 has it.
        return any(
            _are_samples([value], 1) for value in first.values() if isinstance(value, Tensor)
        )
    return not isinstance(first, list | tuple) and batch_size_of(first, depth + 1) in (None, 1)
