"""NaNs that stand for no value at all, where only the device knows that there is none."""

import struct

import numpy as np

from ..._utils.problems import Reporter
from .points import KEYS, Points, select

# Payloads that no arithmetic gives, in bits that a float32 keeps too.
_NOT_MEASURED_BITS, _LOST_BITS = 0x7FF9_5A5A << 32, 0x7FF9_5A5B << 32
NOT_MEASURED, LOST = struct.unpack("<2d", struct.pack("<2q", _NOT_MEASURED_BITS, _LOST_BITS))


def without_absent(points: Points, reporter: Reporter) -> Points:
    bits = points["value"].view(np.int64)
    if not (is_absent := bits | 1 << 32 == _LOST_BITS).any():
        return points
    for point in select(points, bits == _LOST_BITS)[:1]:
        reporter.report(
            "lost in a sum",
            f"{KEYS.names[point['key']]!r} has no point at step {point['step']}, and may miss "
            "more in this epoch. Keras keeps only a running result of it, from which one batch's "
            "value cannot be recovered, as when its sum has grown too large. Training is not "
            "affected. Log the value yourself to have it at every step.",
        )
    return select(points, ~is_absent)
