"""Turns one file's rows into scalars, a part of the file at a time."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ....values.keys import split_phase
from ... import columns
from . import names
from .cells import Cells, WrongCell, are_phases, trimmed
from .order import AppendedFits, Steps, were_reordered

# A number of seconds above this is a date, and one of milliseconds above a thousand times this.
_EARLIEST_TIME = 1e8
_EPOCH_MARKS = 1000  # Of each batch.


class _Grid(NamedTuple):
    """A row's key for a column is `keys[label][column]`."""

    values: NDArray[np.float64]
    is_there: NDArray[np.bool_]
    labels: NDArray[np.intp]
    keys: list[list[str]]


class Rows:
    """Keeps what one part of the file says about the next.

    Args:
        keys: For a chart, the columns to take, each with its key.
        phase: What goes before the keys, where a run has a file for each phase.

    Attributes:
        without_steps: How many rows were left out for want of a step.
    """

    def __init__(self, keys: dict[str, str] | None, phase: str) -> None:
        self._keys, self._phase = keys, phase
        self.cells, self.without_steps = Cells(), 0
        self.fits: AppendedFits | None = None
        self.epoch_marks: list[tuple[int, float]] = []  # Only if its epochs have fractions.
        self._axis: str | None = None
        self._latest_step = np.nan
        self._first_keys: set[str] = set()
        self._training_columns: set[str] = set()

    def scalars(self, table: Any, is_whole: bool) -> Any:
        """None if there are none. `is_whole` says that the table is all of the file."""
        cells = dict(reversed(list(zip(table.column_names, table.columns, strict=True))))
        cells = {name: cells[name] for name in table.column_names}
        axes = [self._axis] if self._axis is not None else names.axes_among(list(cells))
        if not (axes and len(table)):
            return None
        if pa.types.is_string((counted := cells.get(axes[0], pa.nulls(0))).type):
            # An appended fit may repeat the header, and a comment may have as many cells.
            is_header = pc.equal(trimmed(counted), axes[0]).fill_null(False)
            is_other = pc.or_(is_header, pc.starts_with(table[0].cast(pa.string()), "#"))
            if pc.any(is_other).as_py():
                is_other = is_other.fill_null(False).combine_chunks()
                cells = {
                    name: pc.if_else(is_other, None, column)
                    if column.type == counted.type
                    else column
                    for name, column in cells.items()
                }
        taken = filter(names.may_be_a_metric, cells) if self._keys is None else self._keys
        wanted = {*taken, *axes, *names.among(cells, names.TIMES)}
        found = self.cells.numbers_of({n: c for n, c in cells.items() if n in wanted}, axes[:1])
        return self._batch(cells, found, axes, len(table), is_whole)

    def _batch(
        self,
        cells: dict[str, Any],
        found: dict[str, Any],
        axes: list[str],
        size: int,
        is_whole: bool,
    ) -> Any:
        if (axis := self._chosen_axis(found, axes)) is None:
            return None
        steps = _floats(found.pop(axis, None), size)
        counts_epochs = names.plain(axis) in (*names.EPOCHS, *names.INDEXES)
        epoch_name = next(iter(names.among(found, names.EPOCHS[:1])), "")
        epochs, times = _floats(found.pop(epoch_name, None), size), _times(found, size)
        is_evaluation = self._evaluations_by_epoch(axis, found, size)
        grid = self._grid(cells, found, is_evaluation)
        has_values = grid.is_there.any(axis=1)

        # A row that says only its epoch is at the step that the table has reached.
        is_borrowed = (np.isnan(steps) & ~np.isnan(epochs)) | is_evaluation
        if (
            axis == "iter" and epoch_name and "mode" in cells
        ):  # mmcv counts an evaluation's batches.
            is_borrowed |= np.asarray(
                pc.equal(cells["mode"].cast(pa.string()), "val").fill_null(False)
            )
        steps = self._filled(steps, is_borrowed)
        if (is_bad := has_values & (np.isinf(steps) | (steps % 1 > 0))).any():
            raise WrongCell(axis, int(is_bad.argmax()), "a whole number")
        rows = np.flatnonzero(has_values & ~np.isnan(steps))
        has_begun = (np.arange(size) > (rows[0] if len(rows) else size)) | (self.fits is not None)
        self.without_steps += int((has_values & np.isnan(steps) & has_begun).sum())
        if not len(rows):
            return None

        whole = np.nan_to_num(steps).astype(np.int64)
        if self.fits is None and _is_shuffled(grid, whole, rows):
            if not is_whole:
                raise ValueError(f"it is not in the order of its column {axis}. Sort it by that")
            rows = rows[whole[rows].argsort(kind="stable")]
        whole[rows] = self._counted_on(grid, whole[rows], epochs[rows], rows, counts_epochs)
        if (epochs[rows] % 1 > 0).any():
            marked = rows[np.isfinite(epochs[rows])]
            marked = np.append(marked[:: len(marked) // _EPOCH_MARKS + 1], marked[-1])
            self.epoch_marks += zip(whole[marked].tolist(), epochs[marked].tolist(), strict=True)
        epochs = whole if counts_epochs else np.where(epochs >= 0, epochs, columns.NO_EPOCH)

        places, column_ids = np.nonzero(grid.is_there[rows])
        rows, keys = rows[places], [key for some in grid.keys for key in some]
        key_ids = grid.labels[rows] * len(grid.keys[0]) + column_ids
        used: dict[str, int] = {}
        new_ids = np.zeros(len(keys), np.int32)
        for old in np.flatnonzero(np.bincount(key_ids)):
            new_ids[old] = used.setdefault(keys[old], len(used))
        values = grid.values[rows, column_ids]
        return columns.batch_of(
            whole[rows], epochs[rows], times[rows], list(used), new_ids[key_ids], values
        )

    def _chosen_axis(self, found: dict[str, Any], axes: list[str]) -> str | None:
        """A column such as `steps` may be a setting, which is the same in all rows."""
        if self._axis is None:
            counts = {n: min(pc.count_distinct(found[n]).as_py(), 2) for n in axes if n in found}
            if any(counts.values()):
                self._axis = max(counts, key=counts.__getitem__)
        return self._axis

    def _evaluations_by_epoch(self, axis: str, found: dict[str, Any], size: int) -> Any:
        """mmengine's training rows have `iter` beside `step`. In the others, `step` is an epoch."""
        if axis == "step" and "iter" in found:
            is_training = found["iter"].is_valid()
            self._training_columns |= {
                name for name, cells in found.items() if cells.filter(is_training).drop_null()
            }
        if not self._training_columns:
            return np.zeros(size, bool)
        return np.isnan(_floats(found.pop("iter", None), size))

    def _filled(self, steps: NDArray[np.float64], is_borrowed: NDArray[np.bool_]) -> Any:
        known = np.append(self._latest_step, np.where(is_borrowed, np.nan, steps))
        latest = known[np.maximum.accumulate(np.arange(len(known)) * ~np.isnan(known))][1:]
        self._latest_step = latest[-1]
        return np.where(is_borrowed & ~np.isnan(latest), latest, steps)

    def _grid(self, cells: dict[str, Any], found: dict[str, Any], is_evaluation: Any) -> _Grid:
        words = {n: c for n, c in cells.items() if n not in found and pa.types.is_string(c.type)}
        key_columns, value_columns = names.among(words, names.KEYS), names.among(found, ["value"])
        is_long = bool(key_columns and value_columns)
        if self._keys is not None or is_long:
            found = {name: found[name] for name in self._keys or value_columns[:1] if name in found}
        shape = (len(found), size := len(is_evaluation))
        is_there = np.reshape([np.asarray(c.is_valid()) for c in found.values()], shape).T > 0
        values = np.reshape([np.asarray(c.fill_null(0)) for c in found.values()], shape).T
        keys = [(self._keys or {}).get(name, name) for name in found]

        if is_evaluation.any():
            apart = [f"val/{key}" if key in self._training_columns else key for key in keys]
            return _Grid(values, is_there, is_evaluation.astype(np.intp), [keys, apart])
        labels, named = np.zeros(size, np.intp), [_in_phase(self._phase, keys)]
        if is_long:
            labels, texts = _labels(words[key_columns[0]])
            named = [_in_phase(self._phase, [text or keys[0]]) for text in texts]
        of_phases = names.among(words, names.PHASES)
        for name in (*of_phases, *words):
            if are_phases(words[name], must_all_be=name not in of_phases):
                phase_ids, phases = _labels(words[name])
                labels = labels * len(phases) + phase_ids
                named = [_in_phase(phase, some) for some in named for phase in phases]
                break
        return _Grid(values, is_there, labels, named)

    def _counted_on(
        self, grid: _Grid, steps: Steps, epochs: Any, rows: Any, counts_epochs: bool
    ) -> Steps:
        if self.fits is None:
            self.fits = AppendedFits(int(steps[0]), counts_epochs)
            keys = grid.keys[grid.labels[rows[0]]]
            self._first_keys = {keys[at] for at in np.flatnonzero(grid.is_there[rows[0]])}
        is_a_first = np.array([[key in self._first_keys for key in keys] for keys in grid.keys])
        shared = (grid.is_there[rows] & is_a_first[grid.labels[rows]]).sum(axis=1)
        return self.fits.counted_on(steps, epochs, shared == len(self._first_keys))


def _floats(cells: Any, size: int) -> NDArray[np.float64]:
    return np.full(size, np.nan) if cells is None else np.asarray(cells.fill_null(np.nan))


def _times(found: dict[str, Any], size: int) -> NDArray[np.float64]:
    """Takes their column out of `found`."""
    for name in names.among(found, names.TIMES):
        if (earliest := pc.min(found[name]).as_py() or 0) > _EARLIEST_TIME:
            return _floats(found.pop(name), size) / (
                1000 if earliest > 1000 * _EARLIEST_TIME else 1
            )
    return _floats(None, size)


def _labels(cells: Any) -> tuple[NDArray[np.intp], list[str]]:
    encoded = trimmed(cells).fill_null("").combine_chunks().dictionary_encode()
    return np.asarray(encoded.indices, np.intp), encoded.dictionary.to_pylist()


def _in_phase(phase: str, keys: list[str]) -> list[str]:
    phase = "train" if phase.lower() == "training" else phase
    return [f"{phase}/{key}" if phase and not split_phase(key)[0] else key for key in keys]


def _curves(grid: _Grid, steps: Steps, rows: Any) -> Any:
    """The steps of each key in turn."""
    for label in np.unique(grid.labels[rows]):
        own = rows[grid.labels[rows] == label]
        yield from (steps[own[has_key]] for has_key in grid.is_there[own].T)


def _is_shuffled(grid: _Grid, steps: Steps, rows: Any) -> bool:
    goes_back = (np.diff(steps[rows]) < 0).any()
    return bool(goes_back) and any(map(were_reordered, _curves(grid, steps, rows)))
