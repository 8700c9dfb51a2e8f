"""Where a run's steps lie on another x axis: the minutes, or a key that only grows."""

import heapq

import numpy as np
from numpy.typing import NDArray

from ..curve import ThinnedCurve
from .outline import Floats, Steps, differences

_MOST_WAITING = 2**18


def may_grow(curve: ThinnedCurve) -> bool:
    """As far as its stretches show. `Axis.only_grows` has seen every point."""
    found = curve.stretches
    return bool(
        curve.lowest < curve.highest
        and not found.is_bad.any()
        and (found.low_steps <= found.high_steps).all()
        and (found.highs[:-1] <= found.lows[1:]).all()
    )


class Axis:
    """Some steps with their places, between which the others lie on straight lines.

    It keeps those where the line bends most, such as both sides of a pause.
    """

    def __init__(self, most: int) -> None:
        self._most, self._waiting = most, 0
        self._parts: list[tuple[Steps, Floats]] = []
        self._never_falls = self._is_exact = True

    def add(self, steps: Steps, places: Floats) -> None:
        self._parts.append((steps, places))
        self._waiting += len(steps)
        if self._waiting > _MOST_WAITING:
            self._reduce()

    @property
    def only_grows(self) -> bool:
        self._reduce()
        return self._never_falls

    def columns(self, unit: float | None = None) -> dict[str, object] | None:
        """With a `unit`, the places count from the first. `isExact` is for the steps in between."""
        if not self._parts:
            return None
        steps, places = self._reduce()
        if unit is not None:
            places = np.round((places - places.min()) / unit, 6)
        return {"steps": differences(steps), "places": places.tolist(), "isExact": self._is_exact}

    def _reduce(self) -> tuple[Steps, Floats]:
        if self._waiting:
            steps, places = map(np.concatenate, zip(*self._parts, strict=True))
            steps, firsts = np.unique(steps, return_index=True)
            places = places[firsts]
            self._never_falls &= bool((np.diff(places) >= 0).all())
            # Only the points that are new can show a gap.
            self._is_exact &= bool((np.diff(steps[-self._waiting - 1 :]) == 1).all())
            kept, has_all_bends = _bends(steps, places, self._most)
            self._is_exact &= has_all_bends
            self._parts, self._waiting = [(steps[kept], places[kept])], 0
        return self._parts[0]


def _bends(steps: Steps, places: Floats, most: int) -> tuple[NDArray[np.intp], bool]:
    """Douglas and Peucker's method, with the worst piece split first."""
    if len(steps) <= most:
        return np.arange(len(steps)), True
    pieces: list[tuple[float, int, int, int]] = []
    noise = np.abs(places).max() * 1e-13

    def look_between(first: int, last: int) -> None:
        if last - first > 1:
            own, ends = slice(first, last), [first, last]
            errors = np.abs(np.interp(steps[own], steps[ends], places[ends]) - places[own])
            if errors[worst := int(errors.argmax())] > noise:
                heapq.heappush(pieces, (-float(errors[worst]), first, first + worst, last))

    kept = [0, len(steps) - 1]
    look_between(*kept)
    while pieces and len(kept) < most:
        _, first, worst, last = heapq.heappop(pieces)
        kept.append(worst)
        look_between(first, worst)
        look_between(worst, last)
    return np.sort(kept), not pieces
