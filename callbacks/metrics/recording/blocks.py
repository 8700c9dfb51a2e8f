"""Blocks of snapshots: packed without a wait, then fetched as points in the background."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._utils.problems import Reporter, describe
from ..._utils.tensors import cuda, foreign
from ...values.scalars.points import KEYS, NO_POINTS, POINT, Integers, Points
from .captures import QueuedItem
from .snapshot import TYPED, Part
from .sources import PRIORITY_BITS, WEIGHT_SLOT

# Where one call's values belong: group, step, epoch, time and weight.
Stamp = tuple[int, int, int, float, float]
Entry = tuple[Stamp, list[Part]]
GROUP, STEP, EPOCH, TIME, WEIGHT = range(5)


class Deferred:
    def __init__(self, compute: Callable[[], Sequence[float]]) -> None:
        self._compute = compute

    def wait(self) -> NDArray[np.float64]:
        return np.array(self._compute(), np.float64)


class _Load(NamedTuple):
    """One lane's share of a block."""

    name: str
    entries: list[int]
    slots: list[Integers]
    values: Any


class Block(NamedTuple):
    stamps: list[Stamp]
    loads: list[_Load]
    items: list[QueuedItem]


def pack(entries: Sequence[Entry], *, in_background: bool) -> Block:
    """Joins each lane's snapshots into one tensor, and starts its copy if it is on a GPU."""
    loads: dict[str, _Load] = {}
    items = []
    for index, (stamp, parts) in enumerate(entries):
        for lane, data in parts:
            if lane is TYPED:
                items.append(QueuedItem(*stamp[:4], data))
                continue
            load = loads.get(lane.name)
            if load is None:
                load = loads[lane.name] = _Load(lane.name, [], [], [])
            load.entries.append(index)
            load.slots.append(lane.slots)
            load.values.append(data)
    return Block(
        [stamp for stamp, _ in entries],
        [load._replace(values=joined(load.values, in_background)) for load in loads.values()],
        items,
    )


def joined(snapshots: list[Any], in_background: bool) -> Any:
    """One lane's snapshots as one, with no wait."""
    if type(snapshots[0]) in (tuple, foreign.Copy, Deferred):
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
    flat = itertools.chain.from_iterable(itertools.chain(*(block.stamps for block in blocks)))
    stamps = np.fromiter(flat, np.float64).reshape(-1, 5)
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
        first_entry += len(block.stamps)
    if not arrays:
        return NO_POINTS, stamps
    entry = np.repeat(entries, list(map(len, slots)))
    return _points(stamps, entry, np.concatenate(slots), arrays, reporter), stamps


def _array(load: _Load) -> NDArray[Any]:
    values = load.values
    if isinstance(values, Exception):
        raise values
    if isinstance(values, list) and type(values[0]) is not tuple:
        return np.concatenate([copy.wait() for copy in values])
    if isinstance(values, list):
        dtype = np.int64 if load.name == "int" else np.float64
        return np.fromiter(itertools.chain.from_iterable(values), dtype)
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
