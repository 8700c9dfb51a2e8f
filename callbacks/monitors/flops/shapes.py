"""Gives the FLOPs of inputs of any size from the counts of a few."""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .counting import UncountableError

# All about a call's inputs but their sizes, and then those: the rows first.
Shapes = tuple[tuple[Hashable, ...], tuple[int, ...]]

_MOST_COUNTS, _MOST_SIZES, _MOST_REMEMBERED, _DEEPEST = 16, 32, 2**14, 5


def shapes_of(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Shapes:
    kind: list[Hashable] = []
    sizes: list[int] = []
    _describe(args, kind, sizes, 0)
    if kwargs:
        _describe(kwargs, kind, sizes, 0)
    return tuple(kind), tuple(sizes)


def _describe(value: Any, kind: list[Hashable], sizes: list[int], depth: int) -> None:
    if isinstance(value, torch.Tensor):
        shape = value.shape
        has_same_rows = bool(sizes and shape) and shape[0] == sizes[0]
        kind.append((len(shape), has_same_rows, value.requires_grad))
        sizes += shape[has_same_rows:]
    elif value is None or isinstance(value, bool) or (isinstance(value, str) and depth == 1):
        kind.append(value)
    elif isinstance(value, int):
        sizes += [value] * (depth == 1)
    elif depth < _DEEPEST:
        parts = getattr(value, "__dict__", ()) if not isinstance(value, Mapping) else value
        if isinstance(value, list | tuple):
            parts = value
        elif isinstance(parts, Mapping):
            kind += parts
            parts = parts.values()
        for part in parts:
            _describe(part, kind, sizes, depth + 1)


class FlopsByShape:
    """One module's. For each row, FLOPs are taken to be at most quadratic in the other sizes.

    That is checked by one more count before it is relied on. If it fails, each shape is counted.

    Attributes:
        known: The answers so far.
    """

    def __init__(self) -> None:
        self.known: dict[Shapes, float] = {}
        self._counted: dict[Hashable, list[tuple[NDArray[np.float64], float]]] = {}
        self._is_checked: dict[Hashable, bool] = {}
        self._counts, self._is_quadratic = 0, True

    def trim(self) -> None:
        """Between steps. What it forgets follows from the counts again."""
        if len(self.known) > _MOST_REMEMBERED:
            self.known.clear()

    def find(self, shapes: Shapes, count: Callable[[], float]) -> float:
        kind, terms = (shapes[0], len(shapes[1])), _terms(shapes[1][:_MOST_SIZES])
        counted = self._counted.setdefault(kind, [])
        may_follow = self._is_quadratic and len(shapes[1]) <= _MOST_SIZES
        flops = expected = _implied(counted, terms) if counted and may_follow else None
        if flops is None or not self._is_checked[kind]:
            if self._counts == _MOST_COUNTS:
                raise UncountableError("its inputs have too many shapes")
            self._counts += 1
            counted.append((terms, flops := count()))
            self._is_checked[kind] = expected is not None
            self._is_quadratic &= expected is None or math.isclose(expected, flops, rel_tol=1e-3)
        self.known[shapes] = flops
        return flops


def _terms(sizes: tuple[int, ...]) -> NDArray[np.float64]:
    rows, *others = sizes or (1,)
    factors = np.array([1, *others], np.float64)
    return np.asarray(rows * np.outer(factors, factors)[np.triu_indices(len(factors))])


def _implied(
    counted: list[tuple[NDArray[np.float64], float]], terms: NDArray[np.float64]
) -> float | None:
    """None unless `terms` are a linear combination of the counted ones."""
    known, flops = map(np.array, zip(*counted, strict=True))
    scale = np.abs(known).max(axis=0).clip(min=1)
    matrix, wanted = (known / scale).T, terms / scale
    weights = np.linalg.lstsq(matrix, wanted, rcond=None)[0]
    is_exact = np.allclose(matrix @ weights, wanted, rtol=1e-10, atol=0)
    return float(weights @ flops) if is_exact else None
