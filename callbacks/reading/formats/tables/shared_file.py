"""Tells apart the runs of one table, as by a column `seed` or `optimizer`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import names
from .cells import Cells, are_phases

# Each column that tells a run from the others, with that run's cell.
Owner = tuple[tuple[str, str], ...]
Tables = Callable[[], Iterator[Any]]
_MOST_RUNS = 1000


def owners_in(tables: Tables) -> list[Owner]:
    """Empty for a table of one run. Several runs show by beginning at the same step."""
    start = next((table for table in tables() if len(table)), None)
    if start is None or not (axes := names.axes_among(start.column_names)):
        return []
    numbers = Cells().numbers_of(
        {n: start[n] for n in start.column_names if names.may_be_a_metric(n)}, []
    )
    if not (axes := [name for name in axes if name in numbers]):
        return []
    axis = max(axes, key=lambda name: min(pc.count_distinct(numbers[name]).as_py(), 2))
    others = [name for name in _may_tell_runs(start) if name not in axes]
    named = names.among(others, (*names.RUNS, *names.RUNS_BY_NUMBER))
    words = [n for n in others if n not in numbers and pa.types.is_string(start[n].type)]
    if not (named or words):
        return []
    for name in names.among(words, names.RUNS):
        if _has_a_row_a_run(start, name, axis, numbers[axis]):
            return _distinct(tables, [name], {})

    first_rows, has_others = _first_rows(tables, axis, others)
    cells = {name: {row[name] for row in first_rows} for name in others}
    differing = [name for name in others if len(cells[name]) > 1 and "" not in cells[name]]
    if not set(differing) & {*named, *words}:
        return []
    # A metric or a date takes new values as a run goes on. A setting does not.
    settings = {name: cells[name] for name in differing if has_others and name not in named}
    owners = _distinct(tables, [n for n in differing if n in named or n in settings], settings)
    return owners if owners and dict(owners[0]).keys() & {*named, *words} else []


def rows_of(owner: Owner, table: Any) -> Any:
    """Without the columns that name it."""
    for name, cell in owner:
        table = table.filter(pc.equal(_texts(table, name), cell))
    return table.drop_columns([name for name, _ in owner if name in table.column_names])


def without_headers(table: Any) -> Any:
    """Each run may have appended the header again."""
    for axis in names.axes_among(table.column_names)[:1]:
        table = table.filter(pc.not_equal(_texts(table, axis), axis))
    return table


def name_of(owner: Owner) -> str:
    """It is also a part of a path."""
    parts = (
        cell if names.among([n], names.RUNS) and cell.strip(".0123456789") else f"{n}={cell}"
        for n, cell in owner
    )
    return ",".join(parts).replace("/", "_")


def _may_tell_runs(table: Any) -> list[str]:
    """Not the columns that name the keys."""
    columns = [name for name in table.column_names if name]
    taken = names.among(columns, (*names.PHASES, *names.INDEXES))
    taken += names.among(columns, names.KEYS)[:1] if names.among(columns, ["value"]) else []
    return [name for name in columns if name not in taken and not are_phases(table[name])]


def _has_a_row_a_run(table: Any, name: str, axis: str, steps: Any) -> bool:
    """As a table of final results has. Its `epochs` say how long each run was."""
    rises = (np.diff(np.asarray(steps.drop_null())) > 0).all()
    is_each_new = len(_texts(table, name).unique()) == len(table)
    return is_each_new and (names.plain(axis) == "epochs" or not rises)


def _first_rows(tables: Tables, axis: str, columns: list[str]) -> tuple[list[Any], bool]:
    """Those at the lowest step, and whether the table has another step."""
    rows: list[dict[str, str]] = []
    lowest, highest, cells = np.inf, -np.inf, Cells()
    for table in (table for table in tables() if axis in table.column_names):
        steps = cells.numbers_of({axis: table[axis]}, []).get(axis)
        if steps is None or steps.null_count == len(steps):
            continue
        low, high = pc.min_max(steps).as_py().values()
        rows, lowest, highest = [] if low < lowest else rows, min(low, lowest), max(high, highest)
        first = table.filter(pc.equal(steps, lowest))[: max(_MOST_RUNS - len(rows), 0)]
        rows += pa.table({name: _texts(first, name) for name in columns}).to_pylist()
    return rows, highest > lowest


def _distinct(tables: Tables, columns: list[str], settings: dict[str, set[str]]) -> list[Owner]:
    """A column among `settings` counts only if it has no other cells than those."""
    rows: list[dict[str, str]] = []
    for table in filter(len, tables()):
        texts = {name: _texts(table, name) for name in columns}
        columns = [
            name
            for name in columns
            if name not in settings or set(texts[name].unique().to_pylist()) <= settings[name]
        ]
        if not columns:
            return []
        grouped = pa.table({name: texts[name] for name in columns}).group_by(
            columns, use_threads=False
        )
        rows += grouped.aggregate([]).to_pylist()
    owners = list(dict.fromkeys(tuple((name, row[name]) for name in columns) for row in rows))
    return owners if 1 < len(owners) <= _MOST_RUNS else []


def _texts(table: Any, name: str) -> Any:
    if name not in table.column_names:
        return pa.array([""] * len(table), pa.string())
    return pc.utf8_trim(table[name].cast(pa.string()), ' \t"').fill_null("")
