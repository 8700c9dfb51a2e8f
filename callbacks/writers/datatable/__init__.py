"""The datatables backend."""

from ...engine.runs import Ledger
from ...engine.writer import Context, Writer
from ...rules.modes import Mode
from ...tables.format import tables_ledger
from ..folder_backend import FolderBackend


class DatatableBackend(FolderBackend):
    label = "the datatables"

    def ledger(self, mode: Mode) -> Ledger:
        return tables_ledger(self.root(mode).joinpath)

    def writer(self, context: Context) -> Writer:
        from .writer import DatatableWriter

        self.report_stand_in(context.mode)
        return DatatableWriter(context, self.ledger(context.mode))
