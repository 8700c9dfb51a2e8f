"""Derives all that is random from the seed. A change here needs a new version of the state."""

import hashlib
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from .errors import is_whole

Seed = tuple[int, ...]
SeedLike = int | Sequence[int]


def as_seed(argument: str, value: Any) -> Seed:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    several = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    parts = list(value) if several else [value]
    if not parts or not all(map(is_whole, parts)):
        raise TypeError(
            f"{argument}={value!r} is not a seed. Pass an integer or a sequence of integers."
        )
    return tuple(map(int, parts))


def derive(seed: Seed, purpose: str, *numbers: int) -> tuple[int, ...]:
    """Eight unrelated words of 64 bits, the same on every platform and with every NumPy."""
    digest = hashlib.blake2b(repr((seed, purpose, numbers)).encode()).digest()
    return struct.unpack("<8Q", digest)


class ExampleRandom:
    """Gives each random transform of each example a stream of its own.

    Philox is a keyed function of a counter, so moving one generator to an example's counter is as
    good as making a new one, at a fraction of the cost.
    """

    def __init__(self, seed: Seed) -> None:
        self._bits = np.random.Philox(key=0)
        self._generator = np.random.Generator(self._bits)
        self._counter = [0, 0, 0, 0]  # The first word counts the draws.
        self._state: Any = {
            **self._bits.state,
            "state": {"counter": self._counter, "key": derive(seed, "examples")[:2]},
            "buffer": [0, 0, 0, 0],
        }

    def at(self, epoch: int, index: int, stream: int) -> np.random.Generator:
        self._counter[1:] = stream, index, epoch
        self._bits.state = self._state
        return self._generator
