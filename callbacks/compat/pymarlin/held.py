"""What `global_stats` holds between two writes."""

import sys
from typing import Any

import numpy as np

from ..._utils.problems import Reporter
from ..._utils.tensors import cuda, foreign
from ...metrics.recording.blocks import fetch, joined, pack
from ...metrics.recording.snapshot import TYPED, Part
from ...values.scalars.points import NO_POINTS
from ...values.scalars.reduction import merge_groups
from ...values.scalars.rows import Rows

_LOOSE_PARTS = 1024


class Held:
    """Snapshots. Of a key's typed values, the newest is kept.

    Attributes:
        groups: The keys that `update_multi` was given.
        histograms: Each key's tensors, which are to be joined.
        calls: For users' own writers, by method and key: the arguments, and those after the step.
    """

    def __init__(self) -> None:
        self._scalars: list[Part] = []
        self._typed: dict[str, Part] = {}
        self._most = _LOOSE_PARTS
        self.groups: dict[str, None] = {}
        self.histograms: dict[str, list[Any]] = {}
        self.calls: dict[tuple[str, str], tuple[tuple[Any, ...], dict[str, Any]]] = {}

    def add(self, parts: list[Part]) -> None:
        for part in parts:
            if part[0] is TYPED:
                self._typed[part[1].key] = part
            else:
                self._scalars.append(part)
        if len(self._scalars) > self._most:
            self._scalars = _compacted(self._scalars)
            self._most = len(self._scalars) + _LOOSE_PARTS

    def parts(self) -> list[Part]:
        return [*self._scalars, *self._typed.values()]

    def read(self) -> tuple[dict[str, float], dict[str, dict[str, float]]]:
        """The single scalars and the groups, as they would be written. It waits for the device."""
        if not self._scalars:
            return {}, {}
        block = pack([((1, 0, 0, 0.0, 1.0), self._scalars)], in_background=False)
        rows = Rows(merge_groups(fetch([block], Reporter())[0]), NO_POINTS)
        single = {key: value for row in rows for key, value in row.values.items()}
        groups = {}
        for group in sorted(self.groups, key=len, reverse=True):  # "a/b" before "a".
            if keys := [key for key in single if key.startswith(f"{group}/")]:
                groups[group] = {key[len(group) + 1 :]: single.pop(key) for key in keys}
        return single, groups


def _compacted(parts: list[Part]) -> list[Part]:
    """Joins small snapshots that are held for long: each has hundreds of bytes of overhead."""
    lanes: dict[str, list[Part]] = {}
    kept = []
    for lane, data in parts:
        is_small = len(lane.slots) < 64 and not isinstance(data, foreign.Copy)
        if is_small and not (isinstance(data, cuda.Marked) and not cuda.is_current(data)):
            lanes.setdefault(lane.name, []).append((lane, data))
        else:
            kept.append((lane, data))
    for alike in lanes.values():
        values: Any = [data for _, data in alike]
        if isinstance(values[0], cuda.Marked):
            values = cuda.mark(sys.modules["torch"].cat([marked.tensor for marked in values]))
        else:
            values = joined(values, in_background=False)
        slots = np.concatenate([lane.slots for lane, _ in alike])
        kept.append((alike[0][0]._replace(slots=slots), values))
    return kept
