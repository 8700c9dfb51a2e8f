"""Writes one run's folder of event files."""

import os
import re
import shlex
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from ...engine.append_file import AppendFile
from ...engine.items import Item
from ...engine.progress import Location
from ...engine.rows import Rows
from ...engine.runs import Ledger, replace_file
from ...engine.writer import Context, Writer
from ...rules.config import Config
from ...values.embedding import Embedding
from ...values.run_file import RunFile
from ..names import Stems
from ..paths import short_path
from .hparams import hparams_records
from .records import record, scalar_records

_PREFIX = "events.out.tfevents."
# TensorBoard keeps a run's first hyperparameter record and ignores later ones. So that record has
# a file of its own, which sorts first and is replaced whenever the hyperparameters change.
_HPARAMS_FILE = f"{_PREFIX}0000000000.hparams"
# TensorBoard's page shows only a sample of 1,000 points unless it is told otherwise.
_SAMPLES = 100_000
# Of these it shows as few as 10.
_MEDIA, _MEDIA_SAMPLES = ("images", "audio", "text", "mesh"), 1000


class TensorBoardWriter(Writer):
    replay_target = "tensorboard"

    def __init__(self, context: Context, log_dir: str, ledger: Ledger, shares_folder: bool) -> None:
        super().__init__(context)
        self._log_dir = log_dir
        self._ledger = ledger
        self._folder = Path(log_dir)
        self._shares_folder = shares_folder
        self._file: AppendFile | None = None
        self._stems = Stems()
        self._plugins: set[str] = set()
        self._started = time.time()
        self._restart_step = self._first_step_to_replace()
        self._last_step = 0

    def open(self) -> None:
        self._folder = self._ledger.claim(
            self.context.run,
            is_taken=lambda folder: _holds_events(folder) and not self._shares_folder,
        )
        self._locate()

    def write_config(self, config: Config) -> None:
        if self._file is not None:
            self._write_hparams(failed=None)

    def write(self, rows: Rows) -> None:
        self._append(scalar_records(rows))
        self._last_step = max(self._last_step, int(rows.steps[-1]))
        self._locate()

    def takes(self, kind: str) -> bool:
        return kind != RunFile.kind

    def write_item(self, item: Item) -> None:
        # Here, since the plugins and the encoders take a while to import.
        from .projector import write_embedding
        from .summaries import summary_of

        if isinstance(item.value, Embedding):
            write_embedding(self._folder, self._stems.of(item.key, item.step), item.value)
            self._stems.use(item.key, item.step)
            return
        summary = summary_of(item.key, item.value)
        self._append(record(Event(wall_time=item.time, step=item.step, summary=summary)))
        self._plugins.update(entry.metadata.plugin_data.plugin_name for entry in summary.value)
        self._locate()

    def close(self, error: BaseException | None) -> None:
        if self._file is None:
            self._append(b"")
        self._write_hparams(failed=self.context.run.failed)
        assert self._file is not None
        self._file.close()

    def _first_step_to_replace(self) -> int | None:
        """A START record makes TensorBoard drop what an earlier attempt wrote from its step on."""
        step, run = self.context.first_step, self.context.run
        if step is not None:
            return step + 1
        # An evaluation replaces nothing. But the loader ignores a run's first START, so a new run
        # always needs one.
        is_known = self._shares_folder or self._ledger.find(run.name)
        return None if is_known and _holds_events(self._ledger.folder_of(run.name)) else 0

    def _append(self, data: bytes) -> None:
        if self._file is None or self._file.closed:
            self._file = self._new_file()
        self._file.append(data if self._file.size else self._file_header() + data)
        self._restart_step = None

    def _new_file(self) -> AppendFile:
        # Only now, with the first values: the hyperparameters of the fit's start are known by
        # then, and a TensorBoard that is already running reads them just once.
        self._write_hparams(failed=None)
        self._ledger.save(self.context.run)
        # Files load in name order, so this one must sort last even if a clock was set back.
        names = (re.match(rf"{_PREFIX}(\d+)", path.name) for path in self._folder.iterdir())
        stamp = max([int(time.time()), *(int(match[1]) + 1 for match in names if match)])
        return AppendFile(self._folder / f"{_PREFIX}{stamp:010d}.{os.getpid()}")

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

    def _locate(self) -> None:
        log_dir = shlex.quote(short_path(self._log_dir))
        samples = max(_SAMPLES, self._last_step + 1)
        command = f"tensorboard --logdir {log_dir} --samples_per_plugin=scalars={samples}"
        command += "".join(f",{name}={_MEDIA_SAMPLES}" for name in _MEDIA if name in self._plugins)
        self.location = Location("TensorBoard", short_path(self._folder), command)


def _version_record() -> bytes:
    return record(Event(wall_time=time.time(), file_version="brain.Event:2"))


def _holds_events(folder: Path) -> bool:
    return any(folder.glob("*tfevents*"))
