"""Decodes the Events that hold only float32 scalars, all at once.

Protobuf would take several microseconds for each. Here a NumPy array of places moves through the
same fields of every Event, and an Event that has anything else is left to protobuf.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .framing import EventRecords, numbers_at

Places = NDArray[np.int64]
# The first byte of each field, in Event, Summary and Summary.Value.
_WALL_TIME, _STEP, _SUMMARY, _VALUE, _TAG, _SIMPLE_VALUE = 0x09, 0x10, 0x2A, 0x0A, 0x0A, 0x15
_METADATA = 0x4A
# A tensor of one float32, up to its value: as torch, TensorBoard and TensorFlow write it.
_TENSORS = [
    bytes.fromhex(text) for text in ("420808012a04", "420a080112002a04", "420a080112002204")
]
_PLUGIN = b"scalars"


class Scalars(NamedTuple):
    """`records` has the number of each one's record."""

    records: Places
    steps: Places
    times: NDArray[Any]
    tag_ids: NDArray[Any]
    values: NDArray[Any]


def simple_values(records: EventRecords) -> tuple[Scalars, list[str], Places]:
    """The scalars in the file's order, their tags, and the numbers of the other records."""
    data, at, ends, _ = records
    octets = np.frombuffer(data, np.uint8)

    def has(field: int, places: Places) -> NDArray[np.bool_]:
        return np.asarray(octets.take(places, mode="clip") == field)

    is_simple, times = has(_WALL_TIME, at), numbers_at(data, at + 1, "<f8")
    has_step = has(_STEP, at + 9)  # Step 0 is left out.
    steps, after_step = _varints(octets, at + 10)
    steps, at = steps * has_step, np.where(has_step, after_step, at + 9)
    is_simple &= has(_SUMMARY, at)
    size, at = _varints(octets, at + 1)
    is_simple &= (at + size == ends) & (size > 0)

    left = np.flatnonzero(is_simple)
    at, found = at[left], [np.zeros((4, 0), np.int64)]
    while len(left):  # Once for each value of an Event.
        size, tag_field = _varints(octets, at + 1)
        tag_size, tag_start = _varints(octets, tag_field + 1)
        tag_end, value_end = tag_start + tag_size, tag_field + size
        fits, number_at = has(_SIMPLE_VALUE, tag_end) & (tag_end + 5 == value_end), tag_end + 1
        if len(rest := np.flatnonzero(~fits)):
            fits[rest], number_at[rest] = _in_tensors(data, tag_end[rest], value_end[rest])
        fits &= has(_VALUE, at) & has(_TAG, tag_field) & (tag_size >= 0) & (value_end <= ends[left])
        is_simple[left[~fits]] = False
        found.append(np.stack([left, tag_start, tag_end, number_at]))
        goes_on = fits & (value_end < ends[left])
        left, at = left[goes_on], value_end[goes_on]

    places = np.concatenate(found, axis=1)
    places = places[:, is_simple[places[0]]]
    owners, tag_starts, tag_ends, number_starts = places[:, places[1].argsort(kind="stable")]
    tags = _texts(data, tag_starts, tag_ends).dictionary_encode()
    values = numbers_at(data, number_starts, "<f4")
    scalars = Scalars(owners, steps[owners], times[owners], tags.indices.to_numpy(), values)
    names = [tag.decode(errors="backslashreplace") for tag in tags.dictionary.to_pylist()]
    return scalars, names, np.flatnonzero(~is_simple)


def _in_tensors(data: bytes, at: Places, ends: Places) -> tuple[NDArray[np.bool_], Places]:
    """Which of these Values are a tensor of the scalars plugin, and where each one's number is."""
    octets, number_at = np.frombuffer(data, np.uint8), at.copy()

    def holds(content: bytes, places: Places) -> NDArray[np.bool_]:
        found = numbers_at(data, places, "<u8").astype(np.uint64)
        mask = np.uint64(2 ** (8 * len(content)) - 1)
        return np.asarray(found & mask == np.uint64(int.from_bytes(content, "little")))

    for start in _TENSORS:
        number_at += len(start) * holds(start, at)
    size, metadata = _varints(octets, number_at + 5)
    fits = (number_at > at) & holds(bytes([_METADATA]), number_at + 4) & (metadata + size == ends)
    # The metadata begins with the plugin's data, and that with its name.
    fits &= holds(b"\x0a", metadata) & (size >= 4 + len(_PLUGIN))
    return fits & holds(bytes([len(_PLUGIN)]) + _PLUGIN, metadata + 3), number_at


def _varints(octets: NDArray[np.uint8], at: Places) -> tuple[Places, Places]:
    """The numbers that begin at these places, and the places after them."""
    octet = octets.take(at, mode="clip")
    numbers, after = (octet & 0x7F).astype(np.int64), at + 1
    longer = np.flatnonzero(octet > 0x7F)
    for shift in range(7, 64, 7):
        if not len(longer):
            break
        octet = octets.take(after[longer], mode="clip")
        numbers[longer] |= (octet & 0x7F).astype(np.int64) << shift
        after[longer] += 1
        longer = longer[octet > 0x7F]
    return numbers, after


def _texts(data: bytes, starts: Places, ends: Places) -> Any:
    """Arrow's texts lie end to end, so what is between ours counts as texts too, and is dropped."""
    offsets = np.append(np.column_stack([starts, ends]), len(data))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    with_gaps = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
    return with_gaps.take(np.arange(0, len(with_gaps), 2))
