"""Writes one run's folder of event files."""

import contextlib
import io
import os
import re
import shlex
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from ...engine.progress import Location
from ...engine.rows import Rows
from ...engine.runs import Ledger, replace_file
from ...engine.writer import Context, Writer
from ...rules.config import Config
from ..paths import short_path
from .hparams import hparams_records
from .records import record, scalar_records

_PREFIX = "events.out.tfevents."
# TensorBoard keeps a run's first hyperparameter record and ignores later ones. So that record has
# a file of its own, which sorts first and is replaced whenever the hyperparameters change.
_HPARAMS_FILE = f"{_PREFIX}0000000000.hparams"
# TensorBoard's page shows only a sample of 1,000 points unless it is told otherwise.
_SAMPLES = 100_000


class TensorBoardWriter(Writer):
    def __init__(self, context: Context, log_dir: str, ledger: Ledger) -> None:
        super().__init__(context)
        self._log_dir = log_dir
        self._ledger = ledger
        self._folder = Path(log_dir)
        self._file: io.FileIO | None = None
        self._size = 0
        self._started = time.time()
        self._restart_step = self._first_step_to_replace()
        self._last_step = 0

    def open(self) -> None:
        self._folder = self._ledger.claim(self.context.run, is_taken=_holds_events)
        self._locate()

    def write_config(self, config: Config) -> None:
        if self._file is not None:
            self._write_hparams(failed=None)

    def write(self, rows: Rows) -> None:
        self._append(scalar_records(rows))
        self._last_step = max(self._last_step, int(rows.steps[-1]))
        self._locate()

    def close(self, error: BaseException | None) -> None:
        if self._file is None:
            self._append(b"")
        self._write_hparams(failed=self.context.run.failed)
        self._close_file()

    def _first_step_to_replace(self) -> int | None:
        """A START record makes TensorBoard drop what an earlier attempt wrote from its step on."""
        step, run = self.context.first_step, self.context.run
        if step is not None:
            return step + 1
        # An evaluation replaces nothing. But the loader ignores a run's first START, so a new run
        # always needs one.
        return (
            None
            if self._ledger.find(run.name) and _holds_events(self._ledger.folder_of(run.name))
            else 0
        )

    def _append(self, data: bytes) -> None:
        """Writes all of `data` or none of it, so a retry neither repeats nor tears a record."""
        if self._file is None:
            self._file, self._size = self._new_file(), 0
        file = self._file
        if self._size == 0:
            data = self._file_header() + data
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            try:
                file.truncate(self._size)
                file.seek(self._size)
            except OSError:  # Records after a torn one could not be read, so start a new file.
                self._close_file()
            raise
        self._size += len(data)
        self._restart_step = None
        if os.fstat(file.fileno()).st_nlink == 0:
            self._close_file()
            raise FileNotFoundError(
                f"the event file in {self._folder} was deleted, with the steps up to "
                f"{self._last_step}; later ones go to a new file"
            )

    def _new_file(self) -> io.FileIO:
        # Only now, with the first values: the hyperparameters of the fit's start are known by
        # then, and a TensorBoard that is already running reads them just once.
        self._write_hparams(failed=None)
        self._ledger.save(self.context.run)
        # Files load in name order, so this one must sort last even if a clock was set back.
        names = (re.match(rf"{_PREFIX}(\d+)", path.name) for path in self._folder.iterdir())
        stamp = max([int(time.time()), *(int(match[1]) + 1 for match in names if match)])
        return io.FileIO(self._folder / f"{_PREFIX}{stamp:010d}.{os.getpid()}", "x")

    def _file_header(self) -> bytes:
        header = _version_record()
        if self._restart_step is not None:
            start = SessionLog(status=SessionLog.START)
            header += record(
                Event(wall_time=time.time(), step=self._restart_step, session_log=start)
            )
        return header

    def _write_hparams(self, failed: bool | None) -> None:
        run = self.context.run
        started = run.notes.setdefault("started", self._started)
        records = hparams_records(run.config, run.name, started, failed)
        replace_file(self._folder / _HPARAMS_FILE, _version_record() + records)

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with contextlib.suppress(OSError):
                file.close()

    def _locate(self) -> None:
        log_dir = shlex.quote(short_path(self._log_dir))
        samples = max(_SAMPLES, self._last_step + 1)
        command = f"tensorboard --logdir {log_dir} --samples_per_plugin=scalars={samples}"
        self.location = Location("TensorBoard", short_path(self._folder), command)


def _version_record() -> bytes:
    return record(Event(wall_time=time.time(), file_version="brain.Event:2"))


def _holds_events(folder: Path) -> bool:
    return any(folder.glob("*tfevents*"))
