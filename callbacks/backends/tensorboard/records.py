"""Events as the bytes of an event file."""

import functools
import itertools
import struct
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray
from tensorboard.compat.proto.event_pb2 import Event

from ..._utils.gil import sharing_the_gil
from ...values.scalars.points import KEYS
from ...values.scalars.rows import Rows

HEADER_SIZE, FOOTER_SIZE = 12, 4
# A step takes one more byte from each of these on.
_VARINT_LIMITS = 128 ** np.arange(1, 9)


def record(event: Event) -> bytes:
    """A record is the length, its checksum, the Event and its checksum."""
    data: bytes = event.SerializeToString()
    length = struct.pack("<Q", len(data))
    return length + checksum(length) + data + checksum(data)


def scalar_records(rows: Rows) -> bytes:
    """One Event for each row. Rows with the same keys are filled in together, as one array."""
    with np.errstate(over="ignore"):  # `simple_value` is a float32.
        values = rows.values.astype("<f4")
    parts: dict[int, NDArray[np.uint8]] = {}  # Each run of alike rows, by its first.
    for (keys, step_size), runs in sharing_the_gil(_alike(rows).items()):
        at = np.concatenate([np.arange(run.start, run.stop) for run in runs])
        own = values[rows.starts[at, None] + np.arange(len(keys) // 4)]
        filled = filled_records(
            _template_of_ids(keys, step_size), rows.times[at], rows.steps[at], own
        )
        for run in runs:
            parts[run.start], filled = filled[: len(run)], filled[len(run) :]
    return b"".join(parts[first].data for first in sorted(parts))


def step_sizes(steps: NDArray[np.int64]) -> NDArray[np.intp]:
    return np.searchsorted(_VARINT_LIMITS, steps, side="right") + 1


def _alike(rows: Rows) -> dict[tuple[bytes, int], list[range]]:
    """The runs of rows for each list of keys and size of the step."""
    keys, counts = np.ascontiguousarray(rows.key_ids, np.int32), np.diff(rows.starts)
    sizes = step_sizes(rows.steps)
    a_row_before = keys.take(np.arange(len(keys)) - counts.repeat(counts), mode="clip")
    is_new = np.logical_or.reduceat(keys != a_row_before, rows.starts[:-1])
    is_new[1:] |= (counts[1:] != counts[:-1]) | (sizes[1:] != sizes[:-1])
    is_new[0] = True
    alike: dict[tuple[bytes, int], list[range]] = {}
    firsts = np.flatnonzero(is_new).tolist()
    for first, end in sharing_the_gil(itertools.pairwise([*firsts, len(rows)])):
        own = keys[rows.starts[first] : rows.starts[first + 1]].tobytes()
        alike.setdefault((own, int(sizes[first])), []).append(range(first, end))
    return alike


class _Template(NamedTuple):
    """A serialised Event, and where in it the numbers are."""

    record: NDArray[np.uint8]
    time_at: slice
    step_at: slice
    values_at: NDArray[np.intp]


@functools.lru_cache(maxsize=1024)
def template_of(tags: tuple[str, ...], step_size: int) -> _Template:
    """Lets TensorBoard's own proto lay the Event out, twice, with numbers unlike in every byte."""

    def sample(byte: int) -> NDArray[np.uint8]:
        wall_time, value = struct.unpack("<df", bytes([byte] * 12))
        event = Event(wall_time=wall_time, step=sum(byte << 7 * i for i in range(step_size)))
        for tag in tags:
            event.summary.value.add(tag=tag, simple_value=value)
        return np.frombuffer(record(event), np.uint8)

    one, other = sample(0x31), sample(0x32)
    numbers = np.flatnonzero(one[:-FOOTER_SIZE] != other[:-FOOTER_SIZE])
    time_at, step_at = slice(numbers[0], numbers[0] + 8), slice(numbers[8], numbers[8] + step_size)
    return _Template(one, time_at, step_at, numbers[8 + step_size :])


@functools.lru_cache(maxsize=1024)
def _template_of_ids(key_ids: bytes, step_size: int) -> _Template:
    ids = np.frombuffer(key_ids, np.int32).tolist()
    return template_of(tuple(map(KEYS.names.__getitem__, ids)), step_size)


def filled_records(
    template: _Template, times: NDArray[Any], steps: NDArray[np.int64], values: NDArray[np.float32]
) -> NDArray[np.uint8]:
    count, size = len(steps), len(template.record)
    records = np.tile(template.record, (count, 1))
    records[:, template.time_at] = _bytes_of(times.astype("<f8"), count)

    shifts = 7 * np.arange(template.step_at.stop - template.step_at.start)
    varints = steps[:, None] >> shifts & 0x7F
    varints[:, :-1] |= 0x80
    records[:, template.step_at] = varints

    records[:, template.values_at] = _bytes_of(values, count)

    data, length = records.tobytes(), size - HEADER_SIZE - FOOTER_SIZE
    crc = google_crc32c.value
    crcs = np.array([crc(data[at : at + length]) for at in range(HEADER_SIZE, len(data), size)])
    records[:, -FOOTER_SIZE:] = _bytes_of(masked(crcs.astype(np.int64)).astype("<u4"), count)
    return records


def _bytes_of(numbers: NDArray[Any], count: int) -> NDArray[np.uint8]:
    return numbers.reshape(count, -1).view(np.uint8)


def checksum(data: bytes) -> bytes:
    return struct.pack("<I", masked(google_crc32c.value(data)))


def masked(crc: Any) -> Any:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
