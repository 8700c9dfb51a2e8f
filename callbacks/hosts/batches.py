"""The size of a batch of any structure."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

_MAX_DEPTH = 8


def batch_size_of(batch: Any, depth: int = 0) -> int | None:
    """The length of the batch's first tensor."""
    if isinstance(batch, Tensor):
        return batch.size(0) if batch.dim() else None  # A nested tensor has no `len`.
    if isinstance(batch, np.ndarray):
        return len(batch) if batch.ndim else None
    if isinstance(graphs := getattr(batch, "num_graphs", None), int):  # PyTorch Geometric
        return graphs
    if isinstance(batch, list | tuple):
        parts: Any = batch
    elif isinstance(batch, Mapping):
        parts = batch.values()
    elif dataclasses.is_dataclass(batch):
        parts = (getattr(batch, field.name) for field in dataclasses.fields(batch))
    else:
        return None
    for part in parts if depth < _MAX_DEPTH else ():
        if (size := batch_size_of(part, depth + 1)) is not None:
            return size
    return None
