"""Private copies of SQLite files. A client that opens a store may migrate it."""

import atexit
import contextlib
import functools
import shutil
import sqlite3
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from ...._utils.storage import is_remote

ENDINGS = (".db", ".sqlite", ".sqlite3")
# A live store changes between one run's read and the next. A large one's copy serves a while.
_LARGE, _TIMES_ITS_COST = 2**25, 10
_Result = TypeVar("_Result")


class Listed(NamedTuple):
    """A run in a store. `our_id` is the one that it has in our other formats."""

    id: str
    name: str
    our_id: str | None


def distinct_names(runs: Sequence[Listed]) -> dict[str, str]:
    """By their ids. A run goes by its id if its name is shared, or cannot be a file's."""
    counts = Counter(run.name for run in runs)
    is_usable = {n: c == 1 and "/" not in n and bool(n.strip(".")) for n, c in counts.items()}
    return {run.id: run.name if is_usable[run.name] else run.id for run in runs}


def tables_in(path: Path) -> set[str]:
    """Empty if it is no SQLite file, and an error if it is a damaged one."""
    if is_remote(path):
        if path.name == "mlflow.db":
            raise ValueError(f"{path} is in an object store. Copy it to this machine first.")
        return set()
    query = "SELECT name FROM sqlite_master WHERE type = 'table'"
    try:
        return _read(path, lambda database: {name for (name,) in database.execute(query)})
    except sqlite3.DatabaseError as error:
        if "not a database" in str(error) and path.name != "mlflow.db":
            return set()
        raise


class Copies(Generic[_Result]):
    """What `load` makes of each store's copy. It runs again once the store has changed."""

    def __init__(self, load: Callable[[Path], _Result]) -> None:
        self._load = load
        self._loaded: dict[Path, tuple[object, float, _Result]] = {}
        self._folders: dict[Path, Path] = {}

    def of(self, path: Path) -> _Result:
        path, stamp = path.resolve(), stamp_of(_files_of(path))
        known = self._loaded.get(path)
        if known is None or (known[0] != stamp and time.monotonic() > known[1]):
            if path not in self._folders:
                self._folders[path] = scratch_folder()
            started, copy = time.monotonic(), self._folders[path] / "copy.db"
            with contextlib.closing(sqlite3.connect(copy)) as target:
                _read(path, lambda database: database.backup(target))
            result, now = self._load(copy), time.monotonic()
            until = now + _TIMES_ITS_COST * (now - started) * (copy.stat().st_size > _LARGE)
            known = self._loaded[path] = (stamp, until, result)
        return known[2]


def scratch_folder() -> Path:
    """It is removed when Python ends."""
    return Path(tempfile.mkdtemp(dir=_scratch_root()))


def stamp_of(paths: Sequence[Path]) -> list[tuple[int, int]]:
    stamps = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            stamps.append(((status := path.stat()).st_size, status.st_mtime_ns))
    return stamps


@functools.cache
def _scratch_root() -> str:
    atexit.register(shutil.rmtree, root := tempfile.mkdtemp(prefix="callbacks-"), True)
    return root


def _files_of(path: Path) -> list[Path]:
    return [path.with_name(path.name + ending) for ending in ("", "-wal", "-journal")]


def _read(path: Path, read: Callable[[sqlite3.Connection], _Result]) -> _Result:
    """Even a reader leaves files beside a database in WAL mode, unless it takes no locks."""
    files, uri = _files_of(path), f"{path.resolve().as_uri()}?mode=ro"
    if len(before := stamp_of(files)) == 1:  # Nobody has it open for writing.
        with (
            contextlib.suppress(sqlite3.DatabaseError),
            contextlib.closing(sqlite3.connect(f"{uri}&immutable=1", uri=True)) as database,
        ):
            result = read(database)
            if stamp_of(files) == before:
                return result
    with contextlib.closing(sqlite3.connect(uri, timeout=30, uri=True)) as database:
        return read(database)
