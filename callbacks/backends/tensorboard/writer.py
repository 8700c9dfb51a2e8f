"""Writes one run's folder of event files."""

import shlex
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event

from ..._utils.config import Config
from ..._utils.storage import SECONDS_AN_OBJECT, cannot_append, replace_file
from ...metrics.export.backend import Writer
from ...metrics.export.context import RunContext
from ...metrics.progress import Location
from ...runs.tables.format import ARTIFACTS
from ...values.embedding import Embedding
from ...values.item import Item
from ...values.keys import series_of
from ...values.kinds import KINDS
from ...values.native import TensorBoardEvents
from ...values.notices import RunFile
from ...values.scalars.points import KEYS, PerKey
from ...values.scalars.rows import Rows
from ...values.scalars.unfinished import UnfinishedWindows
from ..shared.names import Stems, safe_name
from ..shared.paths import short_path
from .event_files import PREFIX, RUN_OF_AXIS, EventFiles, holds_events, version_record
from .hparams import hparams_records
from .records import record, scalar_records

_IS_SERIES = PerKey(lambda key: series_of(KEYS.names[key]) is not None, bool)
# TensorBoard keeps a run's first hyperparameter record and ignores later ones. So that record has
# a file of its own, which sorts first and is replaced whenever the hyperparameters change.
_HPARAMS_FILE = f"{PREFIX}0000000000.hparams"
# TensorBoard's page shows only a sample of 1,000 points unless it is told otherwise.
_SAMPLES = 100_000
# Of these it shows as few as 10.
_MEDIA, _MEDIA_SAMPLES = ("images", "audio", "text", "mesh"), 1000


class TensorBoardWriter(Writer):
    replay_target = "tensorboard"
    takes_late_rows = False  # Its loader drops all later points of a key whose step goes back.

    def __init__(
        self, context: RunContext, log_dir: Path, lines: Mapping[str, tuple[str, str]]
    ) -> None:
        super().__init__(context)
        self._lines = lines
        self._log_dir = self._folder = log_dir
        self._inner_runs: dict[str, EventFiles] = {}
        self._stems = Stems()
        self._plugins: set[str] = set()
        self._started = time.time()
        self._last_step = 0
        self._unwritten: tuple[Rows | None, list[tuple[str | None, bytes]]] = (None, [])

    def open(self) -> None:
        self._folder = self.context.claim_folder()
        self.rows_interval = SECONDS_AN_OBJECT if cannot_append(self._folder) else None
        self._restart_step = self._first_step_to_replace()
        self._files = EventFiles(self._folder, self._restart_step)
        self.files_folder = short_path(self._folder / ARTIFACTS)
        self._locate()

    def write_config(self, config: Config) -> None:
        if self._files.has_begun:
            self._write_hparams(failed=None)

    def held_from(self, step: int) -> dict[tuple[int, str], float]:
        return self._files.scalars_from(step)

    def take_back(self, windows: UnfinishedWindows) -> None:
        self._files.take_back(windows.steps, windows.include)
        lines: dict[str, dict[str, int]] = defaultdict(dict)
        for key, step in windows.first_steps.items():
            if key in self._lines or series_of(key):
                chart, name = self._line_of(key)
                lines[name][chart] = step
        for name, charts in lines.items():
            own = windows._replace(first_steps=charts)
            self._inner_run(name).take_back(own.steps, own.include)

    def write(self, rows: Rows) -> None:
        if self._unwritten[0] is not rows:
            self._unwritten = (rows, self._by_run(rows))
        unwritten = self._unwritten[1]
        while unwritten:
            self._append(*unwritten[-1])
            unwritten.pop()
        self._last_step = max(self._last_step, int(rows.steps[-1]))
        self._locate()

    def takes(self, kind: str) -> bool:
        return kind in (*KINDS, RunFile.kind, TensorBoardEvents.kind)

    def write_item(self, item: Item) -> None:
        # Here, since the plugins and the encoders take a while to import.
        from .projector import write_embedding
        from .summaries import summary_of

        if isinstance(item.value, RunFile):
            replace_file(self._folder / ARTIFACTS / item.key, item.value.text.encode())
        elif isinstance(item.value, TensorBoardEvents):
            for event in item.value.content:
                event.wall_time, event.step = item.time, event.step or item.step
            self._append(None, b"".join(map(record, item.value.content)))
        elif isinstance(item.value, Embedding):
            write_embedding(self._folder, self._stems.of(item.key, item.step), item.value)
            self._stems.use(item.key, item.step)
        else:
            summary = summary_of(item.key, item.value)
            event = Event(wall_time=item.time, step=item.step, summary=summary)
            self._append(RUN_OF_AXIS.get(item.epoch), record(event))
            plugins = {entry.metadata.plugin_data.plugin_name for entry in summary.value}
            if not plugins <= self._plugins:
                self._plugins |= plugins
                self._locate()

    def close(self, error: BaseException | None) -> None:
        if not self._files.has_begun:
            self._append(None, b"")
        run = self.context.run
        self._write_hparams(failed=run.failed or run.non_finite_loss is not None)
        self._files.close()

    def _by_run(self, rows: Rows) -> list[tuple[str | None, bytes]]:
        """Lines share a chart only as runs of their own. Each axis that is no step gets one."""
        is_series = _IS_SERIES[rows.key_ids]
        if self._lines:
            shared = [key for key in np.unique(rows.key_ids) if KEYS.names[key] in self._lines]
            is_series = is_series | np.isin(rows.key_ids, shared)
        if not (is_series.any() or (rows.epochs < 0).any()):
            return [(None, scalar_records(rows))]
        axes = rows.epochs.repeat(np.diff(rows.starts))
        members = {name: axes == axis for axis, name in RUN_OF_AXIS.items()}
        parts: dict[str | None, bytes] = {}
        for name, chosen in ((None, ~np.isin(axes, list(RUN_OF_AXIS))), *members.items()):
            if (chosen := chosen & ~is_series).any():
                parts[name] = scalar_records(rows.where(chosen))
        for row in rows.where(is_series) if is_series.any() else ():
            for key, value in row.values.items():
                chart, name = self._line_of(key)
                event = Event(wall_time=row.time, step=row.step)
                event.summary.value.add(tag=chart, simple_value=value)
                parts[name] = parts.get(name, b"") + record(event)
        return list(parts.items())

    def _line_of(self, key: str) -> tuple[str, str]:
        chart, line = self._lines.get(key) or series_of(key) or ("", "")
        return chart, ("" if key in self._lines else "features/") + safe_name(line)

    def _first_step_to_replace(self) -> int | None:
        if (step := self.context.keeps_through) is not None:
            return step + 1
        # An evaluation replaces nothing. But the loader ignores a run's first START, so a new run
        # always needs one.
        return None if holds_events(self._folder) else 0

    def _inner_run(self, name: str) -> EventFiles:
        if name not in self._inner_runs:
            restart = None if name in RUN_OF_AXIS.values() else self._restart_step
            self._inner_runs[name] = EventFiles(self._folder / name, restart)
        return self._inner_runs[name]

    def _append(self, inner_run: str | None, data: bytes) -> None:
        if inner_run is not None:
            self._inner_run(inner_run).append(data, keep_open=False)
            return
        if self._files.needs_a_file:
            # Only now, with the first values: the hyperparameters of the fit's start are known by
            # then, and a TensorBoard that is already running reads them just once.
            self._write_hparams(failed=None)
            self.context.save_record()
        self._files.append(data)

    def _write_hparams(self, failed: bool | None) -> None:
        run = self.context.run
        started = run.notes.setdefault("started", self._started)
        records = hparams_records(run.config, run.name, started, failed)
        replace_file(self._folder / _HPARAMS_FILE, version_record() + records)

    def _locate(self) -> None:
        log_dir = shlex.quote(short_path(self._log_dir))
        samples = max(_SAMPLES, self._last_step + 1)
        command = f"tensorboard --logdir {log_dir} --samples_per_plugin=scalars={samples}"
        command += "".join(f",{name}={_MEDIA_SAMPLES}" for name in _MEDIA if name in self._plugins)
        self.location = Location("TensorBoard", short_path(self._folder), command)
