"""The rules behind `Alerts`. Each takes points in step order, and yields what it finds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.keys import KeyFilter
from ..pipeline.aggregation.observer import IS_PRIVATE
from ..values.scalars.points import KEYS, PerKey, Points, select

_HISTORY, _WARM_UP = 100, 20
# A curve that hardly moves would otherwise spike at any change.
_LEAST_SPREAD = 0.05


class Finding(NamedTuple):
    rule: str
    key: str
    step: int
    text: str


def non_finite(points: Points) -> Iterator[Finding]:
    if (is_finite := np.isfinite(points["value"])).all():
        return
    bad = select(points, ~is_finite & ~IS_PRIVATE[points["key"]])
    _, firsts = np.unique(bad["key"], return_index=True)
    for point in bad.take(np.sort(firsts)):
        key, step = KEYS.names[point["key"]], int(point["step"])
        yield Finding("non_finite", key, step, f"{key} is {point['value']} at step {step}")


def _curves(points: Points, is_watched: PerKey) -> Iterator[tuple[str, Points]]:
    chosen = select(points, is_watched[points["key"]] & np.isfinite(points["value"]))
    for key in np.unique(chosen["key"]):
        yield KEYS.names[key], select(chosen, chosen["key"] == key)


def _matching(keys: KeyFilter) -> PerKey:
    return PerKey(lambda key: keys.passes(KEYS.names[key]), bool)


class Spikes:
    """A value far above the mean of the hundred before it, in their standard deviations."""

    def __init__(self, keys: KeyFilter, deviations: float) -> None:
        self._is_watched = _matching(keys)
        self._deviations = deviations
        self._history: dict[str, NDArray[np.float64]] = {}

    def find(self, points: Points) -> Iterator[Finding]:
        for key, curve in _curves(points, self._is_watched):
            values = np.concatenate([self._history.get(key, []), curve["value"]])
            self._history[key] = values[-_HISTORY:]
            ends = np.arange(len(values) - len(curve), len(values))
            starts = np.maximum(ends - _HISTORY, 0)
            with np.errstate(all="ignore"):
                sums = (np.append(0, part.cumsum()) for part in (values, values**2))
                mean, square = ((total[ends] - total[starts]) / (ends - starts) for total in sums)
                spread = np.maximum(np.sqrt(abs(square - mean**2)), _LEAST_SPREAD * abs(mean))
                is_spike = curve["value"] > mean + self._deviations * spread
            for at in np.flatnonzero(is_spike & (ends - starts >= _WARM_UP))[:1]:
                step, value = int(curve["step"][at]), curve["value"][at]
                text = f"{key} spiked to {value:.4g} at step {step}, from about {mean[at]:.4g}"
                yield Finding("spike", key, step, text)


class Plateaus:
    """No new best value for some steps."""

    def __init__(self, keys: KeyFilter, steps: int, sign: int, min_delta: float) -> None:
        self._is_watched = _matching(keys)
        self._steps, self._sign, self._min_delta = steps, sign, min_delta
        # For each key: its best value, that value's step, and the step of the last alert or best.
        self.best: dict[str, list[float]] = {}

    def find(self, points: Points) -> Iterator[Finding]:
        for key, curve in _curves(points, self._is_watched):
            for step, value in zip(curve["step"].tolist(), curve["value"].tolist(), strict=True):
                best = self.best.setdefault(key, [value, step, step])
                if (best[0] - value) * self._sign > self._min_delta:
                    best[:] = value, step, step
                elif step - best[2] >= self._steps:
                    best[2] = step
                    text = f"{key} has not improved on {best[0]:.4g} from step {best[1]} to {step}"
                    yield Finding("plateau", key, step, text)
