"""The one owner of a scheduler's signals, and of the time that is left after one.

With nothing to save, SIGTERM ends the fit at once. Otherwise a signal is put off until the step's
end, where every rank can save the same step. With a launcher that kills after 30 s:

     0 s  What was logged is flushed. During an evaluation, a checkpoint is saved at once.
    20 s  The step is given up, unless a save is under way, and the fit ends.
    25 s  If it could not end, as inside native code, its run is marked and its owner is told.

Meanwhile each wait for a backend takes at most half of the time that is left.
"""

import contextlib
import functools
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import NamedTuple

from .._utils.signal_handlers import Arrivals, StackedHandler
from .._utils.threads import start_thread
from ..metrics.progress import Progress
from ..runs.preemption import EXIT_STATUS, Preempted, before_the_kill, expect_kill
from ..runs.trial import Trial, TrialPruned
from . import data_workers
from .actions import Actions
from .training_loop import TrainingLoop

SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)]
# The default of torchrun, of SLURM's KillWait, of Kubernetes and of a W&B agent.
KILL_SECONDS = 30.0
# SLURM's --signal comes so long before its SIGTERM, by default.
_WARNING_SECONDS = 60.0
_SECONDS_TO_CLOSE = 10.0
_SECONDS_FOR_AN_EVALUATION_BATCH = 1.0
_FLUSH_SECONDS = 5.0
_POLL_SECONDS = 0.25
# With it the watcher gets a turn on the main thread. One that comes too late is ignored.
_NUDGE = getattr(signal, "SIGURG", signal.SIGTERM)
_TIME_IS_UP = 0


class Saves(NamedTuple):
    """A saver's two ways to save.

    Attributes:
        at_the_steps_end: It is called on every rank.
        between_steps: For any other time at which the weights are a whole step's. It gets whether
            this rank is alone in that.
    """

    at_the_steps_end: Callable[[], None]
    between_steps: Callable[[bool], None]


class _Countdown(NamedTuple):
    step: int
    began: float
    give_up_at: float
    kill_at: float


class Preemption:
    """One fit's. Its handlers lie over the host's and the user's, and are removed at the end.

    Attributes:
        flush: Delivers what was logged so far. It is called on another thread.
        last_words: Each is called on another thread if the kill is near and the fit has not ended.
        ends_every_rank: Whether the other ranks are known to end at this point too.
    """

    def __init__(
        self, actions: Actions, host: TrainingLoop, progress: Progress, trial: Trial | None
    ) -> None:
        self.flush: Callable[..., object] = lambda **_: None
        self.last_words: list[Callable[[], None]] = []
        self.ends_every_rank = False
        self._has_saved = False  # The fit only waits for its next batch, to end there.
        self._actions, self._host, self._progress, self._trial = actions, host, progress, trial
        self._savers: list[Saves] = []
        self._grace_seconds: float | None = None
        self._topics: dict[int, str] = {}  # Of the signals that are put off.
        self._of_the_host: set[int] = set()
        self._pending: set[int] = set()  # They have come, and the fit has yet to end for them.
        self._handed_over: set[int] = set()  # Their own handlers ran before the step's end.
        self._countdown: _Countdown | None = None
        self._is_stopped = self._is_saving = self._is_ending = self._is_closing = False
        self._nudged_in: int | None = None  # The step of the last evaluation that was nudged.
        self._pid = os.getpid()
        self._removed = threading.Event()
        self._handlers = {int(signal.SIGTERM): StackedHandler(signal.SIGTERM, self._handle)}
        self._arrivals = Arrivals()
        self._watcher: threading.Thread | None = None
        if progress.training:
            expect_kill()
            self._watcher = start_thread("preemption", self._watch)

    def save_first(self, saver: Saves, grace_seconds: float | None) -> None:
        """The fit then ends after a signal's save. None leaves the time to the launcher."""
        if not self._savers:
            self._add_topic(_TIME_IS_UP)
            data_workers.keep_alive(True)
        self._savers.append(saver)
        if grace_seconds is not None:
            self._grace_seconds = max(grace_seconds, self._grace_seconds or 0)
        for number in SIGNALS:
            self._listen_to(number)

    def put_off(self, number: int) -> None:
        """The host's handler of this signal then runs at the next step's end, on every rank."""
        self._of_the_host.add(number)
        self._listen_to(number)

    def time_is_up(self) -> None:
        self._actions.ask_from_a_handler(self._topics[_TIME_IS_UP])

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """No deadline cuts a save short, since the kill may come later than we expect."""
        before, self._is_saving = self._is_saving, True
        try:
            yield
        finally:
            self._is_saving = before

    def save_in_spite_of(self, error: BaseException) -> None:
        """The signal may have killed a loader's workers, so that no further step can end."""
        is_between_steps = self._progress.evaluating or data_workers.has_raised(error)
        if self._savers and self._pending and is_between_steps:
            self._is_ending = True
            self._save_between_steps(is_alone=True)

    def end_unless_complete(self) -> None:
        """For a loop that ends after SIGTERM's save. Its `finally` blocks then still run."""
        is_complete = self._progress.step >= (self._progress.total_steps or math.inf)
        if signal.SIGTERM in self._pending and not is_complete:
            self._end(signal.SIGTERM)

    @property
    def has_stopped_the_fit(self) -> bool:
        return self._is_stopped or signal.SIGTERM in self._pending

    @property
    def has_cut_an_evaluation(self) -> bool:
        return self._is_ending and bool(self._savers) and self._progress.evaluating

    def outcome(self) -> BaseException:
        """What a run that was stopped ends with. A sweep stops a trial with SIGTERM too."""
        return TrialPruned() if self._exit_status == 0 else Preempted()

    def begin_closing(self, error: BaseException | None) -> None:
        """The run is being delivered, which no signal may cut short."""
        self._is_stopped |= error is not None and bool(self._savers and self._pending)
        self._is_closing = True
        # Lightning's exit has no status, and a launcher would take 0 for a finished job.
        is_the_hosts = self._is_stopped and type(error) is not SystemExit
        if is_the_hosts and isinstance(error, SystemExit) and error.code is None:
            error.code, self.ends_every_rank = self._exit_status, True

    def remove(self) -> None:
        """After the last step, a SIGTERM still means that the process is to end."""
        self._removed.set()
        if self._watcher is not None:  # It holds the model, and must not nudge a later fit.
            self._watcher.join(_FLUSH_SECONDS)
        self._arrivals.close()
        if self._savers:
            data_workers.keep_alive(False)
        for handler in list(self._handlers.values()):
            handler.remove()
        self.flush, self.last_words, self._savers = lambda **_: None, [], []
        if signal.SIGTERM in self._pending and not self._is_ending:
            os.kill(self._pid, signal.SIGTERM)

    @functools.cached_property
    def _exit_status(self) -> int:
        """A sweep counts any other status than 0 as a failure, and gives up after a few."""
        is_by_sigterm = self._countdown is not None and self._pending <= {signal.SIGTERM}
        is_pruned = is_by_sigterm and self._trial is not None and self._trial.has_sent_sigterm()
        return 0 if is_pruned else EXIT_STATUS

    def _add_topic(self, number: int) -> None:
        self._topics[number] = self._actions.add(
            functools.partial(self._act, number),
            in_evaluation=functools.partial(self._save_between_steps, is_alone=False),
        )

    def _listen_to(self, number: int) -> None:
        if number not in self._topics:
            self._add_topic(number)
            if number in self._handlers:  # A callback's may have come since the fit was opened.
                self._handlers[number].remove()
            self._handlers[number] = StackedHandler(number, self._handle)

    # In signal handlers, which may interrupt any code of the main thread.

    def _handle(self, number: int, frame: FrameType | None) -> None:
        """A signal often comes twice, from the scheduler and from a launcher that passes it on."""
        handler = self._handlers[number]
        if os.getpid() != self._pid:  # A forked child. It must outlive a mere warning.
            return handler.pass_on(frame) if number == signal.SIGTERM else None
        self._count_down(number)
        if number in self._topics:
            if number not in self._pending:
                self._note(number)
                self._actions.ask_from_a_handler(self._topics[number])
            return
        self._is_stopped = True
        if callable(handler.earlier):
            # That handler may never return. In a thread, since this one may hold our locks.
            start_thread("flush", self.flush).join(before_the_kill(_FLUSH_SECONDS))
            handler.pass_on(frame)
        elif not (handler.is_overridden() or self._is_ending):
            self._pending.add(number)
            if not self._is_closing:
                self._is_ending = True
                raise Preempted(self._exit_status)

    def _note(self, number: int) -> None:
        self._pending.add(number)
        data_workers.ignore_deaths()
        if _NUDGE not in self._handlers:
            self._handlers[_NUDGE] = StackedHandler(_NUDGE, self._handle_nudge)

    def _handle_nudge(self, *_: object) -> None:
        countdown = self._countdown
        if countdown is None or self._is_saving or self._is_ending or self._is_closing:
            return
        if time.monotonic() < countdown.give_up_at:
            if self._progress.evaluating:
                self._nudged_in = self._progress.step
                self._save_between_steps(is_alone=True)
            return
        for number in sorted(self._pending):
            if not self._has_saved:
                self._handed_over.add(number)
            if self._has_saved or not self._is_left_to_its_handler(number):
                self._end(number)

    # At a step's end.

    def _act(self, number: int) -> None:
        if self._is_ending or self._is_closing or self._has_saved:
            return
        was_handed_over = number in self._handed_over
        self._handed_over.discard(number)
        with self.saving():
            if number != _TIME_IS_UP and not was_handed_over:  # It may have come to another rank.
                self._count_down(number)
                self._note(number)
            for saver in self._savers:
                saver.at_the_steps_end()
            if was_handed_over or self._is_left_to_its_handler(number):
                return
            self._has_saved = self.ends_every_rank = True
        # An evaluation or an epoch's end may follow at this step.
        self._actions.before_the_next_batch = functools.partial(self._end, number)

    def _save_between_steps(self, is_alone: bool) -> None:
        with self.saving():
            for saver in self._savers:
                saver.between_steps(is_alone)

    def _is_left_to_its_handler(self, number: int) -> bool:
        """Calls the one that a warning had before. SIGTERM's is called where the fit ends."""
        earlier = self._handlers[number].earlier if number in self._handlers else None
        if number == signal.SIGTERM or not callable(earlier):
            return False
        earlier(number, None)
        if self._savers and number in self._of_the_host:
            return False
        self._pending.discard(number)
        if not self._pending:
            self._countdown = None
            expect_kill()
        return True

    def _end(self, number: int) -> None:
        self._actions.before_the_next_batch = None
        self._is_stopped = self._is_ending = True
        for saver in self._savers if self._has_saved else ():
            saver.at_the_steps_end()  # That evaluation may have given the checkpoint its score.
        earlier = self._handlers[signal.SIGTERM].earlier
        if self._host.end_as_on_sigterm(earlier):
            return
        if number != signal.SIGTERM or not callable(earlier):
            raise Preempted(self._exit_status)
        earlier(number, None)  # The user's own handler decides how the fit ends.
        self._pending.clear()
        self._countdown = None
        self._is_ending = self._has_saved = self.ends_every_rank = False

    # The time.

    def _count_down(self, number: int) -> None:
        """A further signal can only bring the end nearer."""
        now, seconds, earlier = time.monotonic(), seconds_until_the_kill(number), self._countdown
        grace = seconds - min(_SECONDS_TO_CLOSE, seconds / 3)
        if self._grace_seconds is not None:
            grace = self._grace_seconds
            seconds = max(seconds, grace + min(_SECONDS_TO_CLOSE, grace / 2))
        step = self._progress.step
        if earlier is None or (earlier.step != step and not self._pending):  # The fit went on.
            earlier = _Countdown(step, now, math.inf, math.inf)
        self._countdown = countdown = earlier._replace(
            give_up_at=min(earlier.give_up_at, now + grace),
            kill_at=min(earlier.kill_at, now + seconds),
        )
        expect_kill(countdown.kill_at)

    def _watch(self) -> None:
        """Python runs no handler while the main thread is in native code, such as a collective."""
        flushed = told = None
        while not self._removed.wait(_POLL_SECONDS):
            for number in self._arrivals.take():
                handler = self._handlers.get(number)
                if number in SIGNALS and handler and not handler.is_overridden():
                    self._count_down(number)
            if (countdown := self._countdown) is None or self._is_closing:
                continue
            now, step = time.monotonic(), self._progress.step
            if flushed != countdown.began:
                flushed = countdown.began
                # Training goes on meanwhile, and may yet add to the step that has just ended.
                start_thread("flush", functools.partial(self.flush, ends_the_step=False))
            is_late = now >= countdown.began + _SECONDS_FOR_AN_EVALUATION_BATCH
            is_unsaved = is_late and self._progress.evaluating and self._nudged_in != step
            if self._pending and (is_unsaved or now >= countdown.give_up_at):
                os.kill(self._pid, _NUDGE)
            is_stuck = bool(self._pending) or step == countdown.step
            is_near = now >= (countdown.give_up_at + countdown.kill_at) / 2
            if is_stuck and is_near and told != countdown.began:
                told = countdown.began
                for say in self.last_words:
                    start_thread("last-words", say)


def seconds_until_the_kill(number: int) -> float:
    """torchrun kills after any signal that it passes on. Its flag for the time cannot be seen."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        given = os.environ.get("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "")
        return float(given) if given.isdecimal() else KILL_SECONDS
    return KILL_SECONDS + _WARNING_SECONDS * (number != signal.SIGTERM)
