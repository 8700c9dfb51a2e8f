"""Keras counts each fit's epochs from 0, also where several fits write to one folder."""

import bisect
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ... import columns
from ...reader import Entry
from .folders import KERAS_FOLDERS

_BY_EPOCH = _OF_TRAINING, _ = tuple(f"{name}/epoch_" for name in KERAS_FOLDERS)


class KerasFits:
    """Counts the epochs on. Any other value belongs to the fit that had begun by its time."""

    def __init__(self) -> None:
        self._starts, self._offsets = [-math.inf], [0]
        self._end = 0
        self._keys: set[str] = set()  # Those that the latest fit has logged.

    @property
    def count(self) -> int:
        return len(self._starts)

    def counted_on(self, found: list[Any]) -> Iterator[Any]:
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
                yield self._shifted(one)

    def _note(self, step: int, time: float, key: str) -> None:
        if step == 0 and (key in self._keys or self._end > self._offsets[-1] + 1):
            self._starts.append(time)
            self._offsets.append(self._end)
            self._keys.clear()
        self._keys.add(key)
        self._end = self._offsets[-1] + step + 1

    def _shifted(self, batch: Any) -> Any:
        is_by_epoch = np.array([key.startswith(_BY_EPOCH) for key in columns.keys_of(batch)])
        fits = np.searchsorted(self._starts, columns.times_of(batch), "right") - 1
        offsets = np.take(self._offsets, fits) * is_by_epoch[batch["key"].indices.to_numpy()]
        steps = pa.array(batch["step"].to_numpy() + offsets)
        return pa.RecordBatch.from_arrays([steps, *batch.columns[1:]], schema=batch.schema)
