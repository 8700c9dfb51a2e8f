"""The `wandb.Run` behind a script's run: started, reopened after a fault, and finished."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import wandb

from ..._utils.problems import Reporter
from ...backends.wandb import opening, run_folder
from ...backends.wandb.arguments import settings_of
from ...backends.wandb.bulk import Bulk
from ...backends.wandb.sync import sync_command
from .uploads import Uploads

if TYPE_CHECKING:
    from wandb.sdk.wandb_run import Run

TIMEOUT = 60.0
# They say how a run begins, or what the reopened one has from its config.
_ONLY_AT_FIRST = (
    "fork_from",
    "resume_from",
    "config_include_keys",
    "config_exclude_keys",
    "reinit",
)


class RealRun:
    """Outlives a failure of W&B's service process, after which its client never recovers a run.

    Attributes:
        metrics: The arguments of each `define_metric` so far.
        is_the_modules: Whether it began as `wandb.run`, and not beside that.
        on_start: Gets each `wandb.Run` that takes the place of a broken one.
    """

    def __init__(self, real: Run, arguments: dict[str, Any], why_offline: str | None) -> None:
        self.reporter = Reporter()
        self.metrics: list[tuple[tuple[Any, ...], dict[str, Any]]] = []
        self.on_start: Callable[[Run], None] = lambda real: None
        self.uploads = Uploads()
        self.is_broken = False
        self.is_the_modules = wandb.run is real
        self._arguments = arguments
        self._folders: list[str] = []
        self._process = os.getpid()
        self._sender: int | None = None
        self._take(real, why_offline)

    @property
    def is_called_by_the_script(self) -> bool:
        """And neither by the worker that makes the script's calls, nor in a forked child."""
        return self._sender != threading.get_ident() and self._process == os.getpid()

    @contextlib.contextmanager
    def sending(self) -> Iterator[None]:
        self._sender = threading.get_ident()
        try:
            yield
        finally:
            self._sender = None

    def next_step(self) -> int:
        """Just after the start. Offline, W&B learns of the earlier rows only at the sync."""
        real = self.real
        if not real.offline:  # `run.step` may stay 0 until the first row.
            return int(real.summary.get("_step", -1)) + 1
        goes_on = real.settings.resume in ("allow", "must", "auto")
        return run_folder.next_row_number(real.settings.sync_file) if goes_on else 0

    def note_fault(self, error: BaseException) -> bool:
        """Whether the error has broken the run."""
        self.is_broken |= (is_fault := opening.is_service_fault(error))
        return is_fault

    def reopen(self) -> int:
        """Returns the first step that it lacks."""
        broken = self.real
        arguments = {k: v for k, v in self._arguments.items() if k not in _ONLY_AT_FIRST}
        arguments |= {"id": broken.id, "resume": "allow", "config": dict(broken.config)}
        opening.abandon(broken)
        with contextlib.suppress(OSError):
            run_folder.set_torn_end_aside(Path(broken.settings.sync_file))
        if not self.is_the_modules:
            arguments["reinit"] = "create_new"
        self._take(*opening.start_scripts_run(arguments, TIMEOUT))
        self.on_start(self.real)
        for args, kwargs in self.metrics:
            self.real.define_metric(*args, **kwargs)
        self.is_broken = False
        advice = f" Upload it with: {self._sync_command()}" if self.real.offline else ""
        self.reporter.report("reopened", f"W&B's service failed, so its run was reopened.{advice}")
        return self.next_step()

    def finish(self, finish: Callable[[], object]) -> None:
        self.uploads.wait(self.real)
        try:
            finish()
        except Exception as error:
            is_late = isinstance(error, TimeoutError)
            is_asked_for = is_late and settings_of(self._arguments).get("finish_timeout_raises")
            if is_asked_for or not (is_late or self.note_fault(error)):
                raise
            self.reporter.report(
                "unsynced",
                f"The upload to W&B {'timed out' if is_late else 'failed'} at the end of the run. "
                f"Upload the rest with: {self._sync_command()}",
            )

    def _take(self, real: Run, why_offline: str | None) -> None:
        self.real, self.bulk = real, Bulk(real)
        self._folders.append(real.settings.sync_dir)
        if why_offline is not None:
            self.reporter.report(
                "offline",
                f"The W&B run is kept offline, because {why_offline}. "
                f"Upload it later with: {self._sync_command()}",
            )

    def _sync_command(self) -> str | None:
        *earlier, last = self._folders
        unsynced = (one for one in earlier if Path(one).name.startswith("offline-"))
        first = None if self._arguments.get("resume") else self._folders[0]
        return sync_command([*filter(run_folder.awaits_its_sync, unsynced), last], first)
