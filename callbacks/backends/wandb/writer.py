"""Writes one run through the `wandb` client."""

import contextlib
import weakref
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from ..._utils.config import Config, flatten_config
from ..._utils.problems import COMMAND
from ..._utils.retrying import RefusedError
from ...metrics.export.backend import Writer
from ...metrics.export.context import RunContext
from ...metrics.triggers import Trigger
from ...values.item import Item
from ...values.native import TensorBoardEvents
from ...values.scalars.rows import Rows
from ...values.scalars.totals import Total
from ...values.spelling import nearest
from ..shared.paths import short_path
from . import client, location, login, opening, outcome, run_folder
from .bulk import Bulk
from .earlier_rows import SENT_UNTIL, EarlierRows
from .history import AXES, RunHistory
from .items import ItemWriter
from .pace import GuidanceTrigger
from .private import WANDB, is_finished
from .recent import RecentRows
from .rows import name_of, named_rows, with_axes
from .summary import RunSummary
from .sync import resumes_offline

_PROBE_SECONDS = 1.0
# A kill loses the last block of a run's file, and what has not yet gone to the server: 15 seconds.
_AT_RISK_OFFLINE, _AT_RISK_ONLINE = 2_000, 10_000
_CONFIG_FILTERS = ("config_include_keys", "config_exclude_keys")


class WandbWriter(Writer):
    wants_totals = True
    replay_target = "wandb"
    values_at_risk = _AT_RISK_ONLINE  # Until it is known to be offline.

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
        self._queued: weakref.WeakSet[Rows] = weakref.WeakSet()
        self._recent = RecentRows()
        self._earlier: EarlierRows | None = None
        self._items = ItemWriter(context, self._history)
        self._summary = RunSummary(context, partial(name_of, context))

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
        if run.sweep_id or run.settings.sweep_param_path:  # A fold has the sweep's values too.
            self._sweep = flatten_config(dict(run.config))
            self.context.shared.sweep.update(self._sweep)
        if run.resumed:
            self._summary.go_on_from(dict(run.summary))
        self.values_at_risk = _AT_RISK_OFFLINE if run.offline else _AT_RISK_ONLINE
        if self.context.first_step and self._earlier is None:
            self._earlier = EarlierRows.of(run, self.context.first_step)
        if self.context.first_step is not None and not self._is_broken:
            for name in self._summary.drop_abandoned(self.context.first_step):
                del run.summary[name]
        client.prepare_for_media()
        self._bulk = Bulk(run)
        self._history.begin(run, self._bulk)
        for rows in self._recent.begin(run.offline):
            self._queue(rows)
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
        with self._watched():
            if rows not in self._queued:  # Otherwise it is a retry.
                self._queue(rows)
                self._history.send_unsent()
            self._write_summary()

    def takes(self, kind: str) -> bool:
        return kind != TensorBoardEvents.kind

    def write_item(self, item: Item) -> None:
        with self._watched():
            self._items.write(self.wandb_run, item)
        self._recent.add(item.step)

    def unsaved_rows(self) -> list[Rows]:
        if self._adopted or not self._is_broken:
            return []
        if (steps := self._recent.not_kept()) is not None:
            self._report_loss(steps, "its client failed")
        return self._recent.blocks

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
            if isinstance(error, OSError) or opening.is_service_error(error):
                self._note_break()
            if not self._is_broken and is_finished(self.wandb_run):  # No retry mends that.
                raise RefusedError(
                    "the W&B run was finished, as by wandb.finish(), before training had ended"
                ) from error
            raise

    def _note_break(self) -> None:
        if not self._is_broken:
            self._is_broken = True
            self._recent.drop_those_in(self.wandb_run.settings.sync_file)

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
            self._recent.drop_those_in(broken.settings.sync_file)
            if was_deleted:
                self._report_loss(self._recent.not_kept() or "some steps", "its folder was deleted")
            elif (steps := self._recent.not_kept()) is not None:
                self._report_loss(steps, "its client failed")
        self.open()
        self._is_broken = False
        self.write_config(self.context.run.config)

    def _report_loss(self, steps: str, cause: str) -> None:
        self.context.warn_once(
            ("lost", steps),
            f"W&B may be missing {steps} of this run, because {cause}. If a DatatableCallback "
            f"was among the callbacks, upload its full copy as a new W&B run with: {COMMAND} "
            "replay <its run folder> --to wandb",
        )

    def close(self, error: BaseException | None) -> None:
        if error is None and self.context.first_step is not None:
            self._report_misspelt_axis()
        if self._adopted:
            with contextlib.suppress(Exception):  # The user may have finished the run already.
                self._write_summary()
                outcome.mark_users_run(self.wandb_run, self.context)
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
        run, notes, history = self.wandb_run, self.context.run.notes, self._history
        if is_finished(run):  # By the user.
            opening.forget(run)
            return
        self._write_summary()
        exit_code = outcome.mark_our_run(run, self.context, error)
        self.location = location.locate_while_finishing(run, notes)
        try:
            run.finish(exit_code=exit_code)
        except TimeoutError as timeout:
            self.context.warn_once(
                "unsynced",
                "The upload to W&B timed out at the end of the run. The whole run is on disk; "
                f"upload it with: {self._locate(synced=False)}",
                timeout,
            )
        else:
            command = self._locate(synced=not run.offline)
            has_rows = run.offline and self._recent.blocks and not run.disabled
            if has_rows and not run_folder.ends_at(run.settings.sync_file, history.last_timestamp):
                opening.forget(run)
                self._note_break()
                raise RefusedError("its offline file does not hold the last steps")
            location.correct_the_sync_advice(run, notes, command)
        opening.forget(run)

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
                f"Upload it later with: {self._locate(synced=False)}",
            )

    def _queue(self, rows: Rows) -> None:
        context, earlier = self.context, self._earlier
        for step, epoch, time, values in named_rows(context, rows):
            is_held = earlier is not None and earlier.include(step, epoch, time)
            # A window that was open at the checkpoint is older than the rows that went before it.
            if not is_held or any(context.unfinished.include(step, key) for key in values):
                self._history.unsent.append(with_axes(context, step, epoch, time, values))
                self._summary.held.update(values)
        self._queued.add(rows)
        self._recent.add(rows)
        self._summary.note_steps(rows)

    def _write_summary(self) -> None:
        totals = self.context.run.notes["summary"] = self.all_totals()
        changed = self._summary.changes(totals)
        sent_until = None if self.wandb_run.offline else self._history.last_timestamp
        if sent_until is not None and sent_until != self._summary.held.get(SENT_UNTIL):
            changed[SENT_UNTIL] = sent_until
        if changed:
            self._bulk.update_summary(changed)
            self._summary.held.update(changed)

    def _locate(self, synced: bool) -> str | None:
        """Returns the command that uploads what the server lacks."""
        self.location = location.locate(self.wandb_run, self.context.run.notes, synced)
        return self.location.command if self.location else None


def _listed(key: str, names: Any) -> bool:
    return any(key == name or key.startswith(f"{name}/") for name in names)
