"""What the lower layers know of a pre-emption: the error, and the time until the kill.

`hooks/preemption.py` owns the signals, and alone sets that time.
"""

import math
import os
import signal
import time
from collections.abc import Callable
from typing import Any

from .._utils.signal_handlers import StackedHandler
from .._utils.threads import start_thread

EXIT_STATUS = 128 + signal.SIGTERM
_SHORTEST_WAIT = 0.5
_FLUSH_SECONDS = 5.0

_kill_at = -math.inf  # By the monotonic clock. Once it has passed, no kill is expected.


class Preempted(SystemExit):
    """Ends the fit in place of SIGTERM's default, which would lose what is not yet written."""

    def __init__(self, status: int = EXIT_STATUS) -> None:
        super().__init__(status)

    def __str__(self) -> str:
        return "the job was pre-empted"


def expect_kill(at: float = -math.inf) -> None:
    """With no time, the process goes on after all."""
    global _kill_at
    _kill_at = at


def is_kill_expected() -> bool:
    return time.monotonic() < _kill_at


def before_the_kill(seconds: float) -> float:
    """Shortens a wait to half of the time that is left, so that all later ones have some."""
    left = _kill_at - time.monotonic()
    return seconds if left <= 0 else min(seconds, max(left / 2, _SHORTEST_WAIT))


def wait_before_the_kill(wait: Callable[[float], object], seconds: float) -> bool:
    """As `before_the_kill`, also for a signal that comes meanwhile.

    `wait` takes a timeout, and returns whether it is done, as `Event.wait` does.
    """
    deadline = time.monotonic() + seconds
    while True:
        now = time.monotonic()
        deadline = min(deadline, now + before_the_kill(seconds))
        if wait(min(max(deadline - now, 0), _SHORTEST_WAIT)):
            return True
        if time.monotonic() >= deadline:
            return False


class SigtermHandler:
    """Notes the signal, and then does what would have been done."""

    def __init__(self, flush: Callable[[], object]) -> None:
        self.was_signalled = self._is_closing = self._has_raised = self._is_put_off = False
        self._flush: Callable[[], object] | None = flush
        self._pid = os.getpid()
        self._handler = StackedHandler(signal.SIGTERM, self._handle)

    @property
    def earlier(self) -> Any:
        return self._handler.earlier

    def note_signal(self) -> None:
        """For one that was put off, or another cause of the same end."""
        self.was_signalled = True

    def flush(self) -> None:
        if (flush := self._flush) is not None:
            flush()

    def begin_closing(self) -> None:
        """The run is being delivered, which a signal must not cut short."""
        self._is_closing = True

    def remove(self) -> None:
        self._flush = None
        self._handler.remove()
        if self._is_put_off:
            os.kill(self._pid, signal.SIGTERM)

    def _handle(self, number: int, frame: Any) -> None:
        self.was_signalled = True
        if self._pid != os.getpid():  # A forked data worker has nothing to deliver.
            self._handler.pass_on(frame)
        elif callable(self.earlier):
            # That handler may never return. In a thread, since this one may hold our locks.
            start_thread("flush", self.flush).join(_FLUSH_SECONDS)
            self._handler.pass_on(frame)
        elif self._handler.is_overridden():
            return
        elif self._is_closing:
            self._is_put_off = not self._has_raised
        else:
            self._is_closing = self._has_raised = True
            raise Preempted
