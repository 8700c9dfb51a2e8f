"""Writes one run through the `wandb` client."""

import contextlib
import os
import shlex
from collections import deque
from typing import Any

from ...engine.progress import Location
from ...engine.rows import Row, Rows
from ...engine.runs import Ledger
from ...engine.totals import Total
from ...engine.writer import Context, Writer
from ...rules.config import Config, flatten_config
from ...rules.keys import HIGHEST, LOWEST
from ...rules.triggers import Trigger
from ..paths import short_path
from . import opening
from .pace import GuidanceTrigger

_FAILED, _KILLED = 1, 255
_CONFIG_FILTERS = ("config_include_keys", "config_exclude_keys")


class WandbWriter(Writer):
    wants_totals = True

    def __init__(self, context: Context, arguments: dict[str, Any], ledger: Ledger) -> None:
        super().__init__(context)
        self.wandb_run: Any = None
        self._arguments = {k: v for k, v in arguments.items() if k not in _CONFIG_FILTERS}
        self._config_filters = [arguments.get(name) for name in _CONFIG_FILTERS]
        self._ledger = ledger
        self._adopted = False
        self._sweep: Config = {}
        self._sections: set[str] = set()
        self._unsent: tuple[Rows | None, deque[Row]] = (None, deque())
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
        run.define_metric("epoch", step_metric="step")

    def write_config(self, config: Config) -> None:
        include, exclude = self._config_filters
        chosen = {
            key: value
            for key, value in config.items()
            if key not in self._sweep
            and (include is None or _listed(key, include))
            and not _listed(key, exclude or ())
        }
        self.wandb_run.config.update(chosen, allow_val_change=True)

    def write(self, rows: Rows) -> None:
        if self._unsent[0] is not rows:
            self._unsent = (rows, deque(rows))
        for section in {rows.names[key].partition("/")[0] for key in set(rows.keys.tolist())}:
            self._declare_axis(section)
        unsent = self._unsent[1]
        while unsent:
            step, epoch, time, values = unsent[0]
            # Never `step=`: W&B drops a row whose step is lower than the last one.
            self.wandb_run.log({**values, "step": step, "epoch": epoch, "_timestamp": time})
            self._summary.update(values)
            unsent.popleft()
        self._write_summary()

    def close(self, error: BaseException | None) -> None:
        with contextlib.suppress(Exception):  # The user may have finished the run already.
            self._write_summary()
        if self._adopted:
            return
        code = _KILLED if isinstance(error, KeyboardInterrupt) else _FAILED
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
        opening.forget(self.wandb_run)

    def _start(self) -> None:
        record = self.context.run
        with contextlib.suppress(OSError):  # W&B finds another folder; only our record is missing.
            self._ledger.claim(record)
        self.wandb_run, why_offline = opening.start_run(self.context, self._arguments)
        record.backend_id = self.wandb_run.id
        if self._ledger.find(record.name):
            with contextlib.suppress(OSError):
                self._ledger.save(record)
        if why_offline is not None:
            self.context.reporter.report(
                "offline",
                f"The W&B run is kept offline, because {why_offline}. "
                f"Upload it later with: {self._sync_command()}",
            )

    def _declare_axis(self, section: str) -> None:
        if section not in self._sections:
            # W&B's only glob is a trailing `*`.
            pattern = f"{section.partition('*')[0]}*" if "*" in section else f"{section}/*"
            self.wandb_run.define_metric(pattern, step_metric="step")
            self._sections.add(section)

    def _write_summary(self) -> None:
        """From every step. W&B's own min and max would be those of the windows' means."""
        totals = dict(self._earlier)
        for key, total in self.context.totals.items():
            totals[key] = totals[key].then(total) if key in totals else total
        self.context.run.notes["summary"] = totals
        changed = {
            name: value
            for key, total in totals.items()
            for name, value in zip((key, LOWEST + key, HIGHEST + key), total, strict=True)
            if self._summary.get(name) != value
        }
        if changed:
            self.wandb_run.summary.update(changed)
            self._summary.update(changed)

    def _locate(self, synced: bool) -> None:
        """A run that was reopened offline has several folders, and each needs its upload."""
        run, notes = self.wandb_run, self.context.run.notes
        if run.disabled:
            return
        folder = run.settings.sync_dir
        earlier = [path for path in notes.get("unsynced", ()) if path != folder]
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
