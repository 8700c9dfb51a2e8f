"""Events as the bytes of an event file."""

import functools
import struct
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray
from tensorboard.compat.proto.event_pb2 import Event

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
    alike = _alike(rows)
    records = [b""] * len(rows)
    for (keys, step_size), members in alike.items():
        tags, at = tuple(KEYS.names[k] for k in np.frombuffer(keys, np.int32)), np.asarray(members)
        own = values[rows.starts[at, None] + np.arange(len(tags))]
        filled = filled_records(template_of(tags, step_size), rows.times[at], rows.steps[at], own)
        if len(alike) == 1:
            return filled.tobytes()
        for row, data in zip(members, filled, strict=True):
            records[row] = data.tobytes()
    return b"".join(records)


def step_sizes(steps: NDArray[np.int64]) -> NDArray[np.intp]:
    return np.searchsorted(_VARINT_LIMITS, steps, side="right") + 1


def _alike(rows: Rows) -> dict[tuple[bytes, int], Any]:
    """The rows for each list of keys and size of the step."""
    keys, starts = rows.key_ids.astype(np.int32).tobytes(), rows.starts * 4
    sizes = step_sizes(rows.steps)
    first = keys[: starts[1]]
    is_even = (np.diff(starts) == starts[1]).all() and (sizes == sizes[0]).all()
    if is_even and keys == first * len(rows):
        return {(first, int(sizes[0])): np.arange(len(rows))}
    alike: dict[tuple[bytes, int], list[int]] = {}
    bounds = starts.tolist()
    for row, step_size in enumerate(sizes.tolist()):
        alike.setdefault((keys[bounds[row] : bounds[row + 1]], step_size), []).append(row)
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
