"""Writes one run's datatables, and its record with the hyperparameters."""

import contextlib
import shlex
import time

from ..._utils.config import Config
from ..._utils.problems import COMMAND
from ..._utils.storage import SECONDS_AN_OBJECT, cannot_append
from ...pipeline.export.backend import Writer
from ...pipeline.progress import Location
from ...runs.tables.contents import NOTE, recorded_contents
from ...runs.tables.format import ARTIFACTS, SCALARS, table_files
from ...runs.tables.reading import batches_of
from ...runs.tables.writing import TableFiles
from ...values.item import Item
from ...values.kinds import KINDS
from ...values.notices import RunFile
from ...values.scalars.rows import Rows
from ..shared.paths import short_path


class DatatableWriter(Writer):
    _files: TableFiles

    def open(self) -> None:
        run, step = self.context.run, self.context.keeps_through
        run.notes["closed"] = False
        folder = self.context.claim_folder()
        earlier = [path for _, table, path in table_files(folder) if table == SCALARS]
        # No other fit writes this run now, so what the record does not list is a killed one's.
        is_free = self.context.first_step is not None
        self._untidy = [p for p in earlier if is_free and p.name not in run.notes.get(NOTE, ())]
        self._began = time.time()
        self.rows_interval = SECONDS_AN_OBJECT if cannot_append(folder) else None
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

    def write(self, rows: Rows) -> None:
        self._files.add_rows(rows)

    def takes(self, kind: str) -> bool:
        return kind in (*KINDS, RunFile.kind)

    def write_item(self, item: Item) -> None:
        self._files.add_item(item)

    def close(self, error: BaseException | None) -> None:
        self._files.close()
        with contextlib.suppress(OSError):  # An evaluation may be writing to a newer one.
            self._files.tidy_up([p for p in self._untidy if p.stat().st_mtime < self._began])
        self.context.run.notes[NOTE] = recorded_contents(self._folder) | self._files.contents
        self.context.run.notes["closed"] = True
        self.context.save_record()
