"""What a checkpoint keeps of an epoch's `self.log` values, which Lightning starts again."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

_EXTREMES = {"min": np.minimum, "max": np.maximum}


class Part(NamedTuple):
    """Some of an epoch's values of one name, reduced. `value` is None if it cannot be saved."""

    name: str
    value: float | None
    reduce: str
    weight: float

    def then(self, other: "Part") -> "Part":
        if self.value is None or other.value is None:
            return self._replace(value=None)
        weight = self.weight + other.weight
        if self.reduce == "mean":
            total = sum(part.weight * (part.value or 0) for part in (self, other) if part.weight)
            return self._replace(value=total / weight if weight else self.value, weight=weight)
        combine = _EXTREMES.get(self.reduce, np.add)
        return self._replace(value=float(combine(self.value, other.value)))


# By Lightning's key for each, which has the hook and the name.
Parts = dict[str, Part]


def combined(all_parts: Iterable[Mapping[str, Any]]) -> Parts:
    """Those of several ranks or attempts, also as the lists that a checkpoint holds."""
    found: Parts = {}
    for parts in all_parts:
        for key, fields in parts.items():
            part = Part(*fields)
            found[key] = found[key].then(part) if key in found else part
    return found
