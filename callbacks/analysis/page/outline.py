"""The points of a curve that the page keeps. Each is one that the run had, at its own step."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..curve import Stretches, ThinnedCurve

# A stretch takes as much of the page as this many points do.
POINTS_A_STRETCH = 4
_STRETCHES_A_JUMP = 8
Floats = NDArray[np.float64]
Steps = NDArray[np.int64]


class WholeCurve:
    """All of a short curve."""

    def __init__(self) -> None:
        self._parts: list[tuple[Steps, Floats]] = []

    def add(self, steps: Steps, values: Floats) -> None:
        self._parts.append((steps, values))

    def columns(self) -> dict[str, object]:
        steps, values = map(np.concatenate, zip(*self._parts, strict=True))
        order = steps.argsort(kind="stable")
        return {"steps": differences(steps[order]), "values": rounded(values[order])}


class Outline:
    """Of a long curve: its two ends, each stretch's min, max and first NaN, and its largest jumps.

    A jump is two points in a row. So a spike keeps both of its flanks, and is drawn as it was.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._curve: ThinnedCurve | None = None
        self._first: tuple[int, float] | None = None
        self._previous: tuple[Steps, Floats] = np.empty(0, np.int64), np.empty(0)
        self._jumps: tuple[Steps, Floats] = np.empty((0, 2), np.int64), np.empty((0, 2))
        self._is_in_order = True

    def add(self, steps: Steps, values: Floats) -> None:
        points = Stretches.of_points(steps, values, values, steps)
        if self._curve is None:
            self._curve = ThinnedCurve(points, values, self._most)
        else:
            self._curve.add(points, values)
        first = int(steps.argmin())
        if self._first is None or steps[first] < self._first[0]:
            self._first = int(steps[first]), float(values[first])
        self._add_jumps(np.append(self._previous[0], steps), np.append(self._previous[1], values))

    def columns(self) -> dict[str, object]:
        """`joined` has the points that directly followed the one before them."""
        assert self._curve is not None and self._first is not None
        found, width = self._curve.stretches, self._curve.width
        jump_steps, jump_values = (c if self._is_in_order else c[:0] for c in self._jumps)
        has_value, bad_steps = found.counts > 0, found.bad_steps[found.is_bad]
        kept: list[tuple[Any, Any]] = [
            (found.low_steps[has_value], found.lows[has_value]),
            (found.high_steps[has_value], found.highs[has_value]),
            (bad_steps, np.full(len(bad_steps), np.nan)),
            (jump_steps.ravel(), jump_values.ravel()),
            *(([step], [value]) for step, value in (self._first, self._curve.last)),
        ]
        steps, values = map(np.concatenate, zip(*kept, strict=True))
        steps, chosen = np.unique(steps, return_index=True)
        return {
            "steps": differences(steps),
            "values": rounded(values[chosen]),
            "joined": differences(np.unique(steps.searchsorted(jump_steps[:, 1]))),
            "width": width,
            "stretches": differences(found.steps // width),
            "counts": found.counts.tolist(),
            "means": rounded(found.means),
        }

    def _add_jumps(self, steps: Steps, values: Floats) -> None:
        self._is_in_order &= bool((np.diff(steps) > 0).all())
        self._previous = steps[-1:].copy(), values[-1:].copy()
        most = max(self._most // _STRETCHES_A_JUMP, 2)
        pairs = _largest(values[:-1], values[1:], most)[:, None] + np.arange(2)
        steps = np.concatenate([self._jumps[0], steps[pairs]])
        values = np.concatenate([self._jumps[1], values[pairs]])
        kept = _largest(values[:, 0], values[:, 1], most)
        self._jumps = steps[kept], values[kept]


def _largest(before: Floats, after: Floats, most: int) -> NDArray[np.intp]:
    with np.errstate(invalid="ignore"):
        sizes = np.nan_to_num(np.abs(after / 2 - before / 2), posinf=0)
    places = np.argpartition(-sizes, most)[:most] if len(sizes) > most else np.arange(len(sizes))
    return places[sizes[places] > 0]


def differences(numbers: NDArray[Any]) -> list[int]:
    """They compress far better than the numbers do."""
    return list(np.diff(numbers, prepend=0).tolist())


def rounded(values: Floats) -> list[float | None]:
    """To five digits of what they span, so that small changes of a large value still show.

    Counts stay exact. NaN and inf become None.
    """
    is_finite = np.isfinite(values)
    finite = values[is_finite]
    size, span = (np.abs(finite).max(), np.ptp(finite / 2)) if len(finite) else (0, 0)
    digits = 5 + (int(np.log10(size / 2 / span).clip(0, 11)) if span else 1)
    if size > 1e308:  # Rounding it up would give inf.
        digits = 17
    are_counts = size < 2**53 and (finite == np.rint(finite)).all()
    return [
        None if not is_kept else int(value) if are_counts else float(f"{value:.{digits}g}")
        for value, is_kept in zip(values.tolist(), is_finite.tolist(), strict=True)
    ]
