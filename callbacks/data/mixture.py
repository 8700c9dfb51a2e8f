"""Which dataset of a mix gives each example. A change here needs a new version of the state."""

import math
import operator
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from .order import Order
from .plan import Keys
from .reading import ByEpoch, read_keys
from .seeds import Seed
from .sources import Examples, index_in_source
from .transforms import Chain

# The proportions hold within each run of this many examples.
_BLOCK = 256


class Member(NamedTuple):
    examples: Examples
    seed: Seed
    # Where other members are sharded already, each process takes every nth of this one.
    rank: int = 0
    world_size: int = 1


class Mixture(ByEpoch):
    """An epoch ends when the first member has had a whole one. The others go on where they were."""

    def __init__(
        self,
        members: Sequence[Member],
        weights: Sequence[float],
        seed: Seed,
        shuffle: bool,
        period: int | None,
    ) -> None:
        """With a `period`, the members begin anew after that many epochs."""
        self._members, self._weights = members, whole_weights(weights)
        self._lengths = [len(member.examples.source) for member in members]
        self._orders = [
            Order(length, member.seed, shuffle or member.examples.needs_shuffle)
            for member, length in zip(members, self._lengths, strict=True)
        ]
        own = [max(len(m.examples.source) // m.world_size, 1) for m in members]
        self._length = min(
            n * sum(self._weights) // w for n, w in zip(own, self._weights, strict=True)
        )
        while all(map(operator.lt, counts_before(self._length, self._weights), own)):
            self._length += 1
        self._seed, self._shuffle, self._period = seed, shuffle, period
        self._latest: tuple[int, list[tuple[int, int]]] = (-1, [])

    def __len__(self) -> int:
        return self._length

    def example(self, epoch: int, index: int) -> Any:
        return self.examples(Keys([epoch], [index]))[0]

    def origins(self, keys: Keys) -> list[tuple[int, int]]:
        """Each example's member, and its index in that one's source."""
        found: dict[int, tuple[int, int]] = {}
        for number, (places, own) in self._by_member(keys)[0].items():
            source = self._members[number].examples.source
            found |= {
                at: (number, index_in_source(source, i))
                for at, i in zip(places, own.indices, strict=True)
            }
        return [found[at] for at in range(len(found))]

    def _by_member(self, keys: Keys) -> tuple[dict[int, tuple[list[int], Keys]], list[int]]:
        """Each member's places in the batch and its own keys, and each example's round."""
        wanted: dict[int, tuple[list[int], Keys]] = {}
        rounds = [epoch // self._period if self._period else 0 for epoch in keys.epochs]
        for at, (epoch, index) in enumerate(zip(*keys, strict=True)):
            epoch -= rounds[at] * (self._period or 0)
            number, draw = self._block(epoch, index - index % _BLOCK)[index % _BLOCK]
            member = self._members[number]
            own_epoch, place = divmod(draw * member.world_size + member.rank, self._lengths[number])
            places, own = wanted.setdefault(number, ([], Keys([], [])))
            places.append(at)
            own.epochs.append(own_epoch)
            own.indices.extend(self._orders[number].run(own_epoch, place, 1))
        return wanted, rounds

    def examples(self, keys: Keys) -> list[Any]:
        wanted, rounds = self._by_member(keys)
        found: dict[int, Any] = {}
        for number, (places, own) in wanted.items():
            (source, steps, *_), seed = self._members[number][:2]
            named = [step._replace(name=f"datasets[{number}].{step.name}") for step in steps]
            examples = read_keys(source, own)
            # Each round has the same examples, with other random numbers.
            epochs = [
                epoch + (rounds[at] << 32) for at, epoch in zip(places, own.epochs, strict=True)
            ]
            examples = (
                Chain(named, seed)(examples, Keys(epochs, own.indices)) if named else examples
            )
            found.update(zip(places, examples, strict=True))
        return [found[at] for at in range(len(found))]

    def _block(self, epoch: int, start: int) -> list[tuple[int, int]]:
        """For each place: its member, and how many examples that member has given before."""
        first, latest = epoch * self._length + start, self._latest
        if latest[0] != first:
            size = min(_BLOCK, self._length - start)
            numbers = [_member_at(first + offset, self._weights) for offset in range(size)]
            order = Order(size, self._seed, self._shuffle).run(first, 0, size)
            counts, block = counts_before(first, self._weights), []
            for number in map(numbers.__getitem__, order):
                block.append((number, counts[number]))
                counts[number] += 1
            latest = self._latest = (first, block)
        return latest[1]


def whole_weights(weights: Sequence[float]) -> list[int]:
    shares = [Fraction(weight / min(weights)).limit_denominator(10**6) for weight in weights]
    scale = math.lcm(*(share.denominator for share in shares))
    return [int(share * scale) for share in shares]


def counts_before(draws: int, weights: Sequence[int]) -> list[int]:
    """Each member takes its share, rounded up, of what those before it have left."""
    counts, total = [], sum(weights)
    for weight in weights:
        counts.append(-(-draws * weight // total))
        draws, total = draws - counts[-1], total - weight
    return counts


def _member_at(draw: int, weights: Sequence[int]) -> int:
    total = sum(weights)
    for number, weight in enumerate(weights):
        if (taken := -(-draw * weight // total)) * total < (draw + 1) * weight:
            return number
        draw, total = draw - taken, total - weight
    raise AssertionError("The last member takes all that is left.")
