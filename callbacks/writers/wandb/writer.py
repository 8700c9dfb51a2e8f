"""Writes one run through the `wandb` client."""

import contextlib
import glob
import os
import re
import shlex
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from time import monotonic
from typing import Any

from ...engine.items import Item
from ...engine.preemption import Preempted
from ...engine.progress import Location
from ...engine.rows import Row, RowCursor, Rows
from ...engine.runs import Ledger
from ...engine.storage import replace_file
from ...engine.totals import Total
from ...engine.writer import Context, Writer
from ...rules.config import Config, flatten_config
from ...rules.keys import HIGHEST, LOWEST, ON_EPISODE_CLOCK, is_extreme
from ...rules.problems import COMMAND
from ...rules.triggers import Trigger
from ...values.array import Array
from ...values.notices import Alert, RunFile, Upload
from ..files import files_of
from ..names import Stems, safe_name
from ..paths import short_path
from . import opening, run_folder
from .media import media_row
from .pace import GuidanceTrigger

_NOT_IN_A_PATH = r'[\x00-\x1f\x7f\\<>:"|?*\[\]]'
_FAILED, _PREEMPTED, _KILLED = 1, 143, 255
# Its service holds a few hundred rows in memory, which go when it dies or its disk is full.
_ROWS_KEPT = 1000
_AXES = {"step", "epoch", "episode", "attempt", "_timestamp"}
_PROBE_SECONDS = 1.0
_CONFIG_FILTERS = ("config_include_keys", "config_exclude_keys")


class WandbWriter(Writer):
    wants_totals = True
    replay_target = "wandb"

    def __init__(
        self, context: Context, arguments: dict[str, Any], ledger: Ledger, x_axis: str
    ) -> None:
        super().__init__(context)
        self.wandb_run: Any = None
        self._arguments = {k: v for k, v in arguments.items() if k not in _CONFIG_FILTERS}
        self._config_filters = [arguments.get(name) for name in _CONFIG_FILTERS]
        self._ledger = ledger
        self._x_axis = x_axis
        self._is_broken = False
        self._probed = self._last_timestamp = 0.0
        self._recent: deque[dict[str, Any]] = deque(maxlen=_ROWS_KEPT)
        self._to_repeat: deque[dict[str, Any]] = deque()
        self._adopted = self._has_reserved_keys = False
        self._sweep: Config = {}
        self._sections: set[str] = set()
        self._declared: set[str] = set()
        self._cursor = RowCursor()
        self._stems = Stems()
        self._summary: dict[str, float] = {}  # What W&B's summary holds now.
        self._earlier = {k: Total(*v) for k, v in context.run.notes.get("summary", {}).items()}

    def prepare(self) -> None:
        if self.context.mode == "online":
            opening.prompt_for_login(self._arguments)

    def default_trigger(self) -> Trigger:
        return GuidanceTrigger(self.context)

    def open(self) -> None:
        if self.wandb_run is None:
            self.wandb_run = opening.users_run(self.context, self._arguments)
            self._adopted = self.wandb_run is not None
        if self.wandb_run is None:
            self._start()
        run = self.wandb_run
        self._locate(synced=not run.offline)
        if run.sweep_id:
            self._sweep = self.context.progress.sweep = flatten_config(dict(run.config))
        if run.resumed and not self._earlier:  # The last attempt died before it could leave notes.
            self._earlier = _totals_in(dict(run.summary))
        run.define_metric("step")
        for name in ("epoch", "attempt"):
            run.define_metric(name, step_metric="step")
        self.files_folder = short_path(run.dir)

    def write_config(self, config: Config) -> None:
        include, exclude = self._config_filters
        chosen = {
            key: value
            for key, value in config.items()
            if key not in self._sweep
            and (include is None or _listed(key, include))
            and not _listed(key, exclude or ())
        }
        with self._watched():
            self.wandb_run.config.update(chosen, allow_val_change=True)

    def save_record(self) -> None:
        if self._ledger.find(self.context.run.name):
            with contextlib.suppress(OSError):
                self._ledger.save(self.context.run)

    def write(self, rows: Rows) -> None:
        keys = {rows.names[key] for key in set(rows.keys.tolist())}
        self._has_reserved_keys = any(map(self._is_reserved, keys))
        with self._watched():
            self._cursor.send(rows, self._write_row)
            self._write_summary()

    def takes(self, kind: str) -> bool:
        return True

    def write_item(self, item: Item) -> None:
        with self._watched():
            self._write_item(item)

    def all_totals(self) -> dict[str, Total]:
        totals = {} if self.context.carries_totals else dict(self._earlier)
        for key, total in self.context.totals.items():
            totals[key] = totals[key].then(total) if key in totals else total
        return totals

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        """After a fault of its disk or its service process, the client never recovers a run."""
        try:
            if not self._adopted and (
                self._is_broken or monotonic() - self._probed > _PROBE_SECONDS
            ):
                self._check()
            while self._to_repeat:
                self._send(self._to_repeat[0])
                self._to_repeat.popleft()
            yield
        except Exception as error:
            self._is_broken |= isinstance(error, OSError) or opening.is_service_error(error)
            raise

    def _check(self) -> None:
        run = self.wandb_run
        if self._is_broken:
            self._reopen()
        elif not run.disabled:
            run_folder.check_writable(Path(run.settings.sync_dir))
            self._probed = monotonic()

    def _reopen(self) -> None:
        broken = self.wandb_run
        if broken is not None:
            folder = Path(broken.settings.sync_dir)
            was_deleted = not folder.exists()
            folder.parent.mkdir(parents=True, exist_ok=True)
            run_folder.check_writable(folder.parent)
            self._locate(synced=False)
            opening.abandon(broken)
            self.wandb_run, self._sections, self._declared, self._summary = None, set(), set(), {}
            last = run_folder.last_timestamp(broken.settings.sync_file)
            stamps = [row["_timestamp"] for row in self._recent]
            saved = len(stamps) - stamps[::-1].index(last) if last in stamps else 0
            self._to_repeat.extendleft(reversed(list(self._recent)[saved:]))
            if was_deleted or (not saved and len(stamps) == _ROWS_KEPT):
                self._report_loss("its folder was deleted" if was_deleted else "its client failed")
            self._recent.clear()
        self.open()
        self._is_broken = False
        self.write_config(self.context.run.config)

    def _report_loss(self, cause: str) -> None:
        self.context.reporter.report(
            "lost",
            f"W&B may lack rows of this run, because {cause}. With a DatatableCallback in the "
            f"list, this sends them all: {COMMAND} replay <the run's folder> --to wandb",
        )

    def _write_item(self, item: Item) -> None:
        step, epoch, time, key, value = item
        if isinstance(value, Upload):
            name = re.sub(r"[^\w.-]", "_", f"{key}-{self.wandb_run.id}", flags=re.ASCII)
            self.wandb_run.log_artifact(value.folder, name, "model", aliases=[f"step-{step}"])
            return
        if isinstance(value, Alert):
            self.wandb_run.alert(key[:64], value.text[:4000], "WARN", wait_duration=0)
        if isinstance(value, RunFile):
            self._save(key, value.text.encode())
            return
        name = self._name_of(safe_name(key, _NOT_IN_A_PATH))  # W&B names its files by the key.
        with tempfile.TemporaryDirectory() as scratch:
            if isinstance(value, Array):
                stem = f"arrays/{self._stems.of(key, step)}"
                for ending, content in files_of(value).items():
                    self._save(stem + ending, content)
                row = {name: f"{stem}.npy"}
            else:
                row = media_row(name, value, Path(scratch))
            self._send(self._with_axes(step, epoch, time, row), can_repeat=False)
        self._stems.use(key, step)

    def close(self, error: BaseException | None) -> None:
        if self._adopted:
            with contextlib.suppress(Exception):  # The user may have finished the run already.
                self._write_summary()
            return
        self._probed = 0.0
        with self._watched():
            self._finish(error)

    def _finish(self, error: BaseException | None) -> None:
        if opening.is_finished(self.wandb_run):  # By the user.
            opening.forget(self.wandb_run)
            return
        self._write_summary()
        code = _KILLED if isinstance(error, KeyboardInterrupt) else _FAILED
        if isinstance(error, Preempted):
            code = _PREEMPTED
            self.wandb_run.mark_preempting()
        self._locate(synced=False)  # In case `finish` never returns.
        try:
            self.wandb_run.finish(exit_code=code if self.context.run.failed else 0)
        except TimeoutError as timeout:
            self.context.reporter.report(
                "unsynced",
                "W&B's server did not take the end of the run in time. All of it is on disk; "
                f"upload it with: {self._sync_command()}",
                timeout,
            )
        else:
            self._locate(synced=not self.wandb_run.offline)
            if self.wandb_run.offline and self._recent and not self.wandb_run.disabled:
                last = run_folder.last_timestamp(self.wandb_run.settings.sync_file)
                if last != self._last_timestamp:
                    self._report_loss("its file does not hold the last ones")
        opening.forget(self.wandb_run)

    def _start(self) -> None:
        record = self.context.run
        with contextlib.suppress(OSError):  # W&B finds another folder; only our record is missing.
            self._ledger.claim(record)
        self.wandb_run, why_offline = opening.start_run(self.context, self._arguments)
        record.backend_id = self.wandb_run.id
        self.save_record()
        if why_offline is not None:
            self.context.reporter.report(
                "offline",
                f"The W&B run is kept offline, because {why_offline}. "
                f"Upload it later with: {self._sync_command()}",
            )

    def _write_row(self, row: Row) -> None:
        values = row.values
        if self._has_reserved_keys:
            values = {self._name_of(key): value for key, value in values.items()}
        self._send(self._with_axes(row.step, row.epoch, row.time, values))
        self._summary.update(values)

    def _with_axes(
        self, step: int, epoch: int, time: float, values: dict[str, Any]
    ) -> dict[str, Any]:
        # W&B cannot take rows back, so those that a resumed fit repeats are told apart by this.
        row = {**values, "attempt": self.context.run.notes.get("attempt", 1), "_timestamp": time}
        if epoch == ON_EPISODE_CLOCK:
            row["episode"] = step
        else:
            row["step"] = step
            if self.context.progress.has_epochs:
                row["epoch"] = epoch
        return row

    def _send(self, row: dict[str, Any], can_repeat: bool = True) -> None:
        if not self._declared.issuperset(row):
            self._declare_axis(row.keys() - self._declared - _AXES, "step" in row)
            self._declared.update(row)
        # Never `step=`: W&B drops a row whose step is lower than the last one.
        self.wandb_run.log(dict(row))
        self._last_timestamp = row["_timestamp"]
        if can_repeat:
            self._recent.append(row)

    def _save(self, name: str, content: bytes) -> None:
        path = Path(self.wandb_run.dir, name)
        replace_file(path, content)
        self.wandb_run.save(glob.escape(str(path)), base_path=self.wandb_run.dir, policy="now")

    def _is_reserved(self, key: str) -> bool:
        """Only keys written as given can be: the others start with their phase."""
        is_axis = key in ("step", "attempt") or (
            key == "epoch" and self.context.progress.has_epochs
        )
        return is_axis or not key or (key.startswith("_") and "/" not in key)

    def _name_of(self, key: str) -> str:
        return f"logged/{key}" if self._is_reserved(key) else key

    def _declare_axis(self, keys: Iterable[str], is_on_steps: bool) -> None:
        if not is_on_steps:
            for key in keys:
                self.wandb_run.define_metric(key.partition("*")[0], step_metric="episode")
            return
        # W&B's only glob is a trailing `*`.
        for pattern in {re.sub(r"(?s)(?:(/)|\*).*", r"\1*", key) for key in keys} - self._sections:
            self.wandb_run.define_metric(pattern, step_metric=self._x_axis)
            self._sections.add(pattern)

    def _write_summary(self) -> None:
        """From every step. W&B's own min and max would be those of the windows' means."""
        totals = self.context.run.notes["summary"] = self.all_totals()
        changed: dict[str, float] = {}
        for key in (key for key in totals if not is_extreme(key, totals)):
            total, name = totals[key], self._name_of(key)
            # A replayed run has its windows' extremes as keys of their own.
            for extremes in filter(None, (totals.get(LOWEST + key), totals.get(HIGHEST + key))):
                total = extremes.then(total)
            figures = zip((name, LOWEST + name, HIGHEST + name), total, strict=True)
            changed |= {name: value for name, value in figures if self._summary.get(name) != value}
        if changed:
            self.wandb_run.summary.update(changed)
            self._summary.update(changed)

    def _locate(self, synced: bool) -> None:
        """A run that was reopened offline has several folders, and each needs its upload."""
        run, notes = self.wandb_run, self.context.run.notes
        if run.disabled:
            return
        folder = run.settings.sync_dir
        earlier = [
            p for p in notes.get("unsynced", ()) if p != folder and run_folder.has_records(p)
        ]
        unsynced = notes["unsynced"] = earlier if synced else [*earlier, folder]
        option = (
            "" if all("offline-" in os.path.basename(p) for p in unsynced) else "--include-online "
        )
        command = (
            f"wandb sync {option}{shlex.join(map(short_path, unsynced))}" if unsynced else None
        )
        self.location = Location("W&B", run.url if synced else short_path(folder), command)

    def _sync_command(self) -> str | None:
        self._locate(synced=False)
        return self.location.command if self.location else None


def _listed(key: str, names: Any) -> bool:
    return any(key == name or key.startswith(f"{name}/") for name in names)


def _totals_in(summary: dict[str, Any]) -> dict[str, Total]:
    found = {
        key: [summary.get(prefix + key) for prefix in ("", LOWEST, HIGHEST)] for key in summary
    }
    return {
        key: Total(*values)  # type: ignore[arg-type]
        for key, values in found.items()
        if all(isinstance(value, int | float) for value in values)
    }
