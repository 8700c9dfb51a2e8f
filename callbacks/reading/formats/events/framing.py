"""Finds the sound records of an event file, many at a time."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from ...._utils.problems import warn
from ....backends.tensorboard.records import FOOTER_SIZE, HEADER_SIZE, checksum, masked

BYTES_AT_ONCE = 2**22
_ONES = 0xFFFFFFFF
_RESTORE = "Restore the file from a copy, if you have one."


class EventRecords(NamedTuple):
    """Where each Event begins and ends in `data`, and where the file goes on after them."""

    data: bytes
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    next_offset: int


def records_of(path: Path, offset: int, at_once: int | None = None) -> Iterator[EventRecords]:
    """A record that is cut off at the file's end is left for a later read."""
    sizes: dict[bytes, int] = {}  # Few headers differ, so each is checked once.
    with path.open("rb") as file:
        file.seek(offset)
        data, lacking, has_warned = b"", 0, False
        while more := file.read(max(lacking, at_once or BYTES_AT_ONCE)):
            sound = _sound_start(data := data + more)
            bounds, sums, lacking = _scan(data, int(sound[-1]), sizes)
            edges = np.append(sound[:-1], bounds)
            starts, ends = edges[:-1] + HEADER_SIZE, edges[1:] - FOOTER_SIZE
            is_sound, rest = np.ones(len(starts), bool), slice(len(sound) - 1, None)
            is_sound[rest] = masked(np.array(sums, np.int64)) == numbers_at(data, ends[rest], "<u4")
            if not (is_sound.all() or has_warned):
                has_warned = True
                place = offset + int(starts[~is_sound][0])
                warn(
                    f"{path} has damaged events near byte {place:,}. The rest was read. {_RESTORE}"
                )
            offset += bounds[-1]
            yield EventRecords(data, starts[is_sound], ends[is_sound], offset)
            if lacking < 0:
                warn(f"{path} is damaged at byte {offset:,}, and was read up to there. {_RESTORE}")
                return
            data = data[bounds[-1] :]


def numbers_at(data: bytes, places: NDArray[np.int64], dtype: str) -> NDArray[np.generic]:
    """A place past the end gives the last number."""
    numbers = _at_every_byte(data, dtype)
    return np.asarray(numbers[places.clip(0, len(numbers) - 1)])


def _at_every_byte(data: bytes | bytearray, dtype: str) -> NDArray[Any]:
    count = max(len(data) - np.dtype(dtype).itemsize + 1, 0)
    return np.ndarray(count, dtype, data, strides=(1,))


def _sound_start(data: bytes) -> NDArray[np.int64]:
    """The bounds of the sound records that it begins with, found with no loop over them.

    A length under 65,536 ends in six zeros, and its checksum follows. A longer record ends these.
    """
    words, is_zero = _at_every_byte(data, "<u4"), np.frombuffer(data, np.uint8) == 0
    places = np.flatnonzero(is_zero[2:-10] & is_zero[7:-5] & is_zero[6:-6])
    places = places[(words[places + 2] == 0) & (words[places + 8] != 0)]
    sizes = words[places].astype(np.int64)
    sums = np.zeros(2**16, np.uint32)
    for size in np.flatnonzero(np.bincount(sizes)).tolist():
        sums[size] = masked(google_crc32c.value(struct.pack("<Q", size)))
    is_header = words[places + 8] == sums[sizes]
    places, sizes = places[is_header], sizes[is_header]
    edges = np.append(0, places + sizes + HEADER_SIZE + FOOTER_SIZE)
    fits = (places == edges[:-1]) & (edges[1:] <= len(data)) & (sizes >= 4)
    edges = edges[: 1 + (len(fits) if fits.all() else int(fits.argmin()))]
    return edges if len(edges) == 1 or _are_sound(data, edges) else edges[:1]


def _are_sound(data: bytes, edges: NDArray[np.int64]) -> bool:
    """Checks all of their checksums with one call.

    A CRC's register stays at zero over zeros, and returns to zero over its own value. So it ends at
    zero once the headers are blank, each Event's start is inverted, as a new CRC would do, and each
    footer is the register that its checksum stands for.
    """
    copy = bytearray(memoryview(data)[: edges[-1]])
    words, starts, footers = _at_every_byte(copy, "<u4"), edges[:-1], edges[1:] - FOOTER_SIZE
    words[starts] = words[starts + 8] = 0
    words[starts + HEADER_SIZE] ^= np.uint32(_ONES)
    rotated = words[footers] - np.uint32(masked(0))
    words[footers] = ~(rotated << np.uint32(15) | rotated >> np.uint32(17))
    return bool(google_crc32c.extend(_ONES, bytes(copy)) == _ONES)


def _scan(data: bytes, at: int, sizes: dict[bytes, int]) -> tuple[list[int], list[int], int]:
    """The records' bounds and checksums, and the bytes that the next lacks, or -1 if it is bad."""
    bounds = [at]
    sums: list[int] = []
    total, crc = len(data), google_crc32c.value
    while at + HEADER_SIZE <= total:
        header = data[at : at + HEADER_SIZE]
        if (size := sizes.get(header)) is None:
            if checksum(header[:8]) != header[8:]:
                return bounds, sums, -1
            size = sizes[header] = struct.unpack("<Q", header[:8])[0] + HEADER_SIZE + FOOTER_SIZE
        if (end := at + size) > total:
            return bounds, sums, min(end - total, 2**31)
        sums.append(crc(data[at + HEADER_SIZE : end - FOOTER_SIZE]))
        bounds.append(at := end)
    return bounds, sums, 0
