"""Each key's last, lowest and highest value, taken from every step and not from windows."""

import math
from typing import NamedTuple

import numpy as np

from .points import KEYS, Points, run_starts


class Total(NamedTuple):
    last: float
    low: float
    high: float

    def then(self, later: "Total") -> "Total":
        # NaN compares false, so it is the lowest or highest only where there is nothing else.
        low = self.low if self.low <= later.low or math.isnan(later.low) else later.low
        high = self.high if self.high >= later.high or math.isnan(later.high) else later.high
        return Total(later.last, low, high)


def with_points(totals: dict[str, Total], points: Points) -> dict[str, Total]:
    """Returns a new dict, so that another thread can go on reading the old one."""
    order = points["key"].argsort(kind="stable")
    starts = run_starts(points["key"][order])
    last = order[np.append(starts[1:], len(order)) - 1]

    def extremes(field: str, lowest: np.ufunc, highest: np.ufunc) -> list[Total]:
        values = points[field][order]
        columns = (
            points[field][last],
            lowest.reduceat(values, starts),
            highest.reduceat(values, starts),
        )
        return [Total(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]

    found = extremes("value", np.fmin, np.fmax)
    all_integers = np.logical_and.reduceat(points["is_integer"][order], starts)
    if all_integers.any():
        exact = extremes("integer", np.minimum, np.maximum)
        for index in np.flatnonzero(all_integers):
            found[index] = exact[index]

    updated = dict(totals)
    for key, total in zip(points["key"][last].tolist(), found, strict=True):
        name = KEYS.names[key]
        updated[name] = updated[name].then(total) if name in updated else total
    return updated
