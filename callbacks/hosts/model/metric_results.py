"""Whatever a torchmetrics object computes, as values that can be logged."""

from collections.abc import Mapping
from typing import Any

import torch

from ...values.array import Array

MAX_CURVES = 100


class Spread:
    """A metric object whose result is `spread`."""

    def __init__(self, metric: Any) -> None:
        self._metric = metric

    def update(self, *batch: Any) -> None:
        self._metric.update(*batch)

    def compute(self) -> Any:
        return spread(self._metric.compute())


def spread(result: Any, scalars_only: bool = False) -> Any:
    """A value for each class gets a key each. A matrix or a curve's points become an `Array`."""
    if isinstance(result, Mapping):
        return {name: spread(part, scalars_only) for name, part in result.items()}
    if isinstance(result, list | tuple):  # A curve's axes, or one of those for each class.
        return {str(at): _whole(part, scalars_only) for at, part in enumerate(result)}
    if isinstance(result, torch.Tensor) and result.dim() == 1 and 1 < len(result) <= MAX_CURVES:
        return {str(at): value for at, value in enumerate(result.unbind())}
    if isinstance(result, torch.Tensor) and result.numel() == 1:
        return result.reshape(())
    return _whole(result, scalars_only)


def _whole(result: Any, scalars_only: bool) -> Any:
    if isinstance(result, Mapping | list | tuple):
        return spread(result, scalars_only)
    if isinstance(result, torch.Tensor) and result.dim():
        return None if scalars_only else Array(result)
    return result
