"""The tracker that passes on to the callbacks what a script gives to `accelerator.log`."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from accelerate import Accelerator
from accelerate.tracking import GeneralTracker

from ..._utils.config import flatten_config
from ..._utils.problems import Reporter, describe
from ...backends.destination import handle_of
from ...backends.wandb.backend import NoRun, WandbBackend
from ...backends.wandb.callback import WandbCallback
from ...hooks.runner import as_callbacks
from ...writers.script_run import ScriptRun
from ..frames import callers, receiver_of, variables_of
from ..lightning.wandb_media import as_images, as_table
from .private import ACCELERATE, INIT_ARGUMENTS

_LABEL = "AccelerateTracker"
_UNSEEN = (
    "W&B gets neither the project nor the init_kwargs of init_trackers(), because that has not "
    "called the AccelerateTracker, as in older versions of Accelerate with no config=. Give them "
    "to the WandbCallback, or to callbacks.standard()."
)


class AccelerateTracker(GeneralTracker):  # type: ignore[misc]
    """Takes the place of `log_with="wandb"`. Keys and steps are written as the script gives them.

    With a `WandbCallback` among the callbacks, its name is `"wandb"`. That callback then gets the
    project and the `init_kwargs` of `init_trackers`, where it has no such argument of its own.

    Args:
        callbacks: One callback or a list.

    Example:
        accelerator = Accelerator(log_with=callbacks.AccelerateTracker(callbacks.standard()))
    """

    requires_logging_directory = False

    def __init__(self, callbacks: object) -> None:
        ACCELERATE.check_version()
        self._callbacks = as_callbacks(callbacks)
        self._wandb = next((c for c in self._callbacks if isinstance(c, WandbCallback)), None)
        self.name = "callbacks" if self._wandb is None else "wandb"
        self._script: ScriptRun | None = None
        self._has_finished = False
        self._reporter = Reporter()
        super().__init__()

    @property
    def tracker(self) -> Any:
        """The `wandb.Run`, or else an object that does nothing."""
        return NoRun() if self._wandb is None else self._wandb.run

    run = tracker

    def start(self) -> None:
        if self._script is not None:
            self._script.finish()
        self._script, self._has_finished = ScriptRun(self._callbacks, _LABEL), False
        if self._wandb is not None:
            self._pass_on(self._script, handle_of(self._wandb).backend)
        self._script.open()

    def store_init_configuration(self, values: object) -> None:
        if self._has_finished:  # Older versions of Accelerate do not call `start`.
            self.start()
        self._started().log_config(flatten_config(values))

    def log(
        self, values: Mapping[str, Any], step: int | None = None, commit: bool | None = None
    ) -> None:
        """It waits for no device. With no step, it counts as `wandb.log` does."""
        self._started().log(values, step, commit)

    def log_images(self, values: Mapping[str, Any], step: int | None = None, **more: Any) -> None:
        """Each key has a list of images."""
        for key, images in values.items():
            with self._warning_of_errors(key):
                self.log(as_images(key, images, {}), step, **more)

    def log_table(
        self,
        table_name: str,
        columns: list[str] | None = None,
        data: Any = None,
        dataframe: Any = None,
        step: int | None = None,
        **more: Any,
    ) -> None:
        with self._warning_of_errors(table_name):
            self.log({table_name: as_table(columns, data, dataframe)}, step, **more)

    def finish(self) -> None:
        if self._script is not None:
            self._script.finish()
            self._has_finished = True

    def _started(self) -> ScriptRun:
        if self._script is None:
            self.start()
        assert self._script is not None
        return self._script

    @contextlib.contextmanager
    def _warning_of_errors(self, key: str) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError, LookupError, AttributeError, OSError) as error:
            self._reporter.report(
                key, f"{key!r} was not logged ({describe(error)}). Check the call's arguments."
            )

    def _pass_on(self, script: ScriptRun, backend: object) -> None:
        assert isinstance(backend, WandbBackend)
        if (arguments := _init_arguments()) is None:
            if "project" not in backend.arguments:
                self._reporter.report("unseen", _UNSEEN)
            return
        script.loop.run_name = arguments.pop("name", None)  # For every destination.
        if (config := arguments.pop("config", None)) is not None:
            script.log_config(flatten_config(config))
        backend.set_defaults(arguments)


def _init_arguments() -> dict[str, Any] | None:
    """What `init_trackers` would pass to `wandb.init`. None if it is not running."""
    for frame in callers():
        if frame.f_code.co_name == "init_trackers" and isinstance(receiver_of(frame), Accelerator):
            if INIT_ARGUMENTS.verify(variables := variables_of(frame)):
                given = (variables["init_kwargs"] or {}).get("wandb", {})
                return {"project": variables["project_name"], **given}
            return {}
    return None
