"""Appends to a run's two tables."""

import contextlib
from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..._utils.append_file import AppendFile, WholeFile, append_file
from ..._utils.storage import cannot_append, make_folder, replace_file
from ...values.item import Item
from ...values.notices import RunFile
from ...values.scalars.rows import Rows
from . import format, parcels
from .batches import SCALARS_SCHEMA, item_batch, scalar_batch
from .compaction import compact, is_wasteful
from .contents import NOTHING, Contents

_BATCHES_A_FILE = 2000  # So that the end of a run has little left to compact.


class TableFiles:
    """One attempt's files. It never appends to an earlier attempt's, whose end may be torn.

    Args:
        replaces_from: The step from which on this attempt's values replace earlier ones.

    Attributes:
        contents: What each file holds that it has written or looked into.
    """

    def __init__(self, folder: Path, replaces_from: int | None) -> None:
        self.contents: dict[str, Contents] = {}
        self._folder = folder
        self._replaces_from = replaces_from
        self._files: dict[str, AppendFile | WholeFile] = {}
        self._replaces: dict[str, int | None] = {}  # What each open file says.
        self._batches: Counter[str] = Counter()
        self._number: int | None = None

    def add_rows(self, rows: Rows) -> None:
        self._add(format.SCALARS, scalar_batch(rows))

    def add_item(self, item: Item) -> None:
        if isinstance(item.value, RunFile):
            replace_file(self._folder / format.ARTIFACTS / item.key, item.value.text.encode())
        else:
            self._add(format.ARRAYS, item_batch(item))

    def begin(self) -> None:
        """Puts `replaces_from` on disk, also for an attempt that writes nothing."""
        if self._replaces_from is not None and format.table_files(self._folder):
            self._add(format.SCALARS, pa.RecordBatch.from_pylist([], SCALARS_SCHEMA))

    def tidy_up(self, paths: list[Path]) -> None:
        """For the scalars files of attempts that were killed."""
        for path in () if cannot_append(self._folder) else paths:
            with contextlib.suppress(OSError):
                if (contents := compact(path)) is not None:
                    self.contents[path.name] = contents

    def close(self) -> None:
        for table in list(self._files):
            self._end_file(table)

    def _add(self, table: str, batch: Any) -> None:
        is_long = table == format.SCALARS and self._batches[table] >= _BATCHES_A_FILE
        if table in self._files and (self._files[table].closed or is_long):
            self._end_file(table)
        while True:
            try:
                if table not in self._files:
                    self._files[table], self._batches[table] = self._new_file(table), 0
                    self._replaces[table] = self._replaces_from
                file = self._files[table]
                file.append(parcels.packed(batch, file.size, self._replaces[table]))
                break
            except FileExistsError:  # Another writer of this run was quicker.
                self._files.pop(table, None)
                self._number = None
                make_folder(self._folder)  # Raises if the cause was a file in the folder's place.
            except FileNotFoundError:  # Its writer is told, and its readers need not be.
                self.contents.clear()
                raise
        self._replaces_from = None
        self._batches[table] += 1
        name = file.path.name
        self.contents[name] = self.contents.get(name, NOTHING).then(Contents.of(batch))

    def _new_file(self, table: str) -> AppendFile | WholeFile:
        make_folder(self._folder)
        # Listing a store for each object would take ever longer.
        if self._number is None or not cannot_append(self._folder):
            self._number = max((found[0] for found in format.table_files(self._folder)), default=0)
        self._number += 1
        return append_file(self._folder / format.file_name(table, self._number))

    def _end_file(self, table: str) -> None:
        (file := self._files.pop(table)).close()
        if isinstance(file, AppendFile):
            with contextlib.suppress(OSError):  # As on a full disk. The file is whole as it is.
                contents = self.contents.get(file.path.name, NOTHING)
                if not file.size:
                    file.path.unlink(missing_ok=True)
                elif table == format.SCALARS and is_wasteful(file.size, contents):
                    compact(file.path)
