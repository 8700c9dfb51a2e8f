"""TensorBoard's rule for a restart: a point removes its key's points from its step on."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import columns
from .key_meanings import is_bookkeeping, is_training_loss

_NO_STEP = np.iinfo(np.int64).max


class Restarts:
    """Applies the rule one batch at a time.

    A batch that removes points of an earlier one makes the pass stale. That is remembered, so the
    next pass leaves those points out from the start.
    """

    def __init__(self) -> None:
        # For each key: among its first so many points, those from this step on are removed.
        self._cuts: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        self.begin_again()

    def begin_again(self) -> None:
        self.is_stale, self.replaced = False, 0
        self._counts: Counter[str] = Counter()
        self._last_steps: dict[str, int] = {}
        self.steps: set[int] = set()  # Those to which the training loss went back.
        self._last_written: dict[str, int] = {}

    def shown(self, batch: Any) -> Any:
        all_steps, is_shown = batch["step"].to_numpy(), np.ones(len(batch), bool)
        for key, rows in columns.rows_by_key(batch):
            steps, before = all_steps[rows], self._counts[key]
            self._counts[key] += len(rows)
            if is_training_loss(key):
                goes_back = np.diff(steps, prepend=self._last_written.get(key, steps[0])) < 0
                self.steps.update(steps[goes_back].tolist())
                self._last_written[key] = int(steps[-1])
            is_kept = survivors(steps)
            for count, step in self._cuts.get(key, ()):
                among = slice(max(count - before, 0))
                is_kept[among] &= steps[among] < step
            if len(kept := steps[is_kept]):
                if kept[0] <= self._last_steps.get(key, -_NO_STEP):
                    self._cuts[key].append((before, int(kept[0])))
                    self.is_stale = True
                self._last_steps[key] = int(kept[-1])
            is_shown[rows] = is_kept
            self.replaced += 0 if is_bookkeeping(key) else len(rows) - len(kept)
        return batch if is_shown.all() else batch.filter(is_shown)


def survivors(steps: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Those that are below all later ones."""
    lowest_later = np.minimum.accumulate(np.append(steps, _NO_STEP)[:0:-1])[::-1]
    return steps < lowest_later
