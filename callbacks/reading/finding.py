"""Finds the runs under a path, and the reader of each."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .._utils.problems import describe, warn
from .._utils.storage import as_folder, is_remote, names_in, walk
from ..runs.store import RECORD_FILES, TABLES_RECORD
from ..runs.tables.format import ARTIFACTS, is_table_file
from ..values.spelling import nearest_names
from .formats import csv_log, trainer_state, wandb_log
from .formats.datatables import DatatableReader, record_in
from .formats.events import folders
from .formats.events.reader import EventReader
from .reader import Reader

_FORMATS = "event files, W&B run, CSVLogger file or trainer_state.json"


class NoRunError(FileNotFoundError):
    """The path is there, and has no logs."""


class Found(NamedTuple):
    path: Path
    reader: type[Reader]


def find_runs(location: str | os.PathLike[str]) -> list[Found]:
    """`location` is a run, a folder with runs anywhere under it, or a glob. Raises for none."""
    path = as_folder(location)
    if path.exists():
        found = [_file_run(path)] if path.is_file() else list(_runs_under(path))
    elif matches := _matches(path):
        found = [run for match in matches for run in _runs_matched(match)]
    else:
        raise FileNotFoundError(f"{path} is not a folder or a file.{_nearest_paths(path)}")
    if not found:
        raise NoRunError(
            f"{path} holds no datatables, and no {_FORMATS}. Pass the folder that a logger writes "
            "to, or add callbacks.DatatableCallback() to a fit."
        )
    return without_copies(found)


def only_datatables_in(folder: Path) -> Found | None:
    """Where one run is wanted, a folder with just one of these means it, whatever else it holds."""
    names = names_in(folder)
    if TABLES_RECORD in names or any(map(is_table_file, names)):
        return Found(folder, DatatableReader)
    records = list(folder.glob(f"*/{TABLES_RECORD}")) if names else []
    return Found(records[0].parent, DatatableReader) if len(records) == 1 else None


def run_at(path: Path) -> Found:
    return own_run(path) or Found(path, DatatableReader)  # Its writer may be about to begin.


def own_run(path: Path) -> Found | None:
    """The run that is at this very path."""
    if path.is_file():
        return _file_run(path)
    _, inner, files = next(walk(path), (path, [], []))
    found = _runs_in(path, inner, files)
    return found[0] if len(found) == 1 else None


def without_copies(found: list[Found]) -> list[Found]:
    """One fit may have written several formats, and W&B a folder for each of its attempts."""
    order: list[type[Reader]] = [DatatableReader, EventReader, wandb_log.WandbReader]
    ids = {run: _id_of(run) for run in found}
    best: dict[str, int] = {}
    for run, run_id in ids.items():
        if run_id is not None:
            best[run_id] = min(best.get(run_id, len(order)), order.index(run.reader))
    kept: dict[object, Found] = {}
    for run, run_id in ids.items():
        if run_id is None or order.index(run.reader) == best[run_id]:
            home, is_wandbs = run.path.resolve(), run.reader is wandb_log.WandbReader
            kept.setdefault((home.parent, run_id) if is_wandbs else home, run)
    return list(kept.values())


def _id_of(run: Found) -> str | None:
    if run.reader is wandb_log.WandbReader:
        names = names_in(run.path) or [run.path.name]
        return wandb_log.id_of(next(name for name in names if name.endswith(".wandb")))
    if run.reader in (DatatableReader, EventReader):
        records = filter(None, (record_in(run.path / name) for name in RECORD_FILES))
        return next((record.id for record in records), None)
    return None


def _runs_under(root: Path) -> Iterator[Found]:
    parts: set[Path] = set()
    for folder, inner, files in walk(root):
        if folder in parts:
            continue
        try:
            found = _runs_in(folder, inner, files)
            reader = found[0].reader if found else None
            if reader in (DatatableReader, EventReader) and inner:
                parts |= {part.folder for part in folders.parts_of(folder)}
        except OSError as error:
            warn(f"{folder} was left out, because it cannot be read ({describe(error)}).")
            continue
        if reader is wandb_log.WandbReader:
            inner.clear()  # Its `files` may hold copies of other logs.
        elif reader is not None or ("runs" in inner and folders.has_a_trainers_events(folder)):
            is_checkpoint = trainer_state.CHECKPOINT.fullmatch
            inner[:] = [name for name in inner if not is_checkpoint(name) and name != ARTIFACTS]
        yield from found


def _runs_in(folder: Path, inner: list[str], files: list[str]) -> list[Found]:
    """Of several formats in one folder, the first here holds the most."""
    if TABLES_RECORD in files or any(map(is_table_file, files)):
        return [Found(folder, DatatableReader)]
    is_keras_run = set(folders.KERAS_FOLDERS) <= set(inner) and folders.is_keras_run(folder)
    if is_keras_run or any("tfevents" in name for name in files):
        return [Found(folder, EventReader)]
    if any(name.endswith(".wandb") for name in files):
        return [Found(folder, wandb_log.WandbReader)]
    has_checkpoints = any(map(trainer_state.CHECKPOINT.fullmatch, inner))
    if trainer_state.NAME in files or (has_checkpoints and trainer_state.states_in(folder)):
        if "runs" in inner and folders.has_a_trainers_events(folder):
            return []  # Those have the same values, and all of the arguments.
        return [Found(folder, trainer_state.TrainerStateReader)]
    logs = filter(csv_log.is_csv_log, (folder / name for name in files))
    return [Found(path, csv_log.CsvReader) for path in logs]


def _file_run(path: Path) -> Found:
    if path.name == TABLES_RECORD or is_table_file(path.name):
        return Found(path.parent, DatatableReader)
    if "tfevents" in path.name:
        return Found(path, EventReader)
    if path.suffix == ".wandb":
        return Found(path, wandb_log.WandbReader)
    is_json = path.suffix.lower() == ".json"
    return Found(path, trainer_state.TrainerStateReader if is_json else csv_log.CsvReader)


def _runs_matched(path: Path) -> Iterator[Found]:
    """A pattern may also match files that are no logs."""
    if path.is_dir():
        yield from _runs_under(path)
    elif found := _runs_in(path.parent, [], [path.name]):
        yield found[0] if found[0].reader is csv_log.CsvReader else own_run(path.parent) or found[0]


def _matches(pattern: Path) -> list[Path]:
    if not is_remote(pattern):
        return sorted(map(Path, glob.glob(str(pattern), recursive=True)))
    first = next((n for n, part in enumerate(pattern.parts) if glob.has_magic(part)), None)
    if not first:
        return []
    root = pattern.parents[len(pattern.parts) - first - 1]
    return sorted(root.glob("/".join(pattern.parts[first:])), key=str)


def _nearest_paths(path: Path) -> str:
    for missing in (path, *path.parents):
        if missing.parent.is_dir():
            names = (name for name in names_in(missing.parent) if not name.startswith("."))
            return nearest_names(str(missing), (str(missing.parent / name) for name in names))
    return ""
