"""Points as a writer sees them: rows of keys and values, with each window's min and max."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..rules.keys import HIGHEST, LOWEST, KeyFilter
from .points import KEYS, REDUCTION, Points, in_step_order, join, run_starts, select
from .reduction import MEAN


class Row(NamedTuple):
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
        self.names = KEYS.names

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[Row]:
        names = list(map(self.names.__getitem__, self.keys.tolist()))
        values = self.values.astype(object)
        exact = self._points["is_integer"]
        values[exact] = self._points["integer"][exact].astype(object)
        numbers, starts = values.tolist(), self.starts.tolist()
        stamps = zip(self.steps.tolist(), self.epochs.tolist(), self.times.tolist(), strict=True)
        for stamp, start, stop in zip(stamps, starts, starts[1:], strict=False):
            yield Row(*stamp, dict(zip(names[start:stop], numbers[start:stop], strict=True)))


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
