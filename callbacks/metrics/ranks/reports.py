"""What a rank sends to rank 0 about once a second, as bytes."""

import json
import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...values.scalars.points import KEYS, POINT, REDUCTION, Integers, Points
from ...values.scalars.reduction import MEAN
from ..recording.sources import PRIORITY_BITS

# `value` holds an integer's own bits. Keys are the sender's ids.
WIRE = np.dtype(
    [
        ("group", "<i8"),
        ("value", "<f8"),
        ("weight", "<f8"),
        ("key", "<i4"),
        ("priority", "i1"),
        ("is_integer", "?"),
    ],
    align=True,
)
_PRIORITIES = 1 << PRIORITY_BITS
_FEW_CELLS = 2**16
_HEADER = struct.Struct("<iq??I")


class RankReport(NamedTuple):
    """`extras` is mostly empty. It may hold what `Sender` adds now and then."""

    rank: int
    through: int  # The last step whose values are all in.
    evaluating: bool
    closed: bool
    extras: dict[str, Any]
    points: bytes | memoryview


class Encoder:
    """Names each key once."""

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self._keys_sent = 0

    def encode(
        self, points: Points, through: int, evaluating: bool, closed: bool, **extras: Any
    ) -> bytes:
        known, self._keys_sent = self._keys_sent, len(KEYS.names)
        extras["keys"] = [
            (KEYS.names[k], KEYS.reductions[k]) for k in range(known, self._keys_sent)
        ]
        filled = {name: extra for name, extra in extras.items() if extra}
        text = json.dumps(filled).encode() if filled else b""
        wire = np.zeros(len(points), WIRE)
        for field in ("group", "weight", "key", "priority", "is_integer"):
            wire[field] = points[field]
        exact = points["integer"].copy().view(np.float64)
        wire["value"] = np.where(points["is_integer"], exact, points["value"])
        header = _HEADER.pack(self._rank, through, evaluating, closed, len(text))
        return header + text + wire.tobytes()


def decode(message: bytes) -> RankReport:
    rank, through, evaluating, closed, length = _HEADER.unpack_from(message)
    end = _HEADER.size + length
    extras = json.loads(message[_HEADER.size : end]) if length else {}
    return RankReport(rank, through, evaluating, closed, extras, memoryview(message)[end:])


# The wire's records, with our key, the shared group and the step for each.
Columns = tuple[NDArray[np.void], Integers, Integers, Integers]


def folded(wire: NDArray[np.void], keys: Integers, groups: Integers, steps: Integers) -> Columns:
    """Takes the means of training steps with no sort, since a thousand ranks send little else."""
    weights = wire["weight"].copy()
    is_plain = (groups == steps) & (REDUCTION[keys] == MEAN) & ~wire["is_integer"] & (weights > 0)
    if not is_plain.any():
        return wire, keys, groups, steps
    first, width = int(steps.min()), (int(keys.max()) + 1) * _PRIORITIES
    if (count := (int(steps.max()) - first + 1) * width) > max(4 * len(wire), _FEW_CELLS):
        return wire, keys, groups, steps
    cells = (steps - first) * width + keys * _PRIORITIES + wire["priority"]
    rest = np.flatnonzero(~is_plain)
    cells[rest] = count
    with np.errstate(all="ignore"):
        totals = np.bincount(cells, weights, count + 1)[:count]
        sums = np.bincount(cells, weights * wire["value"], count + 1)
        filled = np.flatnonzero(totals)
        means = np.zeros(len(filled), WIRE)
        means["value"], means["weight"] = sums[filled] / totals[filled], totals[filled]
    at, place = np.divmod(filled, width)
    their_keys, means["priority"] = np.divmod(place, _PRIORITIES)
    pairs = ((means, wire), (their_keys, keys), (at + first, groups), (at + first, steps))
    return tuple(np.concatenate([new, old[rest]]) for new, old in pairs)  # type: ignore[return-value]


def as_points(wire: NDArray[np.void], keys: Integers, groups: Integers, steps: Integers) -> Points:
    points = np.zeros(len(wire), POINT)
    points["key"], points["group"], points["step"], points["steps"] = keys, groups, steps, 1
    for field in ("value", "weight", "priority", "is_integer"):
        points[field] = wire[field]
    exact = np.flatnonzero(wire["is_integer"])
    points["integer"][exact] = points["value"][exact] = wire["value"][exact].view(np.int64)
    points["low"] = points["high"] = points["value"]
    return points
