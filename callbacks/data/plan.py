"""Which examples make up each batch of each process. It reads no data."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from .order import Order

# No pass gets this far, so an endless one needs no arithmetic of its own.
_FAR = 2**62


class Keys(NamedTuple):
    """The epoch and the source's index of each example in a batch."""

    epochs: list[int]
    indices: list[int]


@dataclass(frozen=True)
class BatchPlan:
    """A pass is its epochs end to end, cut into global batches, each cut into a share a process.

    A *position* counts the examples of the pass, over all processes.
    """

    order: Order
    epoch_length: int  # Not the order's, where shards of unequal length are evened out.
    num_epochs: int | None
    batch_size: int
    drop_remainder: bool
    rank: int = 0
    world_size: int = 1
    padded: bool = True  # Whether a process with no share of the last batch repeats an example.

    @property
    def end(self) -> int:
        return _FAR if self.num_epochs is None else self.num_epochs * self.epoch_length

    def starts(self, position: int = 0) -> range:
        """Where each batch begins, from `position` to the end of the pass."""
        smallest = self.batch_size if self.drop_remainder else 1
        if not self.padded:
            smallest = max(smallest, self.rank + 1)
        return range(position, self.end - smallest + 1, self.batch_size)

    def without_padding(self) -> "BatchPlan":
        if self.end < self.world_size:
            # A process with nothing would be waited for. Alike, all weigh the same.
            return replace(
                self, batch_size=self.batch_size // self.world_size, rank=0, world_size=1
            )
        return replace(self, padded=False)

    def share(self, start: int) -> range:
        """This process's positions in a batch. In a short last batch there may be none."""
        each, extra = divmod(min(self.batch_size, self.end - start), self.world_size)
        first = start + self.rank * each + min(self.rank, extra)
        return range(first, first + each + (self.rank < extra))

    def batch(self, pass_number: int, start: int) -> Keys:
        positions = self.share(start)
        if not positions:  # The others would wait for this process, so it repeats one of theirs.
            repeated = start + self.rank % (self.end - start)
            positions = range(repeated, repeated + 1)
        return self.keys(pass_number, positions)

    def keys(self, pass_number: int, positions: range) -> Keys:
        first_epoch = pass_number * (self.num_epochs or 0)
        epochs: list[int] = []
        indices: list[int] = []
        while (missing := len(positions) - len(indices)) > 0:
            epoch, place = divmod(positions.stop - missing, self.epoch_length)
            most = min(missing, self.epoch_length - place)
            run = self.order.run(first_epoch + epoch, place % self.order.length, most)
            epochs += [first_epoch + epoch] * len(run)
            indices += run
        return Keys(epochs, indices)
