"""The Weights & Biases backend."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._utils.modes import Mode
from ...metrics.export.backend import Backend, Writer
from ...metrics.export.context import RunContext
from ..shared.names import folder_name
from ..shared.paths import lasting_path
from .arguments import check_init_arguments, settings_of

_MODE_OF_VARIABLE: dict[str, Mode] = {
    "offline": "offline",
    "dryrun": "offline",
    "disabled": "disabled",
}


class WandbBackend(Backend):
    label = "W&B"

    def __init__(self, arguments: dict[str, Any], x_axis: str) -> None:
        self.x_axis = x_axis
        # Only what the user chose: any keyword would beat W&B's own variables.
        self.arguments = {name: value for name, value in arguments.items() if value is not None}
        self._own_arguments = self.arguments
        self.name = self.arguments.get("name")
        self._working_directory = Path(lasting_path("."))

    def check_arguments(self, may_import: bool) -> None:
        check_init_arguments(self.arguments, may_import)

    def set_defaults(self, defaults: dict[str, Any]) -> None:
        """A script's arguments of `wandb.init`, for those that the callback was not given."""
        given = {name: value for name, value in defaults.items() if value is not None}
        self.arguments = given | self._own_arguments

    def mode(self) -> Mode:
        return _MODE_OF_VARIABLE.get(os.environ.get("WANDB_MODE", "").strip().lower(), "online")

    def folder_of(self, name: str, mode: Mode) -> Path:
        project = self.arguments.get("project") or os.environ.get("WANDB_PROJECT") or "default"
        inside = Path("wandb", "fit-callbacks", folder_name(project), folder_name(name))
        folder, earlier = self._root() / inside, self._working_directory / inside
        # A run that began before `dir` was given goes on.
        has_moved = folder != earlier and not folder.exists() and earlier.exists()
        return earlier if has_moved else folder

    def writer(self, context: RunContext) -> Writer:
        from .writer import WandbWriter

        return WandbWriter(context, self.arguments, self.x_axis, str(self._root()))

    def _root(self) -> Path:
        """W&B itself stays in the first working directory that it has seen."""
        given = self.arguments.get("dir") or settings_of(self.arguments).get("root_dir")
        return self._working_directory / os.path.expanduser(
            given or os.environ.get("WANDB_DIR", "")
        )


class NoRun:
    """Stands in for a `wandb.Run` where nothing is written. Whatever is done to it does nothing."""

    def __getattr__(self, name: str) -> "NoRun":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> "NoRun":
        return self

    def __getitem__(self, key: object) -> "NoRun":
        return self

    def __setitem__(self, key: object, value: object) -> None:
        pass

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __enter__(self) -> "NoRun":
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "<no W&B run>"
