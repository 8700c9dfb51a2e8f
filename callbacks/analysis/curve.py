"""A key's points in bounded memory. Each stretch of steps keeps its mean, its min and its max."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_NEVER = np.iinfo(np.int64).max


class Point(NamedTuple):
    step: int
    value: float


class Stretches(NamedTuple):
    """In the order of their steps. The figures are of the finite values, and NaN if there is none.

    Attributes:
        steps: Each one's last step, of which `times` and `epochs` are too.
        bad_steps: The first step with NaN or inf, where `is_bad`.
    """

    steps: NDArray[Any]
    times: NDArray[Any]
    epochs: NDArray[Any]
    counts: NDArray[Any]
    means: NDArray[Any]
    lows: NDArray[Any]
    low_steps: NDArray[Any]
    highs: NDArray[Any]
    high_steps: NDArray[Any]
    bad_steps: NDArray[Any]

    @classmethod
    def of_points(cls, steps: Any, values: Any, times: Any, epochs: Any) -> "Stretches":
        is_finite = np.isfinite(values)
        finite, bad_steps = np.where(is_finite, values, np.nan), np.where(is_finite, _NEVER, steps)
        counts = is_finite.astype(np.int64)
        return cls(steps, times, epochs, counts, finite, finite, steps, finite, steps, bad_steps)

    @property
    def is_bad(self) -> NDArray[np.bool_]:
        return self.bad_steps < _NEVER

    def joined(self, other: "Stretches") -> "Stretches":
        return Stretches._make(np.append(*pair) for pair in zip(self, other, strict=True))

    def merged(self, shift: int) -> "Stretches":
        """One for each `2**shift` steps."""
        if (np.diff(self.steps) < 0).any():
            order = self.steps.argsort(kind="stable")
            return Stretches(*(column[order] for column in self)).merged(shift)
        ends = np.flatnonzero(np.append(np.diff(self.steps >> shift), 1))
        if len(ends) == len(self.steps):
            return self
        sizes = np.diff(ends, prepend=-1)
        starts = ends - sizes + 1
        counts = np.add.reduceat(self.counts, starts)
        # Shares, since a sum could overflow.
        shares = self.counts / counts.clip(min=1).repeat(sizes)
        means = np.add.reduceat(np.where(self.counts, self.means * shares, 0), starts)
        extremes = []
        for pick, values, steps in (
            (np.fmin, self.lows, self.low_steps),
            (np.fmax, self.highs, self.high_steps),
        ):
            picked = pick.reduceat(values, starts)
            where = np.where(values == picked.repeat(sizes), steps, _NEVER)
            extremes += [picked, np.minimum.reduceat(where, starts)]
        stamps = (self.steps[ends], self.times[ends], self.epochs[ends])
        bad_steps = np.minimum.reduceat(self.bad_steps, starts)
        means = np.where(counts, means, np.nan)
        return Stretches._make([*stamps, counts, means, *extremes, bad_steps])


class ThinnedCurve:
    """Exact up to `most` points, and thinned beyond that.

    Attributes:
        count: How many points it was given.
        lowest, highest: With inf, and without NaN.
        axis: What its steps count: `"step"`, or an axis of its own such as `"episode"`.
        bounds: The curves of its windows' min and max, where it was logged in windows.
    """

    def __init__(
        self, first: Stretches, values: NDArray[Any], most: int, axis: str = "step"
    ) -> None:
        self.count, self.lowest, self.highest = 0, math.nan, math.nan
        self.first_step, self.last = _NEVER, Point(-_NEVER, math.nan)
        self.axis = axis
        self.bounds: list[ThinnedCurve] = []
        self.stretches = Stretches(*(column[:0] for column in first))
        self._most, self._shift = most, 0
        self.add(first, values)

    @property
    def is_exact(self) -> bool:
        return self.count == len(self.stretches.steps)

    @property
    def width(self) -> int:
        """The steps in a stretch. Each begins at a multiple of that."""
        return 1 << self._shift

    def add(self, points: Stretches, values: NDArray[Any]) -> None:
        self.count += len(values)
        self.lowest = float(np.fmin.reduce(values, initial=self.lowest))
        self.highest = float(np.fmax.reduce(values, initial=self.highest))
        self.first_step = min(self.first_step, int(points.steps.min()))
        last = len(values) - 1 - int(points.steps[::-1].argmax())
        if points.steps[last] >= self.last.step:
            self.last = Point(int(points.steps[last]), float(values[last]))
        self.keep(self.stretches.joined(points), self._most)

    def best(self, lowest: bool) -> Point | None:
        """The first of its best finite values."""
        found = self.stretches
        values, steps = (found.lows, found.low_steps) if lowest else (found.highs, found.high_steps)
        if np.isnan(values).all():
            return None
        at = np.nanargmin(values) if lowest else np.nanargmax(values)
        return Point(int(steps[at]), float(values[at]))

    def outline(self, most: int | None = None) -> "ThinnedCurve":
        """A copy whose extremes are those of its windows too, with at most so many stretches."""
        outline, stretches = copy.copy(self), self.stretches
        for bound in self.bounds:
            found = bound.stretches
            stretches = stretches.joined(found._replace(counts=np.zeros_like(found.counts)))
            outline.lowest = float(np.fmin(outline.lowest, bound.lowest))
            outline.highest = float(np.fmax(outline.highest, bound.highest))
        outline.keep(stretches, most or self._most)
        return outline

    def keep(self, stretches: Stretches, most: int) -> None:
        """Takes them as its own, merged as far as it takes."""
        steps = np.sort(stretches.steps, kind="stable")
        while np.count_nonzero(np.diff(steps >> self._shift)) >= most:
            self._shift += 1
        self.stretches = stretches.merged(self._shift)
