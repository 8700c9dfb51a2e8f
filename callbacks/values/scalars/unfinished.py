"""Says which points stand for a window that a resumed fit goes on with."""

from collections.abc import Mapping
from typing import NamedTuple

from ..keys import HIGHEST, LOWEST
from .points import KEYS, Points


class UnfinishedWindows(NamedTuple):
    """A fit's end writes the windows that are still open. A resumed fit writes them again, whole.

    Attributes:
        first_steps: For each key, the earliest step at which such a point may stand.
        last_step: The checkpoint's.
    """

    first_steps: Mapping[str, int]
    last_step: int

    @classmethod
    def of(cls, points: Points, earlier: Mapping[str, int], step: int) -> "UnfinishedWindows":
        """`points` are the open windows at `step`, and `earlier` those yet to be taken back."""
        first_steps = {
            prefix + KEYS.names[key]: first
            for key, first in points[["key", "step"]].tolist()
            for prefix in ("", LOWEST, HIGHEST)
        }
        return cls({**first_steps, **earlier}, step)

    @property
    def steps(self) -> range:
        return range(min(self.first_steps.values(), default=self.last_step + 1), self.last_step + 1)

    def include(self, step: int, key: str) -> bool:
        return self.first_steps.get(key, step + 1) <= step <= self.last_step
