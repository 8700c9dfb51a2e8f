"""Finds the runs under a path, and the reader of each."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .._utils.storage import as_folder, is_remote, names_in, walk
from ..runs.store import RECORD_FILES, TABLES_RECORD
from ..runs.tables.format import ARTIFACTS, is_table_file
from ..values.spelling import nearest_names
from .formats import trainer_state, wandb_log
from .formats.datatables import DatatableReader, record_in
from .formats.events import folders
from .formats.events.reader import EventReader
from .formats.stores import databases, mlflow_store, trackio_store
from .formats.tables import sources
from .formats.tables.reader import TableReader, runs_in
from .reader import Reader, UnreadableReader, Wanted

_FORMATS = (
    "event files, W&B run, MLflow or Trackio store, trainer_state.json, or CSV or JSON Lines file "
    "with a column such as step or epoch"
)
_OF_DATA = {"data", "dataset", "datasets"}
_AN_MLFLOW_ID = re.compile(r"[0-9a-f]{32}")
# Of the formats that one fit has written, the first here holds the most.
_BY_RICHNESS: list[type[Reader]] = [
    DatatableReader,
    EventReader,
    wandb_log.WandbReader,
    trackio_store.TrackioReader,
    mlflow_store.MLflowReader,
]


class NoRunError(FileNotFoundError):
    """The path is there, and has no logs."""


class Found(NamedTuple):
    """A run that shares its file with others has a path inside it, such as `mlflow.db/baseline`.

    Attributes:
        arguments: What its reader needs beside the path.
        run_id: For a store's run, the id that it shares with its copies in our other formats.
    """

    path: Path
    reader: type[Reader]
    arguments: tuple[Any, ...] = ()
    run_id: str | None = None

    def open(self, scalars: Wanted | None, entries: Wanted | None) -> Reader:
        return self.reader(self.path, scalars, entries, *self.arguments)


def place_of(location: str | os.PathLike[str]) -> Path:
    """It also takes MLflow's URI of a database."""
    return as_folder(location.removeprefix("sqlite:///") if isinstance(location, str) else location)


def find_runs(location: str | os.PathLike[str]) -> list[Found]:
    """`location` is a run, a folder with runs anywhere under it, or a glob. Raises for none."""
    path = place_of(location)
    if path.exists():
        found = _file_runs(path) if path.is_file() else list(_runs_under(path))
    elif matches := _matches(path):
        found = [run for match in matches for run in _runs_matched(match)]
    else:
        home = next((parent for parent in path.parents if parent.exists()), path.parent)
        inside = _runs_at(home) if home.is_file() or path.name.startswith("run-") else []
        if not (found := [run for run in inside if run.path == path]):
            names = [str(run.path) for run in inside]
            advice = nearest_names(str(path), names) if names else _nearest_paths(path)
            raise FileNotFoundError(f"{path} is not a folder or a file.{advice}")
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
    found = _runs_at(path)
    return found[0] if len(found) == 1 else None


def without_copies(found: list[Found]) -> list[Found]:
    """One fit may have written several formats, and W&B a folder for each of its attempts."""
    ids = {run: _id_of(run) for run in _with_tables_joined(found)}
    best: dict[str, int] = {}
    for run, run_id in ids.items():
        if run_id is not None:
            best[run_id] = min(best.get(run_id, len(_BY_RICHNESS)), _BY_RICHNESS.index(run.reader))
    kept: dict[object, Found] = {}
    for run, run_id in ids.items():
        if run_id is None or _BY_RICHNESS.index(run.reader) == best[run_id]:
            home, is_wandbs = run.path.resolve(), run.reader is wandb_log.WandbReader
            own = run.arguments[0].path.name if run.reader is TableReader else None
            kept.setdefault((home.parent, run_id) if is_wandbs else (home, own), run)
    return list(kept.values())


def _with_tables_joined(found: list[Found]) -> list[Found]:
    """A shell's glob gives the files of one run one by one."""
    all_sources = [one for run in found if run.reader is TableReader for one in run.arguments]
    joined = {run.arguments[0][:2]: run for run in _table_runs(all_sources)}
    runs = (joined.get(r.arguments[0][:2]) if r.reader is TableReader else r for r in found)
    return list(filter(None, runs))


def _id_of(run: Found) -> str | None:
    if run.reader is wandb_log.WandbReader:
        names = names_in(run.path) or [run.path.name]
        return wandb_log.id_of(next(name for name in names if name.endswith(".wandb")))
    if run.reader in (DatatableReader, EventReader):
        records = filter(None, (record_in(run.path / name) for name in RECORD_FILES))
        return next((record.id for record in records), None)
    return run.run_id


def _runs_under(root: Path) -> Iterator[Found]:
    parts: set[Path] = set()
    for folder, inner, files in walk(root):
        if folder in parts:
            continue
        if _holds_no_runs(folder, files) and folder != root:
            inner.clear()
            continue
        try:
            is_of_data = not _OF_DATA.isdisjoint(folder.parts[len(root.parts) :])
            found = _runs_in(folder, inner, files, is_of_data)
            reader = found[0].reader if found else None
            if reader in (DatatableReader, EventReader) and inner:
                parts |= {part.folder for part in folders.parts_of(folder)}
        except OSError as error:
            yield Found(folder, UnreadableReader, (error,))
            continue
        if reader is wandb_log.WandbReader or mlflow_store.is_a_runs_folder(inner, files):
            inner.clear()  # Its files may hold copies of other logs.
        elif reader in (DatatableReader, EventReader, trainer_state.TrainerStateReader) or (
            "runs" in inner and folders.has_a_trainers_events(folder)
        ):
            is_checkpoint = trainer_state.CHECKPOINT.fullmatch
            inner[:] = [name for name in inner if not is_checkpoint(name) and name != ARTIFACTS]
        yield from found


def _holds_no_runs(folder: Path, files: list[str]) -> bool:
    """Installed packages, and the files that a store keeps for its runs, have other tables."""
    if folder.name == "artifacts":
        return bool(_AN_MLFLOW_ID.fullmatch(folder.parent.name))
    if folder.name == "media":
        return (folder.parent / "fit-callbacks").is_dir()
    return "pyvenv.cfg" in files or folder.name in ("site-packages", "node_modules")


def _runs_at(path: Path) -> list[Found]:
    if path.is_file():
        return _file_runs(path)
    if path.parent.is_file():
        return []
    _, inner, files = next(walk(path), (path, [], []))
    own = _folder_runs(path, inner, files)
    return _runs_in(path, inner, files) if own is None else own


def _runs_in(
    folder: Path, inner: list[str], files: list[str], is_of_data: bool = False
) -> list[Found]:
    own = _folder_runs(folder, inner, files)
    stored = [run for name in files for run in _stored_runs(folder / name) or ()]
    logs, look_alikes = sources.logs_among(folder, files, own is not None, is_of_data)
    tables, doubtful = _table_runs(_each_run(logs)), _table_runs(look_alikes)
    if own is not None and len(tables) == 1 and sources.may_be_a_copy(tables[0].arguments):
        tables = []
    return [*(own or ()), *tables, *doubtful, *stored]


def _folder_runs(folder: Path, inner: list[str], files: list[str]) -> list[Found] | None:
    """The run whose folder this is. Of several formats in it, the first here holds the most."""
    if TABLES_RECORD in files or any(map(is_table_file, files)):
        return [Found(folder, DatatableReader)]
    is_keras_run = folders.KERAS_FOLDERS[0] in inner and folders.is_keras_run(folder)
    if is_keras_run or any("tfevents" in name for name in files):
        return [Found(folder, EventReader)]
    if any(name.endswith(".wandb") for name in files):
        return [Found(folder, wandb_log.WandbReader)]
    has_checkpoints = any(map(trainer_state.CHECKPOINT.fullmatch, inner))
    if trainer_state.NAME in files or (has_checkpoints and trainer_state.states_in(folder)):
        if "runs" in inner and folders.has_a_trainers_events(folder):
            return []  # Those have the same values, and all of the arguments.
        return [Found(folder, trainer_state.TrainerStateReader)]
    if mlflow_store.is_a_runs_folder(inner, files):
        runs = mlflow_store.runs_in_folder(folder)
        return [Found(folder, mlflow_store.MLflowReader, (folder, r.id), r.our_id) for r in runs]
    return None


def _each_run(files: list[sources.Source]) -> list[sources.Source]:
    return [one for file in files for one in runs_in(file)]


def _table_runs(found: list[sources.Source]) -> list[Found]:
    return [Found(path, TableReader, own) for path, own in sources.runs_of(found)]


def _stored_runs(path: Path) -> list[Found] | None:
    """None if it is no database of MLflow's or Trackio's."""
    if path.suffix not in databases.ENDINGS:
        return None
    try:
        tables = databases.tables_in(path)
        reader: type[Reader]
        if tables >= mlflow_store.TABLES:
            reader, runs = mlflow_store.MLflowReader, mlflow_store.runs_in_database(path)
        elif tables >= trackio_store.TABLES:
            reader, runs = trackio_store.TrackioReader, trackio_store.runs_in(path)
        else:
            return None
    except Exception as error:  # Each client has errors of its own.
        return [Found(path, UnreadableReader, (error,))]
    names = databases.distinct_names(runs)
    return [Found(path / names[run.id], reader, (path, run.id), run.our_id) for run in runs]


def _file_runs(path: Path) -> list[Found]:
    if path.name == TABLES_RECORD or is_table_file(path.name):
        return [Found(path.parent, DatatableReader)]
    if "tfevents" in path.name:
        return [Found(path, EventReader)]
    if path.suffix == ".wandb":
        return [Found(path, wandb_log.WandbReader)]
    is_renamed_state = path.suffix.lower() == ".json" and b'"log_history"' in sources.head_of(path)
    if path.name == trainer_state.NAME or is_renamed_state:
        return [Found(path, trainer_state.TrainerStateReader)]
    stored = _stored_runs(path)
    return _table_runs(_each_run(sources.sources_in(path))) if stored is None else stored


def _runs_matched(path: Path) -> Iterator[Found]:
    """A pattern may also match files that are no logs."""
    if path.is_dir():
        yield from _runs_under(path)
    elif _folder_runs(path.parent, [], [path.name]):
        yield from _runs_at(path.parent)
    else:
        yield from _runs_in(path.parent, [], [path.name])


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
