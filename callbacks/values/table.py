"""Rows and columns as a value to log."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._utils.nesting import MAX_DEPTH, MAX_VALUES, SizeCheck
from .._utils.problems import BadValueError
from .._utils.tensors.scalars import is_on_device
from .._utils.text import encodable
from .arrays import as_array, detached
from .pixels import is_picture
from .value import Arrays, Finish, Note, Value, check_limit, counted

MAX_ROWS = 200_000
MAX_CELLS = 5_000_000
_BYTES_A_CELL = 64
_CONTAINERS = (dict, list, tuple)


class Table(Value):
    """Rows of numbers and text.

    In its normal form, `columns` is a list of names, and `rows` a list of lists. Each column holds
    bools, numbers or text, with None for an empty cell. A column of mixed kinds becomes text.

    Args:
        data: A dict of columns, a list of rows or of dicts, a 2-d tensor or array, or a DataFrame.
        columns: The names, for data that has none.

    Example:
        Table({"prompt": prompts, "answer": answers, "score": scores})
    """

    kind = "table"
    setting_names = ("columns", "rows")
    columns: list[str]
    rows: list[list[Any]]

    def __init__(self, data: Any, columns: Iterable[str] | None = None) -> None:
        if isinstance(columns, str):
            raise TypeError(f"columns={columns!r} is a single string. Pass a list of names.")
        is_dict = isinstance(data, Mapping)
        self._data = (
            {name: detached(part) for name, part in data.items()} if is_dict else detached(data)
        )
        self._names = None if columns is None else list(columns)
        self._cells = 0

    def capture(self) -> tuple[dict[str, Any], Finish]:
        names, columns = _by_column(self._data, self._names)
        if len(set(map(_length, columns))) > 1:
            lengths = ", ".join(
                f"{n!r} has {_length(c)}" for n, c in zip(names, columns, strict=True)
            )
            raise BadValueError(f"its columns differ in length ({lengths}). Pad them with None.")
        if len(set(names)) < len(names) or not names:
            raise BadValueError(
                f"its column names, {names}, are not all different. Give each column a name of "
                "its own."
            )
        check_limit(_length(columns[0]), MAX_ROWS, "rows")
        self._cells = _length(columns[0]) * len(names)
        check_limit(self._cells, MAX_CELLS, "cells")

        given: dict[str, Any] = {}
        copies: list[list[Any]] = []
        for index, column in enumerate(columns):
            if is_on_device(column) or isinstance(column, np.ndarray):
                given[f"{index}"] = as_array(column, kinds="biufcmMSUO")
                copies.append([])
            else:
                copies.append([_held(cell, given) for cell in column])

        def finish(arrays: Arrays, note: Note) -> Value:
            found = [
                _listed(arrays[f"{index}"])
                if f"{index}" in arrays
                else [arrays[c].squeeze().tolist() if isinstance(c, _Ticket) else c for c in copy]
                for index, copy in enumerate(copies)
            ]
            rows = list(map(list, zip(*map(_of_one_kind, found), strict=True)))
            return Table.normal(columns=names, rows=rows)

        return given, finish

    def other_bytes(self) -> int:
        return _BYTES_A_CELL * (
            len(self.rows) * len(self.columns) if self.is_normal else self._cells
        )

    def describe(self) -> str:
        return (
            f"table of {counted(len(self.rows), 'row')} and {counted(len(self.columns), 'column')}"
        )


class _Ticket(str):
    """Stands in a cell for an array whose snapshot is on its way."""


def _held(cell: Any, given: dict[str, Any]) -> Any:
    if cell is None or isinstance(cell, str | int | float):
        return cell
    if isinstance(cell, Value) or is_picture(cell):
        raise BadValueError(
            "a cell holds an image or another value such as a Histogram, which a table cannot "
            "show. Log that under its own key."
        )
    if is_on_device(cell) or isinstance(cell, np.ndarray | np.number | np.bool_):
        ticket = _Ticket(f"cell {len(given)}")
        given[ticket] = as_array(cell, kinds="biufcSU")
        return ticket
    if isinstance(cell, _CONTAINERS) and not SizeCheck(_CONTAINERS, MAX_VALUES).passes(cell):
        raise BadValueError(
            f"a cell holds itself, or is past a limit ({MAX_DEPTH} levels, {MAX_VALUES:,} values). "
            "Put a number or a text there."
        )
    return os.fsdecode(cell) if isinstance(cell, os.PathLike) else str(cell)


def _by_column(data: Any, given: list[Any] | None) -> tuple[list[str], list[Any]]:
    if hasattr(data, "to_pydict"):  # Arrow
        data = data.to_pydict()
    if hasattr(data, "reset_index") and given is None and type(data.index).__name__ != "RangeIndex":
        data = data.reset_index()  # Row labels are data too.
    names: list[Any]
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        names = (
            list(data if isinstance(data, Mapping) else data.columns) if given is None else given
        )
        if missing := [name for name in names if name not in data]:
            raise BadValueError(f"it has no column {missing[0]!r}. Leave columns= out.")
        columns = [data[name] for name in names]
    elif len(getattr(data, "shape", ())) == 2:
        columns = [data[:, at] for at in range(data.shape[1])]
        names = list(range(len(columns))) if given is None else given
    elif isinstance(data, list | tuple) and data and all(isinstance(r, Mapping) for r in data):
        names = given or list(dict.fromkeys(name for row in data for name in row))
        columns = [[row.get(name) for row in data] for name in names]
    elif isinstance(data, list | tuple) and all(map(_is_sequence, data)):
        if len(widths := {len(row) for row in data}) > 1:
            raise BadValueError(
                f"its rows differ in length ({sorted(widths)}). Pad them with None."
            )
        columns = list(zip(*data, strict=True)) or [[] for _ in given or ()]
        names = list(range(len(columns))) if given is None else given
    else:
        raise BadValueError(f"it holds a {type(data).__name__}. Pass a dict of columns, or rows.")
    if len(names) != len(columns):
        raise BadValueError(
            f"it has {len(columns)} columns and {len(names)} names. Pass one name for each column."
        )
    if not all(map(_is_sequence, columns)):
        raise BadValueError("a column is a single value. Pass a list for each, or a list of dicts.")
    return [encodable(str(name)) for name in names], columns


def _length(column: Any) -> int:
    """A TensorFlow variable has no `len`."""
    return int(column.shape[0]) if hasattr(column, "shape") else len(column)


def _is_sequence(thing: Any) -> bool:
    if hasattr(thing, "shape"):
        return len(thing.shape) > 0
    return isinstance(thing, Sequence) and not isinstance(thing, str | bytes)


def _listed(array: Any) -> list[Any]:
    return list((array.astype(str) if array.dtype.kind in "mM" else array).tolist())


def _of_one_kind(cells: list[Any]) -> list[Any]:
    kinds = {_kind_of(cell) for cell in cells if cell is not None}
    if kinds <= {bool} or kinds <= {float}:
        return cells
    return [None if cell is None else encodable(str(cell)) for cell in cells]


def _kind_of(cell: Any) -> type:
    return bool if isinstance(cell, bool) else float if isinstance(cell, int | float) else str
