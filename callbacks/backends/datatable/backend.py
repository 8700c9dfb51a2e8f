"""The datatables backend."""

from ..._utils.modes import Mode
from ...pipeline.export.backend import Context, Writer
from ...runs.run import Ledger
from ...runs.tables.format import tables_ledger
from ..shared.folder_backend import FolderBackend


class DatatableBackend(FolderBackend):
    label = "the datatables"

    def ledger(self, mode: Mode) -> Ledger:
        return tables_ledger(self.root(mode).joinpath)

    def writer(self, context: Context) -> Writer:
        from .writer import DatatableWriter

        self.report_stand_in(context.mode)
        return DatatableWriter(context, self.ledger(context.mode))
