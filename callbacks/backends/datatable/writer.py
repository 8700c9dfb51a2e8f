"""Writes one run's datatables, and its record with the hyperparameters."""

import contextlib
import shlex
import time
from functools import partial
from pathlib import Path

from ..._utils.config import Config
from ..._utils.problems import COMMAND
from ..._utils.storage import SECONDS_AN_OBJECT, cannot_append
from ...metrics.export.backend import Writer
from ...metrics.progress import Location
from ...runs.tables.compaction import is_wasteful
from ...runs.tables.contents import NOTE, NOTHING, Contents, recorded_contents
from ...runs.tables.format import ARTIFACTS, SCALARS, table_files
from ...runs.tables.reading import batches_of
from ...runs.tables.taking_back import take_back
from ...runs.tables.writing import TableFiles
from ...values.item import Item
from ...values.kinds import KINDS
from ...values.notices import RunFile
from ...values.scalars.rows import Rows
from ...values.scalars.unfinished import UnfinishedWindows
from ..shared.paths import short_path


class DatatableWriter(Writer):
    _files: TableFiles

    def open(self) -> None:
        run, step = self.context.run, self.context.keeps_through
        run.notes["closed"] = False
        folder = self.context.claim_folder()
        self._recorded = recorded_contents(folder)
        run.notes[NOTE] = self._recorded
        can_append = not cannot_append(folder)
        # No other fit writes this run now, so a file that is not compact is a killed one's.
        is_free = self.context.first_step is not None and can_append
        earlier = table_files(folder) if is_free else ()
        self._untidy = [path for _, table, path in earlier if table == SCALARS]
        self.has_growing_notes = can_append
        self._began = time.time()
        self.rows_interval = None if can_append else SECONDS_AN_OBJECT
        self._files = TableFiles(folder, replaces_from=None if step is None else step + 1)
        self._files.begin()
        self._folder, where = folder, short_path(folder)
        self.files_folder = short_path(folder / ARTIFACTS)
        self.location = Location("Datatables", where, f"{COMMAND} show {shlex.quote(where)}")

    def write_config(self, config: Config) -> None:
        self.context.save_record()

    def held_from(self, step: int) -> dict[tuple[int, str], float]:
        held = {}
        for batch in batches_of(self._folder, SCALARS):
            for row in batch.filter(batch["step"].to_numpy() >= step).to_pylist():
                held[row["step"], row["key"]] = row["value"]
        return held

    def take_back(self, windows: UnfinishedWindows) -> None:
        def record(name: str, contents: Contents) -> None:
            self._recorded[name] = contents
            self._files.contents.pop(name, None)
            self._note_contents()
            self.context.save_record()

        self._files.close()  # Its own are among them, where a run stays open between fits.
        for _, table, path in table_files(self._folder):
            if table == SCALARS:
                take_back(path, windows, partial(record, path.name))

    def write(self, rows: Rows) -> None:
        self._files.add_rows(rows)
        self._note_contents()

    def takes(self, kind: str) -> bool:
        return kind in (*KINDS, RunFile.kind)

    def write_item(self, item: Item) -> None:
        self._files.add_item(item)

    def close(self, error: BaseException | None) -> None:
        self._files.close()
        with contextlib.suppress(OSError):  # An evaluation may be writing to a newer one.
            self._files.tidy_up(list(filter(self._needs_compacting, self._untidy)))
        self._recorded |= recorded_contents(self._folder)
        self._note_contents()
        self.context.run.notes["closed"] = True
        self.context.save_record()

    def _needs_compacting(self, path: Path) -> bool:
        status, known = path.stat(), self._recorded.get(path.name)
        return status.st_mtime < self._began and (not known or is_wasteful(status.st_size, known))

    def _note_contents(self) -> None:
        """A file that now holds less than was once recorded has lost the rest."""
        grown = {
            name: contents
            for name, contents in self._files.contents.items()
            if contents.rows >= self._recorded.get(name, NOTHING).rows
        }
        self.context.run.notes[NOTE] = self._recorded | grown
