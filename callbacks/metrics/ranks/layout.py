"""How a job's work is split over its ranks."""

import math
from dataclasses import dataclass
from typing import NamedTuple


class Axes(NamedTuple):
    """A number for each way in which several ranks share one batch."""

    pipeline: int
    context: int
    tensor: int


FIRST_PLACE, UNSPLIT = Axes(0, 0, 0), Axes(1, 1, 1)


@dataclass(frozen=True)
class Layout:
    """A fit's `layout`. The ranks that share a batch are a replica, and replicas differ in data.

    Attributes:
        devices: How many ranks the job has.
        split: Over how many ranks each replica is split, in each way.
        place: This rank's index in each of those ways.
        is_stated: Whether the user or the host has accounted for every rank. If not, rank 0 checks
            that the ranks in one place hold the same weights.
        doubt: Why the layout is unknown, if it is.
    """

    devices: int = 1
    split: Axes = UNSPLIT
    place: Axes = FIRST_PLACE
    is_stated: bool = False
    doubt: str | None = None

    @property
    def replicas(self) -> int:
        """How many different batches the job trains on at once."""
        return self.devices // self.devices_per_replica

    @property
    def devices_per_replica(self) -> int:
        return math.prod(self.split)

    @property
    def is_last_stage(self) -> bool:
        return self.place.pipeline == self.split.pipeline - 1
