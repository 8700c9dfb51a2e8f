"""Writes one run to Trackio, which is imported in the background."""

import os
import shlex
import tempfile
import time
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from ..._utils.config import Config
from ..._utils.storage import replace_file
from ...metrics.export.backend import Writer
from ...metrics.export.context import RunContext
from ...metrics.progress import Location
from ...values.array import Array
from ...values.item import Item
from ...values.kinds import KINDS
from ...values.notices import Alert, RunFile
from ...values.scalars.rows import Rows
from ..shared.files import files_of
from ..shared.names import Stems, safe_name
from ..shared.paths import short_path
from .private import TRACKIO, takes_typed_values

_REMOTE = ("TRACKIO_SPACE_ID", "TRACKIO_SERVER_URL")


class TrackioWriter(Writer):
    replay_target = "trackio"

    def __init__(self, context: RunContext, project: str, group: str | None) -> None:
        super().__init__(context)
        self._project, self._group = project, group
        self._stems = Stems()
        self._last_step = context.progress.step
        self._status = "open"
        self._stored_config: Config | None = None

    def open(self) -> None:
        from trackio.utils import TRACKIO_DIR, resolve_media_path

        from .store import open_store, stamps

        TRACKIO.check_version()
        self._takes_typed_values = takes_typed_values()
        self.context.claim_folder()
        run = self.context.run
        self._store = open_store(self._project, run.name, run.id)
        self._created = run.notes.setdefault("created", stamps([time.time()])[0])
        self._group = run.notes["group"] = self._group or run.notes.get("group")
        self._files = resolve_media_path(self._project, "files", safe_name(run.name))
        self.files_folder = short_path(self._files)
        command = f"trackio show --project {shlex.quote(self._project)}"
        if "TRACKIO_DIR" in os.environ:
            command = f"TRACKIO_DIR={shlex.quote(short_path(TRACKIO_DIR))} {command}"
        self.location = Location("Trackio", short_path(TRACKIO_DIR), command)
        for name in filter(os.environ.get, _REMOTE if self.context.mode == "online" else ()):
            self.context.warn_once(
                "remote",
                f"TrackioCallback writes to this machine's store, though {name} is set. "
                "Upload the project with `trackio sync`.",
            )

    def held_from(self, step: int) -> dict[tuple[int, str], float]:
        return {
            (row["step"], key.removeprefix("__")): value
            for row in self._store.rows()
            if row["step"] >= step
            for key, value in row.items()
            if key != "step" and isinstance(value, int | float)
        }

    def write(self, rows: Rows) -> None:
        from .scalars import metrics_of

        self._log(metrics_of(rows), rows.steps.tolist(), rows.times)

    def takes(self, kind: str) -> bool:
        return kind in (*KINDS, RunFile.kind)

    def write_item(self, item: Item) -> None:
        from .media import Place, media_row
        from .scalars import name_of

        step, _, when, key, value = item
        if isinstance(value, Alert):
            self._store.alert(key, value.text, step, when)
        elif isinstance(value, RunFile):
            replace_file(self._files / key, value.text.encode())
        elif isinstance(value, Array) or not self._takes_typed_values:
            folder = "arrays" if isinstance(value, Array) else "values"
            stem = f"{folder}/{self._stems.of(key, step)}"
            files = {stem + ending: content for ending, content in files_of(value).items()}
            for name, content in files.items():
                replace_file(self._files / name, content)
            self._log([{name_of(key): next(iter(files))}], [step], [when])
            self._stems.use(key, step)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                place = Place(self._project, safe_name(self.context.run.name), step, Path(scratch))
                self._log([media_row(name_of(key), value, place)], [step], [when])

    def flush(self) -> None:
        """Trackio takes hyperparameters only beside a row, which may be empty."""
        if self._config() != self._stored_config:
            self._log([{}], [self._last_step], [time.time()])

    def close(self, error: BaseException | None) -> None:
        self._status = self.context.run.closing_status + self.context.run.loss_remark
        self.flush()

    def _log(self, rows: list[dict[str, Any]], steps: list[int], times: ArrayLike) -> None:
        config = self._config()
        self._store.log(rows, steps, times, None if config == self._stored_config else config)
        self._stored_config, self._last_step = config, steps[-1]

    def _config(self) -> Config:
        """Names that start with `_` are Trackio's own, and it hides them."""
        run = self.context.run
        named = {f"config/{k}" if k.startswith("_") else k: v for k, v in run.config.items()}
        group = self._group or (run.trial and run.trial.sweep)
        return {**named, "_Group": group, "_Created": self._created, "_Status": self._status}
