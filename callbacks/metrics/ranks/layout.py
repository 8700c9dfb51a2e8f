"""How a job's work is split over its ranks."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple


class Axes(NamedTuple):
    """A number for each way in which several ranks share one batch."""

    pipeline: int
    context: int
    tensor: int


FIRST_PLACE, UNSPLIT = Axes(0, 0, 0), Axes(1, 1, 1)


class Fingerprint(NamedTuple):
    """Of a rank's model. Replicas of a `shard` have one digest, which may wait for the device."""

    shard: str
    digest: Callable[[], str]


@dataclass(frozen=True)
class Layout:
    """A fit's `layout`. The ranks that share a batch are a replica, and replicas differ in data.

    Attributes:
        devices: How many ranks the job has.
        split: Over how many ranks each replica is split, in each way.
        place: This rank's index in each of those ways.
        doubt: Why the layout is unknown, if it is.
        fingerprint: Unless the user or the host has accounted for every rank. Rank 0 checks by it
            that the ranks in one place hold the same weights.
    """

    devices: int = 1
    split: Axes = UNSPLIT
    place: Axes = FIRST_PLACE
    doubt: str | None = None
    fingerprint: Fingerprint | None = field(default=None, compare=False, repr=False)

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
