"""Runs' folders, and the small record in each that lets a later process continue the run."""

import contextlib
import itertools
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from .._utils.problems import describe
from .._utils.storage import create_file, replace_file
from .lock import RunLock
from .run import Run

# Event files and datatables may share a folder, and each has a record of its own.
RECORD_FILES = RUN_RECORD, TABLES_RECORD = "run.json", "tables.json"
_WRONG_CONTENT = (ValueError, LookupError, TypeError, AttributeError)


class DamagedRecordError(Exception):
    """The record is there, and reading it again is unlikely to help."""


def read_record(path: Path) -> Run | None:
    """None only if there is no record. A disk's or a store's own error is raised as it is."""
    try:
        return Run.from_record(json.loads(path.read_text("utf-8")))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (*_WRONG_CONTENT, IsADirectoryError, PermissionError) as error:
        if not path.exists():
            raise
        raise DamagedRecordError(describe(error)) from error


def write_record(path: Path, run: Run) -> None:
    replace_file(path, _content(run))


class RunStore:
    """One backend's records.

    Args:
        holds_logs: Whether a folder has the backend's files, which makes its name taken.
    """

    def __init__(
        self, folder_of: Callable[[str], Path], record: str, holds_logs: Callable[[Path], bool]
    ) -> None:
        self.folder_of = folder_of
        self._record = record
        self._holds_logs = holds_logs

    def path_of(self, name: str) -> Path:
        return self.folder_of(name) / self._record

    def newest_of(self, name: str) -> str:
        """The run that `continue_run=name` means. One that starts over takes that place."""
        suffixed = (f"{name}-{n}" for n in itertools.count(2))
        newest = name
        for later in itertools.takewhile(lambda one: self.folder_of(one).exists(), suffixed):
            with contextlib.suppress(DamagedRecordError):
                run = read_record(self.path_of(later))
                newest = later if run and run.stands_for == name else newest
        return newest

    def claim(self, run: Run, lock: RunLock, replaces_steps: bool) -> Path:
        """Returns the run's folder. If another run has its name, the run's gets a suffix."""
        names = (f"{run.name}-{n}" if n > 1 else run.name for n in itertools.count(1))
        run.rename(next(name for name in names if self._take(name, run, lock, replaces_steps)))
        folder = self.folder_of(run.name)
        lock.release(but=folder if replaces_steps else None)
        return folder

    def _take(self, name: str, run: Run, lock: RunLock, replaces_steps: bool) -> bool:
        path, named = self.path_of(name), replace(run, name=name)
        folder = path.parent
        if (owner := _owner(path)) is not None:
            is_ours = owner == run.id and (not replaces_steps or lock.take(folder))
            if is_ours:
                write_record(path, named)
            return is_ours
        if folder.is_file() or self._holds_logs(folder) or self._is_anothers(folder, run):
            return False
        if not (lock.take(folder) and create_file(path, _content(named))):
            return False
        # Where nothing can be locked, another job may just have created the other record.
        if is_lost := self._is_anothers(folder, run):
            path.unlink()
        return not is_lost

    def _is_anothers(self, folder: Path, run: Run) -> bool:
        """An empty record is being created. Its writer then makes this check, and sees ours."""
        others = (folder / record for record in RECORD_FILES if record != self._record)
        written = (path for path in others if path.exists() and path.stat().st_size)
        return any(_owner(path) not in (None, run.id) for path in written)


def _owner(path: Path) -> str | None:
    """The id in a record. A damaged one is some unknown run's."""
    try:
        run = read_record(path)
    except DamagedRecordError:
        return ""
    return None if run is None else run.id


def _content(run: Run) -> bytes:
    return json.dumps(run.to_record(), indent=1).encode()
