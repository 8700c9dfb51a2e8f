"""Points as a writer sees them: rows of keys and values, with each window's min and max."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._utils.keys import HIGHEST, LOWEST, KeyFilter
from .points import KEYS, REDUCTION, Points, in_step_order, join, run_starts, select
from .reduction import MEAN


class Row(NamedTuple):
    """The scalars of one step, or of one evaluation."""

    step: int
    epoch: int
    time: float
    values: dict[str, float]


class Rows:
    """Rows in step order. Iterate over them, or work on the arrays.

    Row `i` holds the values from `starts[i]` up to `starts[i + 1]`.
    """

    def __init__(self, points: Points) -> None:
        self._points = points
        firsts = run_starts(points["group"])
        self.starts = np.append(firsts, len(points))
        lasts = self.starts[1:] - 1
        self.steps = points["step"][lasts]
        self.epochs = points["epoch"][lasts]
        self.times = np.maximum.reduceat(points["time"], firsts)
        self.keys = points["key"]  # Indices into `names`.
        self.values = points["value"]
        self.integers, self.is_integer = points["integer"], points["is_integer"]
        self.names = KEYS.names

    def __len__(self) -> int:
        return len(self.steps)

    def where(self, mask: NDArray[np.bool_]) -> "Rows":
        """`mask` has an entry for each value."""
        return Rows(select(self._points, mask))

    def without(self, held: Mapping[tuple[int, str], float]) -> "Rows":
        """Compares as float32, which is all that some backends keep."""
        places = zip(self._points["step"].tolist(), self.keys.tolist(), strict=True)
        found = [held.get((step, self.names[key])) for step, key in places]
        with np.errstate(over="ignore"):
            theirs, ours = np.array(found, float).astype(np.float32), self.values.astype(np.float32)
        is_same = (theirs == ours) | (np.isnan(theirs) & np.isnan(ours))
        return self.where(~(is_same & np.array([value is not None for value in found])))

    def __iter__(self) -> Iterator[Row]:
        names = list(map(self.names.__getitem__, self.keys.tolist()))
        values = self.values.astype(object)
        values[self.is_integer] = self.integers[self.is_integer].astype(object)
        numbers, starts = values.tolist(), self.starts.tolist()
        stamps = zip(self.steps.tolist(), self.epochs.tolist(), self.times.tolist(), strict=True)
        for stamp, start, stop in zip(stamps, starts, starts[1:], strict=False):
            yield Row(*stamp, dict(zip(names[start:stop], numbers[start:stop], strict=True)))


class RowCursor:
    """For a backend that takes one row at a time: a retry goes on at the row that failed."""

    def __init__(self) -> None:
        self._rows: Rows | None = None
        self._unsent: deque[Row] = deque()

    def send(self, rows: Rows, write: Callable[[Row], object]) -> None:
        if self._rows is not rows:
            self._rows, self._unsent = rows, deque(rows)
        while self._unsent:
            write(self._unsent[0])
            self._unsent.popleft()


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
