"""Puts a scheduler's signal off until the step's end, where every rank can save the same step."""

import functools
import os
import queue
import signal
import time
from collections.abc import Callable
from types import FrameType

from .._utils.signal_handlers import StackedHandler
from .._utils.threads import start_thread
from ..runs.preemption import Preempted, SigtermHandler
from .actions import Actions
from .training_loop import TrainingLoop

GRACE_SECONDS = 60.0
SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)]
# A launcher passes on the signal that a scheduler has sent to all of the job's processes.
_ECHO_SECONDS = 1.0
_TIME_IS_UP = 0


class Preemption:
    """Its handlers lie over the fit's and the host's, and get out of the way again at the end."""

    def __init__(
        self, actions: Actions, sigterm: SigtermHandler, host: TrainingLoop, is_alone: bool
    ) -> None:
        self._actions, self._sigterm, self._host = actions, sigterm, host
        self._echo_seconds = 0 if is_alone else _ECHO_SECONDS
        self._saves: list[Callable[[], None]] = []
        self._grace_seconds = GRACE_SECONDS
        self._handlers: dict[int, StackedHandler] = {}
        self._topics = {_TIME_IS_UP: actions.add(functools.partial(self._act, _TIME_IS_UP))}
        self._notice: tuple[int, float] | None = None  # The signal, and when it came.
        self._notices: queue.SimpleQueue[bool] = queue.SimpleQueue()  # A handler may use it.
        self._is_acting = self._is_ending = self._is_given_up = False
        self._of_the_host: set[int] = set()
        self.has_saved = False  # While it waits for the next batch, to end the fit there.
        self._pid = os.getpid()
        start_thread("preemption", self._watch)

    def put_off(self, number: int) -> None:
        """The host's handler of this signal then runs at the next step's end, on every rank."""
        self._of_the_host.add(number)
        self._listen_to(number)

    def _listen_to(self, number: int) -> None:
        if number not in self._topics:
            self._topics[number] = self._actions.add(functools.partial(self._act, number))
            if (handler := StackedHandler(number, self._handle)).is_installed:
                self._handlers[number] = handler

    def save_first(self, save: Callable[[], None], grace_seconds: float) -> None:
        """The fit then ends after a signal's save."""
        self._grace_seconds = max(grace_seconds, self._grace_seconds if self._saves else 0)
        self._saves.append(save)
        for number in SIGNALS:
            self._listen_to(number)

    def time_is_up(self) -> None:
        self._actions.ask_from_a_handler(self._topics[_TIME_IS_UP])

    def begin_closing(self, has_failed: bool) -> None:
        """The run is being delivered, which no signal may cut short."""
        if self._notice and (self._notice[0] == signal.SIGTERM or (has_failed and self.has_saved)):
            self._sigterm.note_signal()
        self._is_ending = True

    def remove(self) -> None:
        self._notices.put(False)
        for handler in self._handlers.values():
            handler.remove()

    def pass_on_what_came_late(self) -> None:
        """After the last step, a SIGTERM still means that the process is to end."""
        if self._notice is not None and self._notice[0] == signal.SIGTERM and not self._is_acting:
            os.kill(self._pid, signal.SIGTERM)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if os.getpid() != self._pid:  # A forked data worker. It must outlive a mere warning.
            return self._pass_on(number, frame) if number == signal.SIGTERM else None
        if self._notice is None:
            self._notice = (number, time.monotonic())
            self._actions.ask_from_a_handler(self._topics[number])
            self._notices.put(True)
            _ignore_dead_workers()
        elif not self._is_ending and time.monotonic() - self._notice[1] >= self._echo_seconds:
            self._is_given_up = self._is_acting = True
            self.remove()
            self._pass_on(signal.SIGTERM if self._saves else self._notice[0], frame)

    def _pass_on(self, number: int, frame: FrameType | None) -> None:
        handler = self._handlers.get(number)
        signal.signal(number, earlier := handler.earlier if handler else signal.getsignal(number))
        earlier(number, frame) if callable(earlier) else os.kill(os.getpid(), number)

    def _watch(self) -> None:
        seconds = None
        while True:
            try:
                if not self._notices.get(timeout=seconds):
                    return
            except queue.Empty:
                seconds = None
                if (notice := self._notice) and not (self._is_acting or self._is_ending):
                    os.kill(self._pid, notice[0])  # As a second signal.
            else:
                seconds = max(self._grace_seconds, self._echo_seconds)
                start_thread("flush", self._sigterm.flush)  # A kill may follow.

    def _act(self, number: int) -> None:
        if self._is_ending or self._is_given_up or self.has_saved:
            return
        # On the other ranks, a signal that comes now is an echo.
        self._notice, self._is_acting = self._notice or (number, time.monotonic()), True
        for save in self._saves:
            save()
        earlier = self._handlers[number].earlier if number in self._handlers else None
        has_a_handler = number != signal.SIGTERM and callable(earlier)
        if has_a_handler:
            earlier(number, None)  # type: ignore[misc]
        if not self._saves or (has_a_handler and number not in self._of_the_host):
            self._notice, self._is_acting = None, False  # A user's own handler decides.
        elif self._actions.sees_batches_begin:
            # An evaluation or an epoch's end may follow at this step, and no resume repeats those.
            self.has_saved, self._is_acting = True, False
            self._actions.before_the_next_batch = functools.partial(self._end, number)
            self._notices.put(True)
        else:
            self._end(number)

    def _end(self, number: int) -> None:
        self._actions.before_the_next_batch, self.has_saved = None, False
        if self._is_given_up:
            return
        self._sigterm.note_signal()
        self._is_acting = self._is_ending = True
        for save in self._saves:  # That evaluation may have given the checkpoint its score.
            save()
        if self._host.end_as_on_sigterm(self._sigterm.earlier):
            return
        if number != signal.SIGTERM or not callable(self._sigterm.earlier):
            raise Preempted
        self._sigterm.earlier(number, None)  # The user's own handler decides how the fit ends.
        self._notice, self._is_acting, self._is_ending = None, False, False


def _ignore_dead_workers() -> None:
    """The same signal kills a loader's workers, and torch would raise in the middle of the save."""
    if hasattr(signal, "SIGCHLD"):
        handler = signal.getsignal(signal.SIGCHLD)
        if getattr(handler, "__module__", "").startswith("torch."):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
