"""Arrow batches of scalars, in the datatables' schema: making, filtering and splitting them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..runs.tables.batches import SCALARS_SCHEMA
from ..values.keys import AT_GIVEN_STEP
from .key_meanings import axis_of

NO_EPOCH = AT_GIVEN_STEP
# The cost of a call for each key is lost in this many values, and their memory is small.
VALUES_AT_ONCE = 2**18


def batch_of(
    steps: Any, epochs: Any, times: Any, keys: Sequence[str], key_ids: Any, values: Any
) -> Any:
    """`NO_EPOCH`, and a time that is NaN, become null."""
    steps = np.asarray(steps, np.int64)
    epochs = np.broadcast_to(np.asarray(epochs, np.int32), steps.shape)
    times = np.broadcast_to(np.asarray(times, np.float64), steps.shape)
    arrays = [
        pa.array(steps),
        pa.array(epochs, mask=epochs == NO_EPOCH),
        pa.array(times, mask=np.isnan(times)),
        pa.DictionaryArray.from_arrays(np.asarray(key_ids, np.int32), pa.array(keys, pa.string())),
        pa.array(np.asarray(values, np.float64)),
        pa.nulls(len(steps), pa.int64()),
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=SCALARS_SCHEMA)


class RowsBuilder:
    """Gathers scalars that come one row at a time."""

    def __init__(self) -> None:
        self._stamps: list[tuple[int, int, float, int]] = []
        self._ids: dict[str, int] = {}
        self._key_ids: list[int] = []
        self._values: list[float] = []

    @property
    def is_full(self) -> bool:
        return len(self._values) >= VALUES_AT_ONCE

    def add(self, step: int, epoch: int, time: float, values: dict[str, float]) -> None:
        self._stamps.append((step, epoch, time, len(values)))
        self._key_ids += [self._ids.setdefault(key, len(self._ids)) for key in values]
        self._values += values.values()

    def take(self) -> Iterator[Any]:
        """One batch, or none if it is empty."""
        if self._values:
            *stamps, sizes = zip(*self._stamps, strict=True)
            steps, epochs, times = (np.repeat(column, sizes) for column in stamps)
            yield batch_of(steps, epochs, times, list(self._ids), self._key_ids, self._values)
        self._stamps, self._ids, self._key_ids, self._values = [], {}, [], []


def in_batches(steps: Any, times: Any, keys: Sequence[str], key_ids: Any, values: Any) -> Any:
    """For a store that gives one key at a time. The batches are in the order of the times."""
    order = np.argsort(times, kind="stable")
    for start in range(0, len(order), VALUES_AT_ONCE):
        rows = order[start : start + VALUES_AT_ONCE]
        yield batch_of(steps[rows], NO_EPOCH, times[rows], keys, key_ids[rows], values[rows])


def keys_of(batch: Any) -> list[str]:
    return list(batch["key"].dictionary.to_pylist())


def epochs_of(batch: Any) -> NDArray[np.int32]:
    return np.asarray(batch["epoch"].fill_null(NO_EPOCH))


def times_of(batch: Any) -> NDArray[np.float64]:
    return np.asarray(batch["time"].fill_null(np.nan))


def with_keys(batch: Any, wanted: Callable[[str], bool]) -> Any:
    is_wanted = np.fromiter(map(wanted, keys_of(batch)), bool)
    return batch if is_wanted.all() else batch.filter(is_wanted[batch["key"].indices.to_numpy()])


def rows_by_key(batch: Any) -> Iterator[tuple[str, NDArray[np.intp]]]:
    keys, ids = keys_of(batch), batch["key"].indices.to_numpy()
    # A narrow type makes the sort a radix sort.
    order = ids.astype(np.min_scalar_type(len(keys))).argsort(kind="stable")
    groups = np.split(order, np.bincount(ids, minlength=len(keys)).cumsum()[:-1])
    return ((key, rows) for key, rows in zip(keys, groups, strict=False) if len(rows))


def table_of(batches: Sequence[Any]) -> Any:
    return pa.Table.from_batches(batches, SCALARS_SCHEMA).unify_dictionaries()


def joined(batches: Sequence[Any]) -> Any:
    return batches[0] if len(batches) == 1 else table_of(batches).combine_chunks().to_batches()[0]


def gathered(batches: Iterable[Any]) -> Iterator[Any]:
    """Joins small batches, as a slow fit writes them."""
    waiting, size = [], 0
    for batch in filter(len, batches):
        waiting.append(batch)
        if (size := size + len(batch) + 100) >= VALUES_AT_ONCE:
            yield joined(waiting)
            waiting, size = [], 0
    if waiting:
        yield joined(waiting)


def widened(table: Any) -> Any:
    """A row for each step, and a column for each key. Of two values at a step, the later stands.

    Keys on an axis of their own, such as episodes, get rows of their own.
    """
    by_axis: dict[str, dict[str, Any]] = {"step": {}}
    for batch in table.combine_chunks().to_batches():
        epochs = epochs_of(batch)
        for key, rows in rows_by_key(batch):
            by_axis.setdefault(axis_of(key, int(epochs[rows[0]])), {})[key] = rows
    all_steps, all_values, parts = table["step"].to_numpy(), table["value"].to_numpy(), []
    for axis, members in by_axis.items():
        steps = np.unique(
            np.concatenate([all_steps[:0], *(all_steps[r] for r in members.values())])
        )
        wide = {axis: pa.array(steps)}
        for key, rows in members.items():
            values, is_absent = np.zeros(len(steps)), np.ones(len(steps), bool)
            places = steps.searchsorted(all_steps[rows])
            values[places], is_absent[places] = all_values[rows], False
            wide[f"logged/{key}" if key in by_axis else key] = pa.array(values, mask=is_absent)
        parts.append(pa.table(wide))
    return pa.concat_tables(parts, promote_options="default")
