"""What a checkpoint carries for a destination, so that a crash leaves no gap before it."""

from typing import Any, NamedTuple

import numpy as np

from ...values.scalars.points import FIRST_EVALUATION, KEYS, NO_POINTS, POINT, Points, new_group
from ...values.scalars.totals import Total

_COLUMNS = (
    *("group", "step", "epoch", "time", "key", "steps", "weight"),
    *("value", "low", "high", "integer", "is_integer"),
)


class Carry(NamedTuple):
    undelivered: Points = NO_POINTS
    open_windows: Points = NO_POINTS
    totals: dict[str, Total] | None = None
    # Where an attempt began that has written nothing yet, and so has replaced nothing either.
    keeps_through: int | None = None

    def state_dict(self) -> dict[str, Any]:
        return {
            "undelivered": _columns(self.undelivered),
            "open_windows": _columns(self.open_windows),
            "totals": {key: list(total) for key, total in (self.totals or {}).items()},
            "keeps_through": self.keeps_through,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Carry":
        totals = {key: Total(*total) for key, total in state["totals"].items()}
        undelivered, open_windows = _points(state["undelivered"]), _points(state["open_windows"])
        return cls(undelivered, open_windows, totals, state["keeps_through"])


def _columns(points: Points) -> dict[str, list[Any]]:
    if not len(points):
        return {}
    keys, indices = np.unique(points["key"], return_inverse=True)
    return {
        **{name: points[name].tolist() for name in _COLUMNS},
        "key": indices.tolist(),
        "keys": [[KEYS.names[key], KEYS.reductions[key]] for key in keys],
    }


def _points(columns: dict[str, list[Any]]) -> Points:
    if not columns:
        return NO_POINTS
    points = np.zeros(len(columns["step"]), POINT)
    for name in _COLUMNS:
        points[name] = columns[name]
    points["key"] = np.array([KEYS.id_of(*key) for key in columns["keys"]])[points["key"]]
    groups = points["group"].copy()
    for group in np.unique(groups[groups >= FIRST_EVALUATION]):
        points["group"][groups == group] = new_group()
    return points
