"""A run's identity, and the small file that lets a later process continue it."""

import hashlib
import itertools
import json
import re
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from .._utils.config import Config
from .._utils.storage import is_remote, replace_file

RECORD_VERSION = 1
# Event files and datatables may share a folder, and each has a record of its own.
RECORD_FILES = RUN_RECORD, TABLES_RECORD = "run.json", "tables.json"

_DEFAULT_NAME = re.compile(r"\d{8}-\d{6}-([0-9a-f]{8})")
_claiming = threading.Lock()


@dataclass
class Run:
    id: str
    name: str
    step: int = 0
    epoch: int = 0
    trained: bool = False
    finished: bool = False  # Its last fit reached `on_train_end`.
    failed: bool = False
    config: Config = field(default_factory=dict)
    # What a writer needs to reopen the run, as JSON values.
    notes: dict[str, Any] = field(default_factory=dict)
    # The backend's own id, where the user or a sweep chose it.
    backend_id: str | None = None

    @classmethod
    def new(cls) -> "Run":
        run_id = secrets.token_hex(4)  # Not `random`: users seed that.
        return cls(run_id, f"{time.strftime('%Y%m%d-%H%M%S')}-{run_id}")

    @classmethod
    def named(cls, name: str) -> "Run":
        """The run that `name` means on a machine that has no record of it."""
        default = _DEFAULT_NAME.fullmatch(name)
        return cls(default[1] if default else hashlib.sha256(name.encode()).hexdigest()[:16], name)


class Ledger:
    """Keeps one record for each run, in the run's folder."""

    def __init__(self, folder_of: Callable[[str], Path], record: str = RUN_RECORD) -> None:
        self.folder_of = folder_of
        self._record = record

    def find(self, name: str) -> Run | None:
        try:
            record = json.loads((self.folder_of(name) / self._record).read_text("utf-8"))
            if record["version"] != RECORD_VERSION:
                return None
            return Run(**{part.name: record[part.name] for part in fields(Run)})
        except Exception:  # An object store's client has errors of its own.
            return None

    def claim(self, run: Run, is_taken: Callable[[Path], bool] = lambda folder: False) -> Path:
        """Returns the run's folder. If another run has its name, `run.name` gets a suffix."""
        # Not for ever: a claim on a hung disk must not hold up another destination's.
        locked = _claiming.acquire(timeout=1)
        try:
            return self._claim(run, is_taken)
        finally:
            if locked:
                _claiming.release()

    def _claim(self, run: Run, is_taken: Callable[[Path], bool]) -> Path:
        for attempt in itertools.count(1):
            name = run.name if attempt == 1 else f"{run.name}-{attempt}"
            folder = self.folder_of(name)
            recorded = self.find(name)
            if recorded and recorded.id == run.id:
                break
            beside = (Ledger(self.folder_of, record).find(name) for record in RECORD_FILES)
            is_anothers = any(other and other.id != run.id for other in beside) or is_taken(folder)
            # A kill may have left the record empty.
            is_resumed = recorded is None and attempt == 1 and run.notes.get("attempt", 1) > 1
            if not is_anothers and (is_resumed or _reserve(folder / self._record)):
                break
        run.name = name
        try:
            self.save(run)
        except OSError:
            if recorded is None:  # Or each retry would find its own empty record in the way.
                (folder / self._record).unlink(missing_ok=True)
            raise
        return folder

    def save(self, run: Run) -> None:
        record = {"version": RECORD_VERSION, **vars(run), "notes": dict(run.notes)}
        replace_file(self.folder_of(run.name) / self._record, json.dumps(record, indent=1).encode())


def _reserve(record: Path) -> bool:
    if is_remote(record):
        return not record.exists()
    if record.parent.is_file():
        return False
    record.parent.mkdir(parents=True, exist_ok=True)
    try:
        record.touch(exist_ok=False)  # Atomic, for jobs that start together.
    except FileExistsError:
        return False
    return True
