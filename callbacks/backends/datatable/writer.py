"""Writes one run's datatables, and its record with the hyperparameters."""

import shlex

from ..._utils.config import Config
from ..._utils.problems import COMMAND
from ...pipeline.export.backend import Writer
from ...pipeline.progress import Location
from ...runs.tables.format import ARTIFACTS, SCALARS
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
        self.context.run.notes["closed"] = True
        self.context.save_record()
