"""The TensorBoard backend."""

from pathlib import Path

from ...engine.runs import Ledger
from ...engine.writer import Backend, Context, Writer


class TensorBoardBackend(Backend):
    label = "TensorBoard"

    def __init__(self, log_dir: str, name: str | None, shares_folder: bool = False) -> None:
        """With `shares_folder`, event files from another tool do not make the name taken."""
        self.log_dir = log_dir
        self.name = name
        self.shares_folder = shares_folder

    def ledger(self) -> Ledger:
        return Ledger(Path(self.log_dir).joinpath)

    def writer(self, context: Context) -> Writer:
        from .writer import TensorBoardWriter

        return TensorBoardWriter(context, self.log_dir, self.ledger(), self.shares_folder)
