"""What the backends share that keep each run in a folder of its own."""

import os
from pathlib import Path

from ..._utils.modes import Mode
from ..._utils.problems import warn
from ..._utils.storage import as_folder, leaves_the_machine
from ...metrics.export.backend import Backend
from .paths import lasting_path


class FolderBackend(Backend):
    has_global_names = False

    def __init__(self, location: str, name: str | None) -> None:
        self.location = location
        self.name = name
        self._stand_in = os.fspath(lasting_path("runs"))

    def root(self, mode: Mode) -> Path:
        return as_folder(self._stand_in if self._stays_here(mode) else self.location)

    def folder_of(self, name: str, mode: Mode) -> Path:
        return self.root(mode) / name

    def report_stand_in(self, mode: Mode) -> None:
        if self._stays_here(mode):
            warn(
                f"Logging is in offline mode, so the files for {self.label} go to "
                f"{self._stand_in}, and not to {self.location}."
            )

    def _stays_here(self, mode: Mode) -> bool:
        return mode == "offline" and leaves_the_machine(self.location)
