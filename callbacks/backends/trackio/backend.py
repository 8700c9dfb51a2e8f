"""The Trackio backend."""

import importlib.util
import os
from pathlib import Path

from ..._utils.modes import Mode
from ..._utils.modules import loaded
from ...metrics.export.backend import Backend, Writer
from ...metrics.export.context import RunContext
from ..shared.names import folder_name


class TrackioBackend(Backend):
    label = "Trackio"
    has_global_names = False

    def __init__(self, project: str, name: str | None, group: str | None) -> None:
        self.name = name
        self._project, self._group = project, group

    def folder_of(self, name: str, mode: Mode) -> Path:
        return _root() / "fit-callbacks" / folder_name(self._project) / folder_name(name)

    def writer(self, context: RunContext) -> Writer:
        from .writer import TrackioWriter

        return TrackioWriter(context, self._project, self._group)


def check_installed() -> None:
    if importlib.util.find_spec("trackio") is None:
        raise ModuleNotFoundError(
            "Writing to Trackio needs the trackio extra of fit-callbacks. Run: pip install trackio",
            name="trackio",
        )


def _root() -> Path:
    """Trackio fixes it at its import, which is too slow for the training thread."""
    if (utils := loaded("trackio.utils")) is not None:
        return Path(utils.TRACKIO_DIR).absolute()
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    home = os.path.expandvars(os.path.expanduser(os.environ.get("HF_HOME", f"{cache}/huggingface")))
    return Path(os.environ.get("TRACKIO_DIR") or Path(home, "trackio")).absolute()
