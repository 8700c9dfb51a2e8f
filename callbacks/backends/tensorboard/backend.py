"""Says where a run's event files go, and makes their writer."""

from pathlib import Path

from ...metrics.export.backend import Writer
from ...metrics.export.context import RunContext
from ..shared.folder_backend import FolderBackend
from .private import TENSORBOARD


class TensorBoardBackend(FolderBackend):
    label = "TensorBoard"

    def __init__(self, log_dir: str, name: str | None, shares_folder: bool = False) -> None:
        """With `shares_folder`, event files from another tool do not make the name taken."""
        super().__init__(log_dir, name)
        self.shares_folder = shares_folder
        # For keys that share a chart: its tag, and the folder of their own inside the run's.
        self.lines: dict[str, tuple[str, str]] = {}

    def holds_logs(self, folder: Path) -> bool:
        from .event_files import holds_events

        return not self.shares_folder and holds_events(folder)

    def writer(self, context: RunContext) -> Writer:
        from .writer import TensorBoardWriter

        TENSORBOARD.check_version()
        self.report_stand_in(context.mode)
        return TensorBoardWriter(context, self.root(context.mode), self.lines)
