"""The datatables backend."""

from pathlib import Path

from ...engine.runs import Ledger
from ...engine.writer import Backend, Context, Writer
from ...tables.format import tables_ledger


class DatatableBackend(Backend):
    label = "the datatables"

    def __init__(self, folder: str, name: str | None) -> None:
        self.folder = folder
        self.name = name

    def ledger(self) -> Ledger:
        return tables_ledger(Path(self.folder).joinpath)

    def writer(self, context: Context) -> Writer:
        from .writer import DatatableWriter

        return DatatableWriter(context, self.ledger())
