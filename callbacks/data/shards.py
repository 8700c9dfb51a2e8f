"""One process's examples, for random access, and the shards that a subclass makes itself."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch.distributed

from .._utils.modules import loaded
from .order import Order
from .plan import BatchPlan
from .reading import read_keys
from .seeds import Seed
from .sources import EPOCH, Slice
from .transforms import Chain, Step


class Shard(Sequence[Any]):
    """This process's examples of a plan of one epoch, read and transformed when asked for."""

    def __init__(self, source: Any, plan: BatchPlan, steps: tuple[Step, ...], seed: Seed) -> None:
        self._source = source
        self._plan = plan
        self._steps = steps
        self._seed = seed

    def __len__(self) -> int:
        plan = self._plan
        whole, rest = divmod(plan.end, plan.batch_size)
        return whole * (plan.batch_size // plan.world_size) + len(plan.share(plan.end - rest))

    def __getitem__(self, item: Any) -> Any:
        if isinstance(item, slice) and EPOCH.get() is not None:  # In an override, it stays lazy.
            part = Slice(self, item)
            return Shard(
                part, BatchPlan(Order(len(part), (), False), len(part), 1, 1, False), (), ()
            )
        if isinstance(item, slice):
            return [self[place] for place in range(len(self))[item]]
        place, length, plan = operator.index(item), len(self), self._plan
        if not -length <= place < length:
            raise IndexError(f"Index {place} is outside a shard of {length:,} examples.")
        batch, offset = divmod(place % length, plan.batch_size // plan.world_size)
        keys = plan.keys(0, plan.share(batch * plan.batch_size)[offset : offset + 1])
        keys = keys._replace(epochs=[EPOCH.get() or 0])
        examples = read_keys(self._source, keys)
        return (Chain(self._steps, self._seed)(examples, keys) if self._steps else examples)[0]

    def __getattr__(self, name: str) -> Any:
        """With Grain imported, it has the methods of a `MapDataset`, such as `filter`."""
        grain = loaded("grain")
        if name.startswith("_") or grain is None or not hasattr(grain.MapDataset, name):
            raise AttributeError(
                f"A shard has no attribute {name!r}. If you mean a method of grain.MapDataset, "
                "import grain first."
            )
        return getattr(grain.MapDataset.source(self), name)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


def can_ask_other_processes() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def lengths_in_all_processes(length: int) -> list[int]:
    """A collective call: every process must make it."""
    lengths: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(lengths, length)
    return lengths
