"""Writes one run's datatables, and its record with the hyperparameters."""

import shlex

from ...engine.items import Item
from ...engine.progress import Location
from ...engine.rows import Rows
from ...engine.runs import Ledger
from ...engine.writer import Context, Writer
from ...rules.config import Config
from ...rules.problems import COMMAND
from ...tables.format import table_files
from ...tables.writing import TableFiles
from ..paths import short_path


class DatatableWriter(Writer):
    _files: TableFiles

    def __init__(self, context: Context, ledger: Ledger) -> None:
        super().__init__(context)
        self._ledger = ledger

    def open(self) -> None:
        run, step = self.context.run, self.context.first_step
        run.notes["closed"] = False
        folder = self._ledger.claim(run, is_taken=lambda folder: bool(table_files(folder)))
        self._files = TableFiles(folder, replaces_from=None if step is None else step + 1)
        where = short_path(folder)
        self.location = Location("Datatables", where, f"{COMMAND} show {shlex.quote(where)}")

    def write_config(self, config: Config) -> None:
        self._ledger.save(self.context.run)

    def write(self, rows: Rows) -> None:
        self._files.add_rows(rows)

    def write_item(self, item: Item) -> None:
        self._files.add_item(item)

    def close(self, error: BaseException | None) -> None:
        self._files.close()
        self.context.run.notes["closed"] = True
        self._ledger.save(self.context.run)
