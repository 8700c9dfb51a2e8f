"""Reads the files of one run's tables, also while they grow."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from ...._utils.growing_files import FileVersion, Rewound, version_of
from ...._utils.problems import warn
from ....values.value import counted
from ...reader import About, LogReader, Wanted, literal
from ..settings import folder_name, settings_in
from . import csv_file, json_file, names, shared_file
from .cells import WrongCell
from .rows import Rows
from .sources import Source, has_a_plain_name, head_of

BYTES_AT_ONCE = 2**22
_AS_UTF8 = "Save it as UTF-8, which a spreadsheet calls CSV UTF-8"
_NO_STEPS = (
    "no column step, iteration, timesteps or epoch was found in it. Name the column that counts "
    "its rows so, or add one"
)


class TableReader(LogReader):
    def __init__(
        self, path: Path, scalars: Wanted | None, entries: Wanted | None, *sources: Source
    ) -> None:
        self._sources = sources
        super().__init__(path, scalars, entries)

    def begin(self) -> None:
        super().begin()
        self._files = list(map(_File, self._sources))

    def read_as_written(self) -> Iterator[Any]:
        for file in self._files:
            yield from file.read()

    def about(self) -> About:
        about, (path, run, keys, *_, owner) = super().about(), self._sources[0]
        is_the_folders = run == "." if keys else has_a_plain_name(path)
        about.name = folder_name(path.parent) if is_the_folders and not owner else run or path.stem
        own_name = None if is_the_folders else path.stem
        about.config = {} if keys else settings_in(path.parent, own_name)
        about.config |= {name: literal(cell) for name, cell in owner if names.is_a_setting(name)}
        about.epoch_marks = [mark for file in self._files for mark in file.rows.epoch_marks]
        about.fits = max(file.rows.fits.count if file.rows.fits else 1 for file in self._files)
        return about


def runs_in(source: Source) -> list[Source]:
    """One for each run that has rows in its file."""
    if source.keys or source.is_doubtful:
        return [source]

    def tables() -> Iterator[Any]:
        with source.path.open("rb") as file:
            yield from map(shared_file.without_headers, _File(source).tables(file))

    try:
        owners = shared_file.owners_in(tables)
    except (OSError, ValueError, WrongCell):  # Its reader names the cause.
        owners = []
    return [source._replace(run=shared_file.name_of(one), owner=one) for one in owners] or [source]


class _File:
    def __init__(self, source: Source) -> None:
        self._path, self._owner = source.path, source.owner
        self.rows = Rows(dict(source.keys) or None, source.phase)
        self._version: FileVersion | None = None
        self._header: csv_file.Header | None = None
        self._start, self._offset, self._row = b"", 0, 1
        self._may_grow = True

    def read(self) -> Iterator[Any]:
        before, self._version = self._version, version_of(self._path)
        if before == self._version:
            return
        with self._path.open("rb") as file:
            # Lightning writes the file again when a key is new.
            is_same = self._version.extends(before) and file.read(len(self._start)) == self._start
            if self._offset and not (is_same and self._may_grow):
                raise Rewound
            try:
                yield from self._batches(file, self._version.size)
            except ValueError as error:
                self._version = None  # So that the next read does not pass for a good one.
                cause = f"{error}. {_AS_UTF8}" if "UTF8" in str(error) else str(error).rstrip(".")
                raise ValueError(f"{self._path} cannot be read as a log: {cause}.") from None
        self._warn_of_gaps()

    def _batches(self, file: BinaryIO, size: int) -> Iterator[Any]:
        is_first = not self._offset
        for table in self.tables(file):
            table = shared_file.rows_of(self._owner, table)
            try:
                batch = self.rows.scalars(table, is_first and self._offset >= size)
            except WrongCell as error:
                name, row, wanted = error.args
                cell = table[table.column_names.index(name)][row].as_py()
                place = "" if self._owner else f" in row {self._row + row}"
                raise ValueError(
                    f"it has {cell!r} for {name}{place}, which is not {wanted}. "
                    "Use the logger's own file, or save it with decimal points, no thousands "
                    "separators and no added rows"
                ) from None
            self._row += len(table)
            if batch is not None:
                yield batch
        if self._header is None and self._row > 1 and self.rows.fits is None:
            raise ValueError(_NO_STEPS)

    def tables(self, file: BinaryIO) -> Iterator[Any]:
        if not self._offset:
            if not (head := head_of(self._path)).strip():
                return
            is_a_history = json_file.is_a_history(head)
            if is_a_history or (json_file.is_json(head) and json_file.is_a_list(head)):
                file.seek(0)
                self._offset, self._may_grow = len(content := file.read()), False
                parse = json_file.table_of_history if is_a_history else json_file.table_of_list
                yield _decoded(parse(content))
                return
            if not json_file.is_json(head):
                self._header = header = _header_in(head)
                self._start, self._offset, self._row = head[: header.end], header.end, header.row
                self._may_grow = self._start.endswith((b"\n", b"\r"))
        file.seek(self._offset)
        while lines := file.read(BYTES_AT_ONCE) + file.readline():
            self._offset += len(lines)
            self._may_grow = lines.endswith((b"\n", b"\r"))
            if self._header is None:
                yield _decoded(json_file.table_of(lines))
            else:
                yield _decoded(csv_file.table_of(self._header, lines))
            if not self._may_grow:  # What comes next is the rest of that line.
                return

    def _warn_of_gaps(self) -> None:
        if count := self.rows.without_steps:
            warn(f"{self._path} has {counted(count, 'row')} with no step. The rest was read.")
        for name, cell in self.rows.cells.with_units.items():
            warn(
                f"The column {name!r} of {self._path} was left out, since it has units, as in "
                f"{cell!r}. Put the unit in the column's name."
            )


def _header_in(head: bytes) -> csv_file.Header:
    if (header := csv_file.header_in(head)) is None:
        pa.array([head.rpartition(b"\n")[0] or head]).cast(pa.string())  # It may not be text.
        raise ValueError(f"{_NO_STEPS}. It begins with {head[:60]!r}")
    if names.is_our_output(header.names):
        raise ValueError(
            "it was written by the export or compare command. Pass the runs themselves"
        )
    if not names.axes_among(header.names):
        raise ValueError(f"its x axis is {header.names[0]!r}. Download the chart over its steps")
    return header


def _decoded(table: Any) -> Any:
    table.validate(full=True)
    return table
