"""The `.wandb` files that W&B's client keeps, offline or not."""

import fnmatch
import functools
import glob
import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ..._utils.config import flatten_config
from ..._utils.problems import warn
from ..._utils.storage import names_in
from ...backends.shared.names import folder_name
from ...backends.wandb import log_file
from ...backends.wandb.private import WANDB, record_type
from ...backends.wandb.run_folder import start_of
from ...runs.store import RUN_RECORD
from ...runs.trial import PRUNED
from ...values.keys import HIGHEST, LOWEST, OWN_AXES
from ...values.table import Table
from ...values.text import Text
from ...values.value import Value
from ...writers.summary.as_values import histogram_of
from .. import columns
from ..goodput import goodput_in
from ..reader import About, Entry, LogReader, is_step, open_status, text_files
from . import media
from .datatables import record_in

_PREEMPTED = 143
_OWN_FILES = re.compile(r"wandb-|requirements\.txt")
_COUNTS_STEPS = re.compile(r"(?i)(step|iter|iteration|update)s?$")
_OUR_AXES = {name: epoch for epoch, name in OWN_AXES.items()}


def run_files(path: Path) -> list[Path]:
    """A run has a folder for each time that it was opened. `path` is one of them, or one file."""
    if not path.is_dir():
        return [path]
    name = next(name for name in names_in(path) if name.endswith(".wandb"))
    run_id, home = id_of(name), path.resolve()
    folders = {home, *(home.parent / n for n in names_in(home.parent) if f"-{run_id}" in n)}
    found = [folder / name for folder in folders if (folder / name).exists()]
    return sorted(found, key=lambda file: start_of(file.parent.name))


def id_of(name: str) -> str:
    return name.removeprefix("run-").removesuffix(".wandb")


class WandbReader(LogReader):
    def begin(self) -> None:
        super().begin()
        self.found.status = "open"
        self._is_pruned = False
        self._offsets: dict[Path, int] = {}
        self._summary: dict[str, Any] = {}
        self._logged: set[str] = set()
        self._is_ours = False
        self._settings: dict[str, Any] = {}
        self._axes: dict[str, str] = {}  # From `define_metric`, by a key's pattern.
        self._axes_of_keys: dict[str, str] = {}
        self._places: dict[str, int] = {}  # Each axis's latest value.

    def read_as_written(self) -> Iterator[Any]:
        if (record_class := record_type()) is None:
            raise ValueError(f"{self.path} cannot be read with wandb {WANDB.version}.")
        rows = columns.RowsBuilder()
        for path in run_files(self.path):
            with path.open("rb") as file:
                if not log_file.MAGIC.startswith(file.read(len(log_file.MAGIC))):
                    raise ValueError(
                        f"{path} is damaged, or is not a W&B run file. Restore it from a copy, if "
                        "you have one."
                    )
                for payload, end in log_file.records(file, self._offsets.get(path, 0)):
                    self._offsets[path] = end
                    if payload is None:
                        warn(f"{path} is damaged before byte {end:,}. The rest was read.")
                    elif (record := record_class.FromString(payload)).HasField("history"):
                        yield from self._add_row(record.history, rows, path.parent / "files")
                    elif record.HasField("summary"):
                        self._summary |= _leaves(_tree(record.summary.update))
                    else:
                        self._note(record)
                    if rows.is_full:
                        yield from rows.take()
        if self.found.status != "open":  # The summary is written just before its row.
            self._add_summary(rows)
        yield from rows.take()
        self.found.config = flatten_config(self._settings)

    def about(self) -> About:
        about, file = super().about(), run_files(self.path)[-1]
        is_open = about.status == "open"
        # Only an open run is worth a look at every record, in case it was renamed.
        name = "*" if is_open else glob.escape(folder_name(about.name))
        for path in file.parent.parent.glob(f"fit-callbacks/*/{name}/{RUN_RECORD}"):
            if (run := record_in(path)) and id_of(file.name) in (run.id, run.backend_id):
                status = open_status(path.parent) if is_open else about.status
                return replace(about, status=status, goodput=goodput_in(run), record=run)
        return about

    def files(self) -> dict[str, Path]:
        found = (text_files(path.parent / "files").items() for path in run_files(self.path))
        return {name: path for one in found for name, path in one if not _OWN_FILES.match(name)}

    def facts(self) -> dict[str, Any]:
        listed = run_files(self.path)[-1].parent / "files" / "requirements.txt"
        text = listed.read_text(errors="replace") if listed.exists() else ""
        versions = re.findall(r"(?m)^([\w.-]+)==(\S+)", text)
        return {f"versions/{name.lower()}": version for name, version in versions} | super().facts()

    def _note(self, record: Any) -> None:
        kind, about = record.WhichOneof("record_type"), self.found
        if kind == "run":
            about.name, about.status = record.run.display_name or record.run.run_id, "open"
            self._is_pruned = PRUNED in record.run.tags
            if record.run.git.commit:
                about.facts["git/commit"] = record.run.git.commit
        if kind in ("run", "config"):
            self._settings |= _tree((record.run if kind == "run" else record).config.update)
            self._settings.pop("_wandb", None)
        elif kind == "metric" and _COUNTS_STEPS.search(record.metric.step_metric):
            self._axes[record.metric.name or record.metric.glob_name] = record.metric.step_metric
            self._axes_of_keys = {}
        elif kind == "exit" and self._is_pruned:
            about.status = PRUNED
        elif kind == "exit":
            code = record.exit.exit_code
            about.status = "preempted" if code == _PREEMPTED else "failed" if code else "finished"

    def _add_row(self, history: Any, rows: columns.RowsBuilder, files: Path) -> Iterator[Entry]:
        row = dict(_leaves(_tree(history.item)))
        self._logged.update(row)
        time, epoch = row.get("_timestamp", math.nan), columns.NO_EPOCH
        self._places["_step"] = int(row.get("_step", history.step.num))
        ours = next((axis for axis in ("step", *_OUR_AXES) if axis in row), None)
        if ours and "attempt" in row and ours in {*self._axes.values(), *_OUR_AXES}:
            epoch = _OUR_AXES.get(ours) or row.pop("epoch", epoch)
            del row["attempt"]
            self._is_ours = True
        else:
            ours = None
        for axis in {*self._axes.values(), *filter(None, [ours])}:
            if is_step(row.get(axis)):
                self._places[axis] = int(row.pop(axis))
        numbers: dict[int, dict[str, float]] = {}
        for key, value in row.items():
            if not key.startswith("_") and value is not None:
                step = self._places.get(ours or self._axis_of(key), 0)
                if isinstance(value, int | float):
                    numbers.setdefault(step, {})[key] = value
                else:
                    yield Entry(step, epoch, time, key, *_typed_value(value, files))
        for step, values in numbers.items():
            rows.add(step, epoch, time, values)

    def _add_summary(self, rows: columns.RowsBuilder) -> None:
        """A result that is only in the summary counts as logged at the latest step."""
        summary, self._summary = self._summary, {}
        for key, value in summary.items():
            is_derived = key.startswith(("_", LOWEST, HIGHEST)) or key in self._logged
            if isinstance(value, int | float) and not (is_derived or self._is_ours):
                step = self._places.get(self._axis_of(key), 0)
                rows.add(step, columns.NO_EPOCH, math.nan, {key: value})

    def _axis_of(self, key: str) -> str:
        if key not in self._axes_of_keys:
            globs = (axis for glob, axis in self._axes.items() if fnmatch.fnmatchcase(key, glob))
            self._axes_of_keys[key] = self._axes.get(key) or next(globs, "_step")
        return self._axes_of_keys[key]


def _tree(items: Any) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    values = json.loads(f"[{','.join([item.value_json for item in items])}]")
    for item, value in zip(items, values, strict=True):
        *parents, name = item.nested_key or [item.key]
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = value
    return tree


def _leaves(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """W&B shows a dict's values under dotted names."""
    for name, value in tree.items():
        if isinstance(value, dict) and "_type" not in value:
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _typed_value(value: Any, files: Path) -> tuple[str, Callable[[], Value] | None]:
    if isinstance(value, str):
        return "text", functools.partial(Text.normal, text=value)
    if isinstance(value, list):
        return "list", None
    kind = re.sub(r"s?(-file|/separated)?$", "", value["_type"], count=1)
    if kind == "histogram" and "bins" in value:
        edges, counts = np.array(value["bins"], float), np.array(value["values"])
        return kind, functools.partial(histogram_of, edges[0], edges[1:], counts)
    several = value.get("audio") or value.get("videos") or [value]
    names = value.get("filenames") or [one.get("path", "") for one in several]
    captions = value.get("captions") or ([value["caption"]] if value.get("caption") else None)

    def contents() -> list[bytes]:
        if any(name.startswith("/") or ".." in PurePosixPath(name).parts for name in names):
            raise ValueError("its file is outside the run's folder")
        return [(files / name).read_bytes() for name in names]

    if kind == "image" or (kind == "video" and names[0].endswith(".gif")):
        return kind, lambda: media.pictures(contents(), captions and list(map(str, captions)))
    if kind == "audio":
        return kind, lambda: media.sounds(contents())
    if kind == "table":
        return kind, lambda: _table(json.loads(contents()[0]))
    return kind, None


def _table(content: dict[str, Any]) -> Value:
    rows = [
        [json.dumps(c) if isinstance(c, dict | list) else c for c in r] for r in content["data"]
    ]
    return Table.normal(columns=list(map(str, content["columns"])), rows=rows)
