"""Logs what restarts and pauses have cost a run, over all of its attempts."""

import sys
import time
from typing import Any

from .._utils import clock
from .._utils.arguments import checked_steps
from ..hooks.callback import Logs
from ..metrics.export.run_notes import RunNotes
from ..reading.goodput import GoodputReport, report_of
from ..runs.time_ledger import DOWN, NOTE, REPEATED, STARTUP, TimeLedger, resumed
from ..values.scalars.rows import Rows
from .attempt_time import AttemptTime
from .copies import copies_in, leads
from .monitor import Monitor

# A kill hides what came after the last write of the record: a second, or this share of the fit.
_SHARE_AT_RISK, _FEWEST_SECONDS, _MOST_SECONDS = 0.01, 0.5, 30.0


class Goodput(Monitor):
    """Logs how much of a run's wall time went into steps that were kept, over all its attempts.

    | Key | Meaning |
    |---|---|
    | `goodput/fraction` | The time in kept steps, over the wall time since the run first began |
    | `goodput/restarts` | The resumes after a crash, a kill or a pre-emption |
    | `goodput/repeated_steps`, `goodput/repeated_seconds` | Steps that a resume went back over |
    | `goodput/down_seconds` | From an attempt's end to the start of the next one's process |
    | `goodput/startup_seconds` | From there to training, and what the first step took longer |
    | `goodput/saving_seconds` | In checkpoints that take the callbacks' state |
    | `goodput/eval_seconds` | In evaluations |
    | `goodput/data_seconds` | Between batches, where the loop tells that from computing |
    | `goodput/unknown_seconds` | Down or repeated, if a resume found no record of the run |

    The times are rank 0's. They are kept in the run's record, so they outlive `kill -9`. The
    closing summary, `show` and `read_run(...).goodput` give them too.

    Args:
        every: It logs at each multiple of this many steps, soon after a restart, and at the end.
    """

    works_when = "written"
    not_copied = ("_attempt", "_notes")
    optional_hooks = ("on_epoch_end",)

    def __init__(self, every: int = 100) -> None:
        self._every = checked_steps("every", every)
        self._saved: TimeLedger | None = None
        self._attempt: AttemptTime | None = None
        self._notes: RunNotes | None = None
        self._opened = self._written = 0.0
        self._logged_step, self._is_restart = 0, False

    def begin_observing(self) -> None:
        self._attempt, self._notes, self._opened = None, None, clock.now()

    def on_train_begin(self, logs: Logs | None = None) -> None:
        fit = self.running_fit
        notes = RunNotes(filter(None, (handle.worker for handle in fit.runner.backends)))
        if fit.rank or not notes.run_ids or not leads(self, Goodput):
            return
        fit.timeline.start()
        earlier = self._ledger_so_far(notes)
        self._logged_step, self._is_restart = self.loop.step, earlier.restarts > 0
        self._notes, self._written = notes, clock.now()
        notes.write(NOTE, earlier.to_json())
        self._attempt = AttemptTime(earlier, fit.timeline, fit.host.shows_data_waits)

    def on_update(self) -> None:
        if (attempt := self._attempt) is None:
            return
        fit = self.running_fit
        attempt.end_step(step := fit.progress.step)
        is_due = fit.has_reached_multiple(self._every) or (
            self._is_restart and attempt.updates == 2
        )
        # The last step's point waits for the last evaluation and the last save.
        if is_due and step != fit.progress.total_steps:
            self._logged_step = step
            fit.log(_curves(report_of(attempt.ledger())), "last")

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self._attempt is not None and self.running_fit.host.has_epochs:
            self._attempt.mark()  # A loop that saves none of our state resumes at such a step.

    def observe_rows(self, rows: Rows) -> None:
        if (attempt := self._attempt) is None or (notes := self._notes) is None:
            return
        now = clock.now()
        pause = min(max((now - self._opened) * _SHARE_AT_RISK, _FEWEST_SECONDS), _MOST_SECONDS)
        if now - self._written >= max(pause, notes.seconds_between_writes):
            self._written = now
            notes.write(NOTE, attempt.ledger().to_json())

    def end_observing(self) -> None:
        """It comes after every callback's last hook, in which one may still save."""
        if (attempt := self._attempt) is None or (notes := self._notes) is None:
            return
        self._saved = ledger = attempt.ledger(has_ended=True)
        self._attempt = self._notes = None
        notes.write(NOTE, ledger.to_json())
        if (report := report_of(ledger)).wall_seconds > 0:
            self.running_fit.add_to_summary(str(report))
        if ledger.step != self._logged_step:
            self.log_at(ledger.step, _curves(report), reduce="last")

    def state_dict(self) -> dict[str, Any]:
        ledger = self._saved
        if (attempt := self._attempt) is not None:
            attempt.mark()
            ledger = attempt.ledger()
        return {} if ledger is None else ledger.to_json()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved = TimeLedger.from_json(state_dict)

    def _ledger_so_far(self, notes: RunNotes) -> TimeLedger:
        step, opened = self.loop.step, self._opened
        records = filter(None, map(TimeLedger.from_json, notes.read(NOTE)))
        recorded = max(records, key=lambda one: (one.attempt, one.until), default=None)
        # Whichever copy was given it. A branch of a finished run is another run, and starts anew.
        states = (one._saved for one in (self, *copies_in(self.running_fit, Goodput)))  # noqa: SLF001
        saved = next((one for one in states if one and one.run in notes.run_ids), None)
        process_start = clock.now() - _process_age()
        ledger = resumed(recorded, saved, notes.attempt, step, opened, process_start)
        if ledger is None:
            lost = {DOWN: 0.0, REPEATED: 0.0}
            ledger = TimeLedger(notes.run_ids[0], notes.attempt, opened, ((step, 0.0),), lost=lost)
        return ledger.after(STARTUP, clock.now() - opened)


def _curves(report: GoodputReport) -> dict[str, float]:
    values = {
        "fraction": report.fraction if report.wall_seconds else None,
        "restarts": report.restarts,
        "repeated_steps": report.repeated_steps,
        **{f"{cause}_seconds": seconds for cause, seconds in report.lost_seconds.items()},
    }
    return {f"goodput/{name}": value for name, value in values.items() if value is not None}


def _process_age() -> float:
    import psutil

    created = float(psutil.Process().create_time())
    if sys.platform == "linux":  # There it is counted from a boot time that is cut to seconds.
        return time.clock_gettime(time.CLOCK_BOOTTIME) - (created - float(psutil.boot_time()))
    return time.time() - created
