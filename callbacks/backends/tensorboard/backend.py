"""The TensorBoard backend."""

from ..._utils.modes import Mode
from ...pipeline.export.backend import Context, Writer
from ...runs.run import Ledger
from ..shared.folder_backend import FolderBackend


class TensorBoardBackend(FolderBackend):
    label = "TensorBoard"

    def __init__(self, log_dir: str, name: str | None, shares_folder: bool = False) -> None:
        """With `shares_folder`, event files from another tool do not make the name taken."""
        super().__init__(log_dir, name)
        self.shares_folder = shares_folder

    def ledger(self, mode: Mode) -> Ledger:
        return Ledger(self.root(mode).joinpath)

    def writer(self, context: Context) -> Writer:
        from .writer import TensorBoardWriter

        self.report_stand_in(context.mode)
        root, ledger = self.root(context.mode), self.ledger(context.mode)
        return TensorBoardWriter(context, root, ledger, self.shares_folder)
