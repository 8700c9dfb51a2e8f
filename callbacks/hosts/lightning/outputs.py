"""The logs in what a Lightning step returns."""

import numbers
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from ..._utils.nesting import Refused
from ..._utils.tensors.scalars import flattened
from ...values.keys import BATCH_SIZE
from ...values.kinds import as_typed
from ..batches import batch_size_of

_ONLY_TENSORS = frozenset([Tensor])


class StepOutputs:
    """Takes numbers, 0-d tensors and typed values. The rest often holds predictions."""

    def __init__(self) -> None:
        # A squeezed prediction looks like a scalar once a last batch has a single sample.
        self._predictions: set[str] = set()

    def logs(self, outputs: Any, batch: Any) -> dict[str, Any]:
        if type(outputs) is dict and _are_scalar_tensors(outputs.values()):
            logs = outputs.copy()
        elif isinstance(outputs, Mapping):
            logs = _scalars(outputs, self._predictions)
            if isinstance(loss := outputs.get("loss"), Tensor) and loss.ndim and loss.numel() == 1:
                logs["loss"] = loss
                self._predictions.discard("loss")
        else:
            logs = _scalars({"loss": outputs}, self._predictions)
        for name in self._predictions:
            logs.pop(name, None)
        if BATCH_SIZE not in logs and (size := batch_size_of(batch)) is not None:
            logs[BATCH_SIZE] = size
        return logs


def _are_scalar_tensors(values: Collection[Any]) -> bool:
    """The common case, told with no loop in Python."""
    return set(map(type, values)) == _ONLY_TENSORS and not any(map(Tensor.dim, values))


def _scalars(outputs: Mapping[Any, Any], predictions: set[str]) -> dict[str, Any]:
    logs: dict[str, Any] = {}
    for name, value in flattened(outputs):
        if isinstance(value, Tensor | np.ndarray):
            if value.ndim:
                predictions.add(name)
            elif isinstance(value, Tensor) or value.dtype.kind in "biuf":
                logs[name] = value
        elif isinstance(value, numbers.Real | np.bool_ | Refused) or as_typed(value) is not None:
            logs[name] = value
    return logs
