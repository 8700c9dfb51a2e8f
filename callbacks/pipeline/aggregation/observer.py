"""What a monitor implements to see every step's values, on the background side."""

from collections.abc import Callable, Mapping

import numpy as np

from ...values.scalars.points import KEYS, POINT, PerKey, Points, select
from ..recording.recorder import Recorder

# Keys that a monitor logs for its own watcher. No destination gets them.
PRIVATE = "_monitor/"
IS_PRIVATE = PerKey(lambda key: KEYS.names[key].startswith(PRIVATE), bool)


class Watcher:
    """Runs on the collector's thread, about once a second, with points in step order.

    Attributes:
        recorder: Takes its posts, also while the fit is closing.
        files_folder: Gives the folder of the run's files, if a destination here keeps any.
    """

    recorder: Recorder
    files_folder: Callable[[], str | None]

    def see_own(self, points: Points) -> None:
        """Gets this rank's points, before they are merged with the others'."""

    def see(self, points: Points, last: bool) -> Points | None:
        """Gets the job's points, on rank 0. Returns any points to add."""
        return None


def of_key(points: Points, name: str, reduce: str) -> Points:
    return select(points, points["key"] == KEYS.id_of(name, reduce))


def renamed(points: Points, name: str, reduce: str, values: object) -> Points:
    """New points at the same steps."""
    made = points.copy()
    made["key"] = KEYS.id_of(name, reduce)
    made["value"] = made["low"] = made["high"] = values
    made["is_integer"] = is_integer = np.asarray(values).dtype.kind == "i"
    made["integer"] = values if is_integer else 0
    return made


def beside(point: np.void, values: Mapping[str, float], reduce: str = "mean") -> Points:
    """New points at another's step."""
    made = np.full(len(values), point, POINT)
    made["key"] = [KEYS.id_of(name, reduce) for name in values]
    made["value"] = made["low"] = made["high"] = list(values.values())
    made["is_integer"] = [isinstance(value, int) for value in values.values()]
    made["integer"] = [value if isinstance(value, int) else 0 for value in values.values()]
    made["weight"] = 1
    return made
