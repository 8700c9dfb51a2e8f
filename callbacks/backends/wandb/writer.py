"""Writes one run through the `wandb` client."""

import contextlib
import glob
import math
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from time import monotonic
from typing import Any

import wandb

from ..._utils.config import Config, flatten_config
from ..._utils.problems import COMMAND
from ..._utils.storage import replace_file
from ...metrics.export.backend import Writer
from ...metrics.export.context import RunContext
from ...metrics.progress import Location
from ...metrics.triggers import Trigger
from ...runs.preemption import Preempted
from ...runs.run import NON_FINITE_LOSS
from ...runs.trial import PRUNED
from ...values.array import Array
from ...values.item import Item
from ...values.keys import OWN_AXES
from ...values.native import TensorBoardEvents, WandbObject
from ...values.notices import Alert, RunFile, Upload
from ...values.scalars.rows import Rows
from ...values.scalars.totals import Total
from ...values.spelling import nearest
from ..shared.files import files_of
from ..shared.names import Stems, safe_name
from ..shared.paths import short_path
from . import client, login, opening, run_folder
from .bulk import Bulk
from .history import AXES, RunHistory
from .media import media_row
from .pace import GuidanceTrigger
from .private import WANDB, is_finished
from .summary import RunSummary
from .sync import resumes_offline, sync_command, sync_overwrites

_NOT_IN_A_PATH = r'[\x00-\x1f\x7f\\<>:"|?*\[\]]'
_FAILED, _PREEMPTED, _KILLED = 1, 143, 255
_PROBE_SECONDS = 1.0
# A kill loses the last block of a run's file, and what has not yet gone to the server: 15 seconds.
_AT_RISK_OFFLINE, _AT_RISK_ONLINE = 2_000, 10_000
_FILES_A_RUN = 1000  # By W&B's guidance.
# The summary may reach the server one row before the history does. This key of it never does.
_SENT_UNTIL = "_sent_until"
_CONFIG_FILTERS = ("config_include_keys", "config_exclude_keys")
_STILL_TRYING = (
    "{}. wandb {} holds the rest in memory and cannot stop trying, so this process waits for the "
    "server before it exits. From wandb 0.27 on, that wait has a limit"
)
_OTHER_COMMAND = (
    "This folder continues a run. With wandb {}, a plain sync would overwrite the run's earlier "
    "rows. Upload it with: {}"
)


class WandbWriter(Writer):
    wants_totals = True
    replay_target = "wandb"

    def __init__(
        self, context: RunContext, arguments: dict[str, Any], x_axis: str, root: str
    ) -> None:
        super().__init__(context)
        self.wandb_run: Any = None
        self._arguments = {k: v for k, v in arguments.items() if k not in _CONFIG_FILTERS}
        self._config_filters = [arguments.get(name) for name in _CONFIG_FILTERS]
        self._history, self._root = RunHistory(x_axis), root
        self._is_broken = False
        self._probed = 0.0
        self._adopted = False
        self._sweep: Config = {}
        self._queued: Rows | None = None
        self._held: tuple[float, float] | None = None  # The last row of earlier attempts.
        self._stems = Stems()
        self._files: Counter[str] = Counter()
        self._summary = RunSummary(context, self._name_of)

    def prepare(self) -> None:
        WANDB.check_version()
        if self.context.mode == "online":
            login.prompt_for_login(self._arguments)

    def default_trigger(self) -> Trigger:
        return GuidanceTrigger(self.context)

    def open(self) -> None:
        if self.wandb_run is None:
            self.wandb_run = opening.users_run(self.context, self._arguments)
            self._adopted = self.wandb_run is not None
        if self.wandb_run is None:
            self._start()
        run = self.wandb_run
        if self.context.first_step is not None and not (self._adopted or run.disabled):
            for path in run_folder.earlier_files(run.settings.sync_file):  # Their fits are gone.
                with contextlib.suppress(OSError):
                    run_folder.set_torn_end_aside(path)
        self._locate(synced=not run.offline)
        if run.sweep_id:
            self._sweep = flatten_config(dict(run.config))
            self.context.shared.sweep.update(self._sweep)
        if run.resumed:
            self._summary.go_on_from(dict(run.summary))
        self.values_at_risk = _AT_RISK_OFFLINE if run.offline else _AT_RISK_ONLINE
        if self.context.first_step and self._held is None:
            self._held = self._last_row_so_far()
        self._bulk = Bulk(run)
        self._history.begin(run, self._bulk)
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

    def write(self, rows: Rows) -> None:
        if rows is not self._queued:  # Otherwise it is a retry.
            self._queue(rows)
        with self._watched():
            self._write_summary()

    def takes(self, kind: str) -> bool:
        return kind != TensorBoardEvents.kind

    def write_item(self, item: Item) -> None:
        with self._watched():
            self._write_item(item)
        self._files[item.key] += 1
        if self._files.total() == _FILES_A_RUN + 1:
            self.context.warn_once(
                "files",
                f"The W&B run has over {_FILES_A_RUN:,} media files at step {item.step}, the "
                f"largest share under the key {self._files.most_common(1)[0][0]!r}. They are "
                "still sent, but W&B slows such runs down. Log that key less often, or list it in "
                "WandbCallback(exclude=...).",
            )

    def all_totals(self) -> dict[str, Total]:
        return self._summary.totals()

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        """After a fault of its disk or its service process, the client never recovers a run."""
        try:
            if not self._adopted and (
                self._is_broken or monotonic() - self._probed > _PROBE_SECONDS
            ):
                self._check()
            self._history.send_unsent()
            yield
        except Exception as error:
            self._is_broken |= isinstance(error, OSError) or opening.is_service_error(error)
            if not self._is_broken and is_finished(self.wandb_run):  # No retry mends that.
                raise ValueError(
                    "the W&B run was finished, as by wandb.finish(), before training had ended"
                ) from error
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
            self.wandb_run, self._summary.held = None, {}
            last = run_folder.last_timestamp(broken.settings.sync_file)
            if not self._history.go_back_to(last) or was_deleted:
                self._report_loss("its folder was deleted" if was_deleted else "its client failed")
        self.open()
        self._is_broken = False
        self.write_config(self.context.run.config)

    def _report_loss(self, cause: str) -> None:
        self.context.warn_once(
            "lost",
            f"W&B may be missing some steps of this run, because {cause}. If a DatatableCallback "
            f"was among the callbacks, upload its full copy as a new W&B run with: {COMMAND} "
            "replay <its run folder> --to wandb",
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
            elif isinstance(value, WandbObject):
                row = {name: value.content}
            else:
                row = media_row(name, value, Path(scratch))
            client.check_tables(self.wandb_run, row)
            self._history.send_media(self._with_axes(step, epoch, time, row))
        self._stems.use(key, step)

    def close(self, error: BaseException | None) -> None:
        if error is None and self.context.first_step is not None:
            self._report_misspelt_axis()
        if self._adopted:
            with contextlib.suppress(Exception):  # The user may have finished the run already.
                self._write_summary()
                self._set_tag(PRUNED, self.context.run.pruned)
            return
        self._probed = 0.0
        with self._watched():
            self._finish(error)

    def _report_misspelt_axis(self) -> None:
        axis, keys = self._history.x_axis, self.all_totals()
        if keys and axis not in keys and axis not in AXES and not axis.startswith("_"):
            self.context.warn_once(
                "x_axis",
                f"W&B's charts are empty, because x_axis={axis!r} was never logged in this run. "
                f"Did you mean {nearest(axis, [*keys, 'step', 'epoch'])!r}?",
            )

    def _finish(self, error: BaseException | None) -> None:
        if is_finished(self.wandb_run):  # By the user.
            opening.forget(self.wandb_run)
            return
        self._write_summary()
        self._set_tag(NON_FINITE_LOSS, self.context.run.non_finite_loss is not None)
        self._set_tag(PRUNED, self.context.run.pruned)
        code = _KILLED if isinstance(error, KeyboardInterrupt) else _FAILED
        if isinstance(error, Preempted):
            code = _PREEMPTED
            self.wandb_run.mark_preempting()
        self._locate(synced=False)  # In case `finish` never returns.
        if not (self.wandb_run.offline or client.accepts(finish_timeout=1)):
            where = _STILL_TRYING.format(self.wandb_run.url, WANDB.version)
            self.location = Location("W&B", where, None)
        try:
            self.wandb_run.finish(exit_code=code if self.context.run.failed else 0)
        except TimeoutError as timeout:
            self.context.warn_once(
                "unsynced",
                "The upload to W&B timed out at the end of the run. The whole run is on disk; "
                f"upload it with: {self._sync_command()}",
                timeout,
            )
        else:
            self._locate(synced=not self.wandb_run.offline)
            run, history = self.wandb_run, self._history
            has_rows = run.offline and history.has_sent_numbers and not run.disabled
            if has_rows and not run_folder.ends_at(run.settings.sync_file, history.last_timestamp):
                self._report_loss("its offline file does not hold the last steps")
            if self._needs_our_command():  # Just under W&B's own advice.
                wandb.termwarn(_OTHER_COMMAND.format(WANDB.version, self._sync_command()))
        opening.forget(self.wandb_run)

    def _set_tag(self, tag: str, is_wanted: bool) -> None:
        tags = tuple(self.wandb_run.tags or ())
        if (tag in tags) != is_wanted and not self.wandb_run.disabled:
            self.wandb_run.tags = tuple(sorted({*tags} ^ {tag}))

    def _start(self) -> None:
        with contextlib.suppress(OSError):  # W&B finds another folder; only our record is missing.
            self.context.claim_folder()
        arguments = {**self._arguments, "dir": self._root}
        run, why_offline = opening.start_run(self.context, arguments)
        self.wandb_run = run
        if opening.is_new(self.context, arguments) and not run.disabled:
            self.context.run.notes["first_folder"] = run.settings.sync_dir
        starts_again = run.offline and not resumes_offline()
        if starts_again and (number := run_folder.next_row_number(run.settings.sync_file)):
            run.log({}, step=number)  # It sets `_step`, and writes no row.
        self.context.run.set_backend_id(run.id)
        with contextlib.suppress(OSError):
            self.context.save_record()
        if why_offline is not None:
            self.context.warn_once(
                "offline",
                f"The W&B run is kept offline, because {why_offline}. "
                f"Upload it later with: {self._sync_command()}",
            )

    def _needs_our_command(self) -> bool:
        """Whether the command that W&B prints would put this folder's rows over earlier ones."""
        run, first_folder = self.wandb_run, self.context.run.notes.get("first_folder")
        return run.offline and sync_overwrites() and run.settings.sync_dir != first_folder

    def _last_row_so_far(self) -> tuple[float, float]:
        """Its step and its time: on the server, or in a folder that is yet to be synced."""
        run, found = self.wandb_run, [(-1.0, 0.0)]
        summary = dict(run.summary) if run.resumed and not run.offline else {}
        if isinstance(summary.get("step"), int | float) and "_timestamp" in summary:
            step, stamp = summary["step"], summary["_timestamp"]
            is_sure = summary.get(_SENT_UNTIL) == stamp
            found.append((step, stamp) if is_sure else (step - 1, math.nextafter(stamp, 0)))
        for path in () if run.disabled else run_folder.earlier_files(run.settings.sync_file):
            is_trusted = run.offline or run_folder.is_offline(path)
            if is_trusted and (time := run_folder.last_timestamp(str(path))) is not None:
                found.append((math.inf, time))
        return max(found, key=lambda row: row[1])

    def _queue(self, rows: Rows) -> None:
        has_reserved = any(self._is_reserved(rows.names[key]) for key in set(rows.key_ids.tolist()))
        last_step, last_time = self._held or (-1, 0.0)
        last_step = min(last_step, self.context.first_step or 0) if self._held else last_step
        for step, epoch, time, values in rows:
            if time <= last_time and (step <= last_step or epoch in OWN_AXES):
                continue  # A checkpoint has carried it, in case it was lost.
            named = {self._name_of(k): v for k, v in values.items()} if has_reserved else values
            self._history.unsent.append(self._with_axes(step, epoch, time, named))
            self._summary.held.update(named)
        self._queued = rows

    def _with_axes(
        self, step: int, epoch: int, time: float, values: dict[str, Any]
    ) -> dict[str, Any]:
        # W&B cannot take rows back, so those that a resumed fit repeats are told apart by this.
        row = {**values, "attempt": self.context.run.attempt or 1, "_timestamp": time}
        if epoch in OWN_AXES:
            row[OWN_AXES[epoch]] = step
        else:
            row["step"] = step
            if self.context.progress.has_epochs and epoch >= 0:
                row["epoch"] = epoch
        return row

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

    def _write_summary(self) -> None:
        totals = self.context.run.notes["summary"] = self.all_totals()
        changed = self._summary.changes(totals)
        sent_until = None if self.wandb_run.offline else self._history.last_timestamp
        if sent_until is not None and sent_until != self._summary.held.get(_SENT_UNTIL):
            changed[_SENT_UNTIL] = sent_until
        if changed:
            self._bulk.update_summary(changed)
            self._summary.held.update(changed)

    def _locate(self, synced: bool) -> None:
        """A run that was reopened offline has several folders, and each needs its upload."""
        run, notes = self.wandb_run, self.context.run.notes
        if run.disabled:
            return
        folder = run.settings.sync_dir
        files = run_folder.earlier_files(run.settings.sync_file)  # A killed one left no notes.
        offline = [str(path.parent) for path in files if run_folder.is_offline(path)]
        known = sorted({*notes.get("unsynced", ()), *offline} - {folder}, key=run_folder.start_of)
        earlier = list(filter(run_folder.awaits_its_sync, known))
        unsynced = notes["unsynced"] = earlier if synced else [*earlier, folder]
        command = sync_command(unsynced, notes.get("first_folder"))
        self.location = Location("W&B", run.url if synced else short_path(folder), command)

    def _sync_command(self) -> str | None:
        self._locate(synced=False)
        return self.location.command if self.location else None


def _listed(key: str, names: Any) -> bool:
    return any(key == name or key.startswith(f"{name}/") for name in names)
