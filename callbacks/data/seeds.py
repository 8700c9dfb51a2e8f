"""Derives all that is random from the seed. A change here needs a new version of the state."""

import hashlib
import struct
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

from .errors import is_whole

Seed = tuple[int, ...]
SeedLike = int | Sequence[int]


def as_seed(argument: str, value: Any) -> Seed:
    if str(getattr(value, "dtype", "")).startswith("key<"):  # Only JAX can open its typed keys.
        value = sys.modules["jax"].random.key_data(value)
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    several = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    parts = list(value) if several else [value]
    if not parts or not all(map(is_whole, parts)):
        raise TypeError(
            f"{argument}={value!r} is not a seed. Pass an integer, several, or a JAX key."
        )
    return tuple(map(int, parts))


def derive(seed: Seed, purpose: str, *numbers: int) -> tuple[int, ...]:
    """Eight unrelated words of 64 bits, the same on every platform and with every NumPy."""
    digest = hashlib.blake2b(repr((seed, purpose, numbers)).encode()).digest()
    return struct.unpack("<8Q", digest)


class ShardKey(np.random.Generator):
    """What an override gets: a generator, with the two methods of Kauldron's keys."""

    def __init__(self, words: Seed) -> None:
        super().__init__(np.random.PCG64(words))
        self._words = words

    def as_seed(self) -> int:
        return self._words[0] >> 33

    def fold_in(self, data: int | str) -> "ShardKey":
        return ShardKey(derive(self._words, f"fold in {data}"))


class ExampleRandom:
    """Gives each random transform of each example a stream of its own.

    Philox is a keyed function of a counter, so giving one generator an example's key is as good as
    making a new one, at a fraction of the cost. The example is not in the counter, where `jumped()`
    and `advance()` would reach its neighbours.
    """

    def __init__(self, seed: Seed) -> None:
        self._base = derive(seed, "examples")[:2]
        self._key = [0, 0]
        self._counter = [0, 0, 0, 0]  # Draws count in the first word, and jumps in the third.
        self._seeds = _LazySeeds(self._key, self._counter)
        seeds: Any = self._seeds  # NumPy's annotations leave out its own interface.
        self._bits = np.random.Philox(seeds)
        self._generator = np.random.Generator(self._bits)
        self._state: Any = {
            **self._bits.state,
            "state": {"counter": self._counter, "key": self._key},
            "buffer": [0, 0, 0, 0],
        }

    def at(self, epoch: int, index: int, stream: int) -> np.random.Generator:
        key, base = self._key, self._base
        key[0] = base[0] ^ index
        key[1] = base[1] ^ epoch
        self._counter[3] = stream
        self._seeds.made = None
        self._bits.state = self._state
        return self._generator


class _LazySeeds(ISpawnableSeedSequence):
    """What `rng.spawn()` draws on. A `SeedSequence` is too slow to make for every example."""

    def __init__(self, key: list[int], counter: list[int]) -> None:
        self._key, self._counter = key, counter
        self.made: np.random.SeedSequence | None = None

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return self._sequence().generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> Any:
        return self._sequence().spawn(n_children)

    def _sequence(self) -> np.random.SeedSequence:
        if self.made is None:
            self.made = np.random.SeedSequence(derive(tuple(self._key), "spawn", self._counter[3]))
        return self.made
