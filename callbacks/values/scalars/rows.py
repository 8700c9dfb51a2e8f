"""Points as a writer sees them: rows of keys and values, with each window's min and max."""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._utils.gil import sharing_the_gil
from ..keys import HIGHEST, LOWEST, KeyFilter
from .points import KEYS, NO_POINTS, REDUCTION, Points, in_step_order, join, run_starts, select
from .reduction import MEAN

_VALUES_AT_ONCE = 4096


class Row(NamedTuple):
    """The scalars of one step, or of one evaluation."""

    step: int
    epoch: int
    time: float
    values: dict[str, float]


class Curve(NamedTuple):
    """One key's points, as two arrays."""

    steps: NDArray[np.int64]
    values: NDArray[np.float64]


class Rows:
    """A block of rows, in step order. Iterate over its `Row`s, or work on its read-only arrays.

    Attributes:
        steps, epochs, times: One entry for each row.
        starts: Row `i` holds the values from `starts[i]` up to `starts[i + 1]`.
        values, key_ids: One entry for each value. Its key is `names[key_ids[j]]`.
        integers, is_integer: The exact value of each integer.
    """

    def __init__(self, points: Points, private: Points = NO_POINTS) -> None:
        self._points, self._private = (points := points.view()), private
        points.flags.writeable = False  # Other destinations have the same ones.
        firsts = run_starts(points["group"])
        self.starts = np.append(firsts, len(points))
        lasts = self.starts[1:] - 1
        self.steps = points["step"][lasts]
        self.epochs = points["epoch"][lasts]
        self.times = np.maximum.reduceat(points["time"], firsts)
        self.key_ids = points["key"]
        self.values = points["value"]
        self.integers, self.is_integer = points["integer"], points["is_integer"]
        self.names = KEYS.names

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def keys(self) -> list[str]:
        """Those that have a value in this block."""
        present = np.flatnonzero(np.bincount(self.key_ids)).tolist()
        return list(dict.fromkeys(map(self.names.__getitem__, present)))

    @property
    def private(self) -> "Rows":
        """For a monitor: the values whose keys start with `_monitor/`, which no backend gets."""
        return Rows(self._private)

    def curve(self, key: str, reduce: str | None = None) -> Curve:
        """With `reduce`, only values that were logged with it."""
        is_chosen = np.zeros(len(self.values), bool)
        for key_id in KEYS.ids_of(key, reduce):
            is_chosen |= self.key_ids == key_id
        return Curve(self._points["step"][is_chosen], self.values[is_chosen])

    def where(self, mask: NDArray[np.bool_]) -> "Rows":
        """`mask` has an entry for each value."""
        return Rows(select(self._points, mask))

    def points_of(self, row: int) -> Points:
        """Those from which `rows_of` makes that row again."""
        points = self._points[self.starts[row] : self.starts[row + 1]].copy()
        points["steps"] = 1  # A window's min and max are among them already.
        return points

    def without(self, held: Mapping[tuple[int, str], float]) -> "Rows":
        """Compares as float32, which is all that some backends keep."""
        places = zip(self._points["step"].tolist(), self.key_ids.tolist(), strict=True)
        found = [held.get((step, self.names[key])) for step, key in places]
        with np.errstate(over="ignore"):
            theirs, ours = np.array(found, float).astype(np.float32), self.values.astype(np.float32)
        is_same = (theirs == ours) | (np.isnan(theirs) & np.isnan(ours))
        return self.where(~(is_same & np.array([value is not None for value in found])))

    def __iter__(self) -> Iterator[Row]:
        cuts = run_starts(self.starts[:-1] // _VALUES_AT_ONCE).tolist()
        parts = map(self._rows_between, cuts, [*cuts[1:], len(self)])
        return sharing_the_gil(itertools.chain.from_iterable(parts))

    def _rows_between(self, first: int, end: int) -> Iterator[Row]:
        starts, own = self.starts[first : end + 1], slice(self.starts[first], self.starts[end])
        names = list(map(self.names.__getitem__, self.key_ids[own].tolist()))
        values, is_integer = self.values[own].astype(object), self.is_integer[own]
        values[is_integer] = self.integers[own][is_integer].astype(object)
        numbers, bounds = values.tolist(), (starts - starts[0]).tolist()
        stamps = (column[first:end].tolist() for column in (self.steps, self.epochs, self.times))
        for step, epoch, time, start, stop in zip(*stamps, bounds, bounds[1:], strict=False):
            named = zip(names[start:stop], numbers[start:stop], strict=True)
            yield Row(step, epoch, time, dict(named))


def rows_of(points: Points, keys: KeyFilter) -> Rows:
    """Adds `min/<key>` and `max/<key>` beside each mean of several steps."""
    several = points["steps"] > 1
    if not several.any():
        return Rows(points)
    means = select(points, several & (REDUCTION[points["key"]] == MEAN))
    distinct, where = np.unique(means["key"], return_inverse=True)
    parts = [points]
    for prefix, field in ((LOWEST, "low"), (HIGHEST, "high")):
        names = [prefix + KEYS.names[key] for key in distinct]
        ids = [-1 if keys.excludes(name) else KEYS.id_of(name, "last") for name in names]
        extremes = means.copy()
        extremes["key"] = np.array(ids, np.int32)[where]
        extremes["value"] = means[field]
        parts.append(select(extremes, extremes["key"] >= 0))
    return Rows(in_step_order(join(*parts)))
