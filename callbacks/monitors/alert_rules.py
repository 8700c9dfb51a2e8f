"""The rules behind `Alerts`. Each takes a block of rows, and yields what it finds."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..values.keys import KeyFilter
from ..values.scalars.rows import Curve, Rows

HISTORY, WARM_UP = 100, 20
# A curve that hardly moves would otherwise spike at any change.
LEAST_SPREAD = 0.05


class Finding(NamedTuple):
    rule: str
    key: str
    step: int
    text: str


def non_finite(rows: Rows) -> Iterator[Finding]:
    if (is_finite := np.isfinite(rows.values)).all():
        return
    bad = rows.where(~is_finite)
    steps = bad.steps.repeat(np.diff(bad.starts))
    for at in np.sort(np.unique(bad.key_ids, return_index=True)[1]):
        key, step = bad.names[bad.key_ids[at]], int(steps[at])
        yield Finding("non_finite", key, step, f"{key} is {bad.values[at]} at step {step}")


def _curves(rows: Rows, is_watched: Callable[[str], bool]) -> Iterator[tuple[str, Curve]]:
    """Their finite points."""
    for key in filter(is_watched, rows.keys):
        steps, values = rows.curve(key)
        if (is_finite := np.isfinite(values)).any():
            yield key, Curve(steps[is_finite], values[is_finite])


class Spikes:
    """A value far above the mean of the hundred before it, in their standard deviations."""

    def __init__(self, keys: KeyFilter, deviations: float) -> None:
        self._is_watched = functools.cache(keys.passes)
        self._deviations = deviations
        self._history: dict[str, NDArray[np.float64]] = {}

    def find(self, rows: Rows) -> Iterator[Finding]:
        for key, curve in _curves(rows, self._is_watched):
            values = np.concatenate([self._history.get(key, []), curve.values])
            self._history[key] = values[-HISTORY:]
            ends = np.arange(len(values) - len(curve.steps), len(values))
            starts = np.maximum(ends - HISTORY, 0)
            with np.errstate(all="ignore"):
                sums = (np.append(0, part.cumsum()) for part in (values, values**2))
                mean, square = ((total[ends] - total[starts]) / (ends - starts) for total in sums)
                spread = np.maximum(np.sqrt(abs(square - mean**2)), LEAST_SPREAD * abs(mean))
                is_spike = curve.values > mean + self._deviations * spread
            for at in np.flatnonzero(is_spike & (ends - starts >= WARM_UP))[:1]:
                step, value = int(curve.steps[at]), curve.values[at]
                text = f"{key} spiked to {value:.4g} at step {step}, from about {mean[at]:.4g}"
                yield Finding("spike", key, step, text)


class Plateaus:
    """No new best value for some steps."""

    def __init__(
        self, keys: KeyFilter, steps: int, sign: int, min_delta: float, best: dict[str, list[float]]
    ) -> None:
        self._is_watched = functools.cache(keys.passes)
        self._steps, self._sign, self._min_delta = steps, sign, min_delta
        # For each key: its best value, that value's step, and the step of the last alert or best.
        self.best = best

    def find(self, rows: Rows) -> Iterator[Finding]:
        for key, curve in _curves(rows, self._is_watched):
            for step, value in zip(curve.steps.tolist(), curve.values.tolist(), strict=True):
                best = self.best.setdefault(key, [value, step, step])
                if (best[0] - value) * self._sign > self._min_delta:
                    best[:] = value, step, step
                elif step - best[2] >= self._steps:
                    best[2] = step
                    text = f"{key} has not improved on {best[0]:.4g} from step {best[1]} to {step}"
                    yield Finding("plateau", key, step, text)
