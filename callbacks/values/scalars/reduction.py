"""The arithmetic: many values of one key become one point."""

import numpy as np
from numpy.typing import NDArray

from ..keys import REDUCTIONS
from .points import KEY_BITS, REDUCTION, UNASKED, Integers, Points, run_starts, select

MEAN, SUM, MIN, MAX, LAST = map(REDUCTIONS.index, ("mean", "sum", "min", "max", "last"))


def merge_groups(points: Points) -> Points:
    """Makes one point per group and key, from the values of its best source."""
    points, labels, starts = _sorted(points, points["group"])
    if len(starts) == len(points):
        return points
    priority = points["priority"]
    best = np.repeat(np.maximum.reduceat(priority, starts), np.diff(starts, append=len(points)))
    wins = priority == best
    merged = _reduce(select(points, wins), run_starts(labels[wins]), of_one_step=True)
    merged["low"] = merged["high"] = merged["value"]
    return merged


def merge_steps(points: Points, windows: Integers) -> Points:
    """Makes one point per window and key. It stands at the last step that it covers."""
    points, _, starts = _sorted(points, windows)
    if len(starts) == len(points):
        return points
    merged = _reduce(points, starts)
    merged["steps"] = np.add.reduceat(points["steps"], starts)
    with np.errstate(invalid="ignore"):
        merged["low"] = np.minimum.reduceat(points["low"], starts)
        merged["high"] = np.maximum.reduceat(points["high"], starts)
    return merged


def _sorted(points: Points, buckets: Integers) -> tuple[Points, Integers, Integers]:
    labels = buckets.astype(np.int64) << KEY_BITS | points["key"]
    if not (labels[1:] >= labels[:-1]).all():
        order = labels.argsort(kind="stable")  # Stable, so that "last" is the last one logged.
        points, labels = points.take(order), labels[order]
    return points, labels, run_starts(labels)


def _reduce(points: Points, starts: Integers, of_one_step: bool = False) -> Points:
    sizes = np.diff(starts, append=len(points))
    merged = points.take(starts + sizes - 1)
    how = np.where(sizes > 1, REDUCTION[merged["key"]], LAST)
    if of_one_step:  # The host's loss is a mean, however the user reduces one of the same name.
        how[(merged["priority"] == UNASKED) & (how != LAST)] = MEAN
    values = points["value"].copy()
    all_integers = np.logical_and.reduceat(points["is_integer"], starts)
    merged["weight"] = np.add.reduceat(points["weight"], starts)

    with np.errstate(all="ignore"):  # NaN and inf are values like any other.
        if (chosen := how == MEAN).any():
            merged["value"][chosen] = _mean(values, points["weight"], starts, sizes)[chosen]
            merged["is_integer"][chosen] = False
        for kind, operation in ((SUM, np.add), (MIN, np.minimum), (MAX, np.maximum)):
            if (chosen := how == kind).any():
                result = operation.reduceat(values, starts)
                fits = abs(result) < 2.0**63 if kind == SUM else True
                merged["value"][chosen] = result[chosen]
                merged["integer"][chosen] = operation.reduceat(points["integer"], starts)[chosen]
                merged["is_integer"][chosen] = (all_integers & fits)[chosen]
    return merged


def _mean(
    values: NDArray[np.float64], weights: NDArray[np.float64], starts: Integers, sizes: Integers
) -> NDArray[np.float64]:
    total = np.add.reduceat(weights, starts)
    # A batch with no weight has no say, not even through the NaN that its loss often is.
    weighted = np.add.reduceat(np.where(weights > 0, values * weights, 0.0), starts)
    return np.where(total > 0, weighted / total, np.add.reduceat(values, starts) / sizes)
