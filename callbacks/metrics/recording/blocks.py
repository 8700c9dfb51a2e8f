"""Blocks of snapshots: packed without a wait, then fetched as points in the background."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._utils.gil import sharing_the_gil
from ..._utils.problems import Reporter, describe
from ..._utils.tensors import cuda, foreign
from ...values.scalars.points import KEYS, NO_POINTS, POINT, Integers, Points
from .captures import QueuedItem
from .snapshot import DEFERRED, NUMBER_FORMATS, TYPED, Part
from .sources import PRIORITY_BITS, WEIGHT_SLOT

# Where one call's values belong: group, step, epoch, time and weight.
Stamp = tuple[int, int, int, float, float]
Entry = tuple[Stamp, list[Part]]
GROUP, STEP, EPOCH, TIME, WEIGHT = range(5)
_STAMP = struct.Struct("5d")
_pack_stamp = _STAMP.pack

BLOCK_ENTRIES, BLOCK_VALUES = 256, 2**16
# Each is up to four objects, and 700 new ones set off a garbage collection.
_BLOCK_SNAPSHOTS = 96


class _Load(NamedTuple):
    """One lane's share of a block."""

    name: str
    entries: Sequence[int]
    slots: list[Integers]
    values: Any


class Block(NamedTuple):
    stamps: bytes
    loads: list[_Load]
    items: list[QueuedItem]


class OpenBlock:
    """Takes one call after another, into flat lists.

    An object for each call would be counted by the garbage collector, and outlive its young
    collections. A few thousand steps of those set off a full one, which stops every thread.

    Attributes:
        values: How many scalars it holds.
        snapshots: How many of its parts are objects that wait for a device.
    """

    def __init__(self) -> None:
        self.stamps: list[bytes] = []
        self.values = self.snapshots = 0
        # Each snapshot's entry, slots and values. They go in at once, so Ctrl-C cannot part them.
        self._lanes: defaultdict[str, list[Any]] = defaultdict(list)
        self._items: list[QueuedItem] = []

    def add(self, stamp: Stamp, parts: list[Part]) -> None:
        index = len(self.stamps)
        self.stamps.append(_pack_stamp(*stamp))
        for lane, data in parts:
            if lane is TYPED:
                self._items.append(QueuedItem(*stamp[:4], data))
                continue
            self._lanes[lane.name] += (index, lane.slots, data)
            self.values += len(lane.slots)
            if type(data) is not bytes:
                self.snapshots += 1

    def is_ready(self) -> bool:
        """Whether it is full, and this thread may pack it now."""
        return (
            len(self.stamps) >= BLOCK_ENTRIES
            or self.snapshots >= _BLOCK_SNAPSHOTS
            or self.values >= BLOCK_VALUES
        ) and not cuda.capturing()

    def packed(self, *, in_background: bool) -> Block:
        """Joins each lane's snapshots into one, and starts its copy if it is on a GPU."""
        loads = [
            _Load(name, flat[::3], flat[1::3], joined(flat[2::3], in_background))
            for name, flat in self._lanes.items()
            if flat
        ]
        return Block(b"".join(self.stamps), loads, self._items)


def pack(entries: Iterable[Entry], *, in_background: bool) -> Block:
    block = OpenBlock()
    for stamp, parts in entries:
        block.add(stamp, parts)
    return block.packed(in_background=in_background)


def joined(snapshots: list[Any], in_background: bool) -> Any:
    """One lane's snapshots as one, with no wait."""
    if type(snapshots[0]) is bytes:
        return b"".join(snapshots)
    if type(snapshots[0]) is foreign.Copy or callable(snapshots[0]):
        return snapshots

    import torch

    try:
        if isinstance(snapshots[0], cuda.Marked):
            return cuda.start_copy(snapshots, in_background=in_background)
        with torch.autocast("cpu", enabled=False):
            return torch.cat(snapshots)
    except Exception as error:  # Reported by the background side, with the keys.
        return error


def fetch(blocks: Sequence[Block], reporter: Reporter) -> tuple[Points, NDArray[np.float64]]:
    """Waits for the blocks. Returns a point per value, in the order logged, and the stamps."""
    stamps = np.frombuffer(bytearray().join(block.stamps for block in blocks)).reshape(-1, 5)
    entries: list[int] = []
    slots: list[Integers] = []
    arrays: list[NDArray[Any]] = []
    first_entry = 0
    for block in blocks:
        for load in block.loads:
            try:
                arrays.append(_array(load))
            except Exception as error:
                _report_unreadable(load, error, reporter)
                continue
            entries += [first_entry + index for index in load.entries]
            slots += load.slots
        first_entry += len(block.stamps) // _STAMP.size
    if not arrays:
        return NO_POINTS, stamps
    entry = np.repeat(entries, list(map(len, slots)))
    return _points(stamps, entry, np.concatenate(slots), arrays, reporter), stamps


def _array(load: _Load) -> NDArray[Any]:
    values = load.values
    if isinstance(values, Exception):
        raise values
    if isinstance(values, bytes):
        return np.frombuffer(values, NUMBER_FORMATS[load.name])
    if load.name == DEFERRED:
        return np.array(
            [value for compute in sharing_the_gil(values) for value in compute()], float
        )
    if isinstance(values, list):
        return np.concatenate([copy.wait() for copy in values])
    tensor = values.wait() if isinstance(values, cuda.PinnedCopy) else values.cpu()
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()  # NumPy has no bfloat16.
    array: NDArray[Any] = tensor.numpy()
    return array.astype(np.float64) if array.dtype == np.uint64 and array.max() >= 2**63 else array


def _points(
    stamps: NDArray[np.float64],
    entry: Integers,
    slot: Integers,
    arrays: list[NDArray[Any]],
    reporter: Reporter,
) -> Points:
    value = np.concatenate(arrays, dtype=np.float64)
    weights = stamps[:, WEIGHT]
    is_weight = slot == WEIGHT_SLOT
    weights[entry[is_weight]] = value[is_weight]
    if (unusable := ~(np.isfinite(weights) & (weights >= 0))).any():
        reporter.report(
            "weight",
            f"A weight or batch_size was {weights[unusable][0]}, and 1 was used in its place. "
            "Pass a finite number that is not negative.",
        )
        weights[unusable] = 1.0

    order: Any = slice(None)
    label = entry.astype(np.int64) << 32 | np.maximum(slot, 0)
    if is_weight.any() or not (label[1:] >= label[:-1]).all():
        order = label.argsort(kind="stable")
        order = order[~is_weight[order]]

    templates = np.zeros(len(stamps), POINT)
    for column, field in enumerate(("group", "step", "epoch", "time", "weight")):
        templates[field] = stamps[:, column]
    templates["steps"] = 1
    points: Points = templates.take(entry[order])
    points["key"] = slot[order] >> PRIORITY_BITS
    points["priority"] = slot[order] & ((1 << PRIORITY_BITS) - 1)
    points["value"] = points["low"] = points["high"] = value[order]

    holds_integers = [array.dtype.kind != "f" for array in arrays]
    if any(holds_integers):
        exact = [a if a.dtype.kind != "f" else np.zeros(len(a), np.int64) for a in arrays]
        points["integer"] = np.concatenate(exact, dtype=np.int64, casting="unsafe")[order]
        points["is_integer"] = np.repeat(holds_integers, list(map(len, arrays)))[order]
    return points


def _report_unreadable(load: _Load, error: Exception, reporter: Reporter) -> None:
    slots = np.unique(np.concatenate(load.slots))
    keys = sorted({KEYS.names[slot >> PRIORITY_BITS] for slot in slots if slot != WEIGHT_SLOT})
    reporter.report(
        ("unreadable", load.name),
        f"Values of {', '.join(map(repr, keys))} could not be read from {load.name} "
        f"({describe(error)}), and are missing. Log plain tensors, outside torch.func transforms.",
        error,
    )
