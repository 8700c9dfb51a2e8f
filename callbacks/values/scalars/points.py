"""Points: the NumPy records that the background side works on."""

import itertools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..keys import REDUCTIONS, keeps_own_step

Points = NDArray[np.void]
Integers = NDArray[np.integer[Any]]

POINT = np.dtype(
    [
        # Values of one group and key are one point. A training step's group is its step.
        ("group", "i8"),
        ("step", "i8"),
        ("time", "f8"),
        ("value", "f8"),
        ("integer", "i8"),  # The exact value, where `is_integer`.
        ("weight", "f8"),
        ("low", "f8"),
        ("high", "f8"),
        ("key", "i4"),
        ("epoch", "i4"),
        ("steps", "i4"),  # How many steps the point stands for.
        ("priority", "i1"),
        ("is_integer", "?"),
    ],
    align=True,
)
NO_POINTS: Points = np.empty(0, POINT)

# Each evaluation is a group of its own, numbered from here, above every step.
FIRST_EVALUATION = 1 << 38
KEY_BITS = 24
# The priorities of a value that the user has not asked for, such as the host's loss, and of most.
UNASKED, USUAL = 1, 3
new_group = itertools.count(FIRST_EVALUATION).__next__


class KeyTable:
    """Numbers the keys, so that the work on them is done on arrays."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.reductions: list[str] = []
        self._ids: dict[tuple[str, str], int] = {}
        self._lock = threading.Lock()

    def id_of(self, name: str, reduce: str) -> int:
        with self._lock:
            if (name, reduce) not in self._ids:
                self._ids[name, reduce] = len(self.names)
                self.reductions.append(reduce)
                self.names.append(name)
            return self._ids[name, reduce]

    def ids_of(self, name: str, reduce: str | None) -> list[int]:
        """With None, under any reduction. It numbers no new key."""
        found = (self._ids.get((name, how)) for how in ([reduce] if reduce else REDUCTIONS))
        return [key for key in found if key is not None]


# One table for the process, so points stay readable when a run outlives the fit that made them.
KEYS = KeyTable()


class PerKey:
    """A fact about each key, worked out once and then looked up for whole arrays of keys."""

    def __init__(self, fact: Callable[[int], Any], dtype: DTypeLike) -> None:
        self._fact = fact
        self._known = np.empty(0, dtype)

    def __getitem__(self, keys: Integers) -> NDArray[Any]:
        known, count = self._known, len(KEYS.names)
        if len(known) < count:
            added = np.array([self._fact(key) for key in range(len(known), count)], known.dtype)
            known = self._known = np.concatenate([known, added])
        return known.take(keys)


REDUCTION = PerKey(lambda key: REDUCTIONS.index(KEYS.reductions[key]), np.int8)
KEEPS_OWN_STEP = PerKey(lambda key: keeps_own_step(KEYS.names[key]), bool)


def join(*parts: Points) -> Points:
    filled = [part for part in parts if len(part)]
    if len(filled) < 2:
        return filled[0] if filled else NO_POINTS
    # As opaque bytes, since NumPy would copy a record field by field.
    return np.concatenate([part.view(f"V{POINT.itemsize}") for part in filled]).view(POINT)


def select(points: Points, mask: NDArray[np.bool_]) -> Points:
    return points if mask.all() else points.take(np.flatnonzero(mask))


def split(points: Points, mask: NDArray[np.bool_]) -> tuple[Points, Points]:
    """Returns the points where `mask` holds, and the others."""
    count = np.count_nonzero(mask)
    if mask[:count].all():
        return points[:count], points[count:]
    return select(points, mask), select(points, ~mask)


def run_starts(labels: NDArray[Any]) -> Integers:
    """Returns where each run of equal labels begins."""
    is_start = np.ones(len(labels), bool)
    np.not_equal(labels[1:], labels[:-1], out=is_start[1:])
    return np.flatnonzero(is_start)


def in_step_order(points: Points) -> Points:
    """Orders points by step, with a step's training values before its evaluations."""
    steps, groups = points["step"], points["group"]
    if (steps[1:] >= steps[:-1]).all() and (groups[1:] >= groups[:-1]).all():
        return points
    return points.take(np.lexsort((groups, steps)))
