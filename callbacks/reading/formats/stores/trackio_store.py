"""The runs of a Trackio project, which is one SQLite file."""

import functools
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from ...._utils.config import flatten_config
from ...._utils.growing_files import Rewound
from ....backends.shared.names import folder_name
from ....values.text import Text
from ....values.value import Value
from ... import columns
from ...reader import About, Entry, LogReader, Wanted, open_status
from .. import media
from . import trackio_dump
from .databases import Copies, Listed

TABLES = {"metrics", "configs"}


def runs_in(path: Path) -> list[Listed]:
    return [Listed(run_id, run["name"], run_id) for run_id, run in _PROJECTS.of(path).items()]


class TrackioReader(LogReader):
    def __init__(
        self, path: Path, scalars: Wanted | None, entries: Wanted | None, store: Path, run_id: str
    ) -> None:
        super().__init__(path, scalars, entries)
        self._store, self._run_id = store, run_id

    def begin(self) -> None:
        super().begin()
        self._run: dict[str, Any] | None = None

    def read_as_written(self) -> Iterator[Any]:
        if (run := _PROJECTS.of(self._store)[self._run_id]) is self._run:
            return
        if self._run is not None:
            raise Rewound
        config, about, rows = run["config"] or {}, self.found, columns.RowsBuilder()
        about.name, about.status = run["name"], config.get("_Status", "unknown").split()[0]
        about.config = flatten_config({k: v for k, v in config.items() if not k.startswith("_")})
        with run["rows"].open() as file:
            for row in map(json.loads, file):
                step, time = (
                    row.pop("step"),
                    datetime.fromisoformat(row.pop("timestamp")).timestamp(),
                )
                numbers = {}
                for name, value in row.items():
                    key = name.removeprefix("__")  # Trackio puts it before a name such as `step`.
                    if isinstance(value, int | float):
                        numbers[key] = value
                    elif value is not None:
                        yield Entry(step, columns.NO_EPOCH, time, key, *self._typed(value))
                rows.add(step, columns.NO_EPOCH, time, numbers)
                if rows.is_full:
                    yield from rows.take()
        yield from rows.take()
        self._run = run

    def about(self) -> About:
        if (about := super().about()).status in ("open", "running"):
            project = self._store.parent / "fit-callbacks" / folder_name(self._store.stem)
            about.status = open_status(project / folder_name(about.name))
        return about

    def _typed(self, value: Any) -> tuple[str, Callable[[], Value] | None]:
        if isinstance(value, str):
            return "text", functools.partial(Text.normal, text=value)
        is_typed = isinstance(value, dict) and "_type" in value
        kind = str(value["_type"]).removeprefix("trackio.") if is_typed else type(value).__name__
        if kind == "markdown":
            return "text", functools.partial(Text.normal, text=value["_value"])
        return kind, functools.partial(self._picture, value) if kind == "image" else None

    def _picture(self, value: dict[str, Any]) -> Value:
        folder = self._store.resolve().parent / "media"
        if not (path := (folder / value["file_path"]).resolve()).is_relative_to(folder.resolve()):
            raise ValueError("its file is outside the store's folder")
        caption = value.get("caption")
        return media.pictures([path.read_bytes()], [str(caption)] if caption else None)


def _dumped(copy: Path) -> dict[str, dict[str, Any]]:
    """Each run's name, settings and file of rows, by its id."""
    if importlib.util.find_spec("trackio") is None:
        raise ModuleNotFoundError("Reading Trackio's store needs Trackio. Run: pip install trackio")
    # With the user's own settings, Trackio might fetch its projects from the Hub.
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("TRACKIO_", "SPACE_"))}
    done = subprocess.run(
        [sys.executable, trackio_dump.__file__, copy.stem],
        env={**kept, "TRACKIO_DIR": str(copy.parent), "HF_HUB_OFFLINE": "1"},
        capture_output=True,
    )
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ValueError(f"Trackio cannot read it ({cause})")
    runs = json.loads((copy.parent / "runs.json").read_text())
    return {run["id"]: run | {"rows": copy.parent / f"{n}.jsonl"} for n, run in enumerate(runs)}


_PROJECTS = Copies(_dumped)
