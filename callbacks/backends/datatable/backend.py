"""Says where a run's datatables go, and makes their writer."""

from pathlib import Path

from ...metrics.export.backend import Writer
from ...metrics.export.context import RunContext
from ...runs.store import TABLES_RECORD
from ...runs.tables.format import table_files
from ..shared.folder_backend import FolderBackend


class DatatableBackend(FolderBackend):
    label = "the datatables"
    record_file = TABLES_RECORD

    def holds_logs(self, folder: Path) -> bool:
        return bool(table_files(folder))

    def writer(self, context: RunContext) -> Writer:
        from .writer import DatatableWriter

        self.report_stand_in(context.mode)
        return DatatableWriter(context)
