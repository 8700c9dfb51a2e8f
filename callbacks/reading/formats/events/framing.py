"""Finds the sound records of an event file, many at a time."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from ...._utils.problems import warn
from ....backends.tensorboard.records import FOOTER_SIZE, HEADER_SIZE, checksum, masked

BYTES_AT_ONCE = 2**22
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
            bounds, sums, lacking = _scan(data := data + more, sizes)
            edges = np.array(bounds)
            starts, ends = edges[:-1] + HEADER_SIZE, edges[1:] - FOOTER_SIZE
            is_sound = masked(np.array(sums, np.int64)) == numbers_at(data, ends, "<u4")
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
    count = max(len(data) - np.dtype(dtype).itemsize + 1, 0)
    at_every_byte: NDArray[np.generic] = np.ndarray(count, dtype, data, strides=(1,))
    return np.asarray(at_every_byte[places.clip(0, count - 1)])


def _scan(data: bytes, sizes: dict[bytes, int]) -> tuple[list[int], list[int], int]:
    """The records' bounds and checksums, and the bytes that the next lacks, or -1 if it is bad."""
    bounds = [0]
    sums: list[int] = []
    at, total, crc = 0, len(data), google_crc32c.value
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
