"""The logs in what a Lightning step returns."""

import numbers
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from ..._utils.keys import BATCH_SIZE
from ...values.kinds import as_typed
from ..batches import batch_size_of

_MAX_DEPTH = 8
_ONLY_TENSORS = frozenset([Tensor])


def batch_logs(outputs: Any, batch: Any) -> dict[str, Any]:
    """Takes numbers, 0-d tensors and typed values. The rest often holds predictions."""
    if type(outputs) is dict and _are_scalar_tensors(outputs.values()):
        logs = outputs.copy()
    elif isinstance(outputs, Mapping):
        logs = _scalars(outputs, 0)
        if isinstance(loss := outputs.get("loss"), Tensor) and loss.ndim and loss.numel() == 1:
            logs["loss"] = loss
    else:
        logs = _scalars({"loss": outputs}, _MAX_DEPTH)
    if BATCH_SIZE not in logs and (size := batch_size_of(batch)) is not None:
        logs[BATCH_SIZE] = size
    return logs


def _are_scalar_tensors(values: Collection[Any]) -> bool:
    """The common case, told with no loop in Python."""
    return set(map(type, values)) == _ONLY_TENSORS and not any(map(Tensor.dim, values))


def _scalars(outputs: Mapping[Any, Any], depth: int) -> dict[str, Any]:
    logs: dict[str, Any] = {}
    for name, value in outputs.items():
        if isinstance(value, Tensor):
            if not value.ndim:
                logs[name] = value
        elif isinstance(value, numbers.Real | np.bool_):
            logs[name] = value
        elif isinstance(value, np.ndarray):
            if not value.ndim and value.dtype.kind in "biuf":
                logs[name] = value
        elif isinstance(value, Mapping) and depth < _MAX_DEPTH:
            logs |= {f"{name}/{k}": v for k, v in _scalars(value, depth + 1).items()}
        elif as_typed(value) is not None:
            logs[name] = value
    return logs
