"""The order of each epoch, computed a block at a time. A change here needs a new state version."""

import sys
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .seeds import Seed, derive

BLOCK = 4096

Words = NDArray[np.uint64]


class Order:
    """Maps a place in an epoch to an index of the source, in constant time and memory."""

    def __init__(self, length: int, seed: Seed, shuffle: bool) -> None:
        self.length = length
        self._seed = seed
        # An endless Grain dataset repeats, so a shuffle of it would draw with replacement.
        self._shuffle = shuffle and length != sys.maxsize
        self._latest: tuple[int, int, list[int]] = (-1, -1, [])

    def run(self, epoch: int, place: int, most: int) -> Sequence[int]:
        """The indices from `place` on: at least one, and no more than `most`."""
        if not self._shuffle:
            return range(place, min(place + most, self.length))
        number, offset = divmod(place, BLOCK)
        latest = self._latest
        if latest[:2] != (epoch, number):
            latest = self._latest = (epoch, number, self._block(epoch, number))
        return latest[2][offset : offset + most]

    def _block(self, epoch: int, number: int) -> list[int]:
        keys = np.array(derive(self._seed, "order", epoch), np.uint64)
        places = np.arange(number * BLOCK, min((number + 1) * BLOCK, self.length), dtype=np.uint64)
        if self.length <= BLOCK:  # A Feistel network shuffles a few bits poorly.
            indices = np.argsort(_mixed(_mixed(places + keys[0]) ^ keys[1])).astype(np.uint64)
        else:
            indices = _permuted(places, self.length, keys)
        listed: list[int] = indices.tolist()
        return listed


def _permuted(places: Words, length: int, keys: Words) -> Words:
    """Permutes the next power of two, and again whatever lands outside, until it is inside."""
    bits = (length - 1).bit_length()
    indices = _feistel(places, bits, keys)
    outside = np.flatnonzero(indices >= np.uint64(length))
    while outside.size:
        indices[outside] = _feistel(indices[outside], bits, keys)
        outside = outside[indices[outside] >= np.uint64(length)]
    return indices


def _feistel(words: Words, bits: int, keys: Words) -> Words:
    high_bits, low_bits = bits // 2, bits - bits // 2
    high, low = words >> np.uint64(low_bits), words & np.uint64((1 << low_bits) - 1)
    for key in keys:
        high, low = low, high ^ (_mixed(low + key) >> np.uint64(64 - high_bits))
        high_bits, low_bits = low_bits, high_bits
    joined: Words = (high << np.uint64(low_bits)) | low
    return joined


def _mixed(words: Words) -> Words:
    """The finalizer of SplitMix64. It is one to one, so sorting by it meets no ties."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
