"""What a rank sends to rank 0 about once a second, as bytes."""

import json
import struct
from typing import Any, NamedTuple

import numpy as np

from ..points import KEYS, Points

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
_HEADER = struct.Struct("<iq??I")


class Report(NamedTuple):
    """`extras` is mostly empty. It may hold `keys`, `marks`, `notices`, `typed` and `error`."""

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


def decode(message: bytes) -> Report:
    rank, through, evaluating, closed, length = _HEADER.unpack_from(message)
    end = _HEADER.size + length
    extras = json.loads(message[_HEADER.size : end]) if length else {}
    return Report(rank, through, evaluating, closed, extras, memoryview(message)[end:])
