"""Keras counts each fit's epochs and batches anew, also where several fits write to one folder."""

import bisect
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ... import columns
from ...reader import Entry
from .folders import KERAS_FOLDERS

_BY_EPOCH = _OF_TRAINING, _ = tuple(f"{name}/epoch_" for name in KERAS_FOLDERS)
_BY_BATCH = "train/batch_"


class KerasFits:
    """Counts both on. Any other value belongs to the fit that had begun by its time."""

    def __init__(self) -> None:
        self._starts, self._offsets = [-math.inf], [0]
        self._end = 0
        self._keys: set[str] = set()  # Those that the latest fit has logged.
        self._batches_before: dict[Path, int] = {}  # Each fit has its own file.
        self._last_batch = -1

    @property
    def count(self) -> int:
        return len(self._starts)

    def counted_on(self, found: list[Any], file: Path) -> Iterator[Any]:
        """`found` has entries and batches from `train`, or else from `validation`."""
        for batch in (one for one in found if not isinstance(one, Entry)):
            of_training = columns.with_keys(batch, lambda key: key.startswith(_OF_TRAINING))
            for row in of_training.select(["step", "time", "key"]).to_pylist():
                self._note(**row)
        for one in found:
            if isinstance(one, Entry):
                offset = self._offsets[bisect.bisect_right(self._starts, one.time) - 1]
                yield one._replace(step=one.step + offset)
            else:
                yield self._shifted(one, file)

    def _note(self, step: int, time: float, key: str) -> None:
        if step == 0 and (key in self._keys or self._end > self._offsets[-1] + 1):
            self._starts.append(time)
            self._offsets.append(self._end)
            self._keys.clear()
        self._keys.add(key)
        self._end = self._offsets[-1] + step + 1

    def _offset_of_batches(self, steps: Any, file: Path) -> int:
        """With `update_freq`, even a fit that has an `initial_epoch` counts its batches anew."""
        before = self._last_batch + int(steps[0] == 0) if steps[0] <= self._last_batch else 0
        before = self._batches_before.setdefault(file, before)
        self._last_batch = before + int(steps[-1])
        return before

    def _shifted(self, batch: Any, file: Path) -> Any:
        keys, key_ids = columns.keys_of(batch), batch["key"].indices.to_numpy()
        is_by_epoch = np.array([key.startswith(_BY_EPOCH) for key in keys])[key_ids]
        is_by_batch = np.array([key.startswith(_BY_BATCH) for key in keys])[key_ids]
        fits = np.searchsorted(self._starts, columns.times_of(batch), "right") - 1
        steps = batch["step"].to_numpy() + np.take(self._offsets, fits) * is_by_epoch
        if is_by_batch.any():
            steps[is_by_batch] += self._offset_of_batches(steps[is_by_batch], file)
        return pa.RecordBatch.from_arrays(
            [pa.array(steps), *batch.columns[1:]], schema=batch.schema
        )
