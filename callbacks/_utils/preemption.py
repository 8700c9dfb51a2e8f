"""SIGTERM, with which a scheduler takes a job's machine away."""

import os
import signal
import threading
from collections.abc import Callable
from typing import Any

_FLUSH_SECONDS = 5.0


class Preempted(SystemExit):
    """Ends the fit in place of SIGTERM's default, which would lose what is not yet written."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)

    def __str__(self) -> str:
        return "the job was pre-empted"


class Guard:
    """Notes the signal, and then does what would have been done."""

    def __init__(self, flush: Callable[[], object]) -> None:
        self.was_signalled = self._is_closing = self._has_raised = self._is_put_off = False
        self._flush: Callable[[], object] | None = flush
        self._pid = os.getpid()
        self.earlier: Any = signal.getsignal(signal.SIGTERM)
        if may_set_handlers() and self.earlier not in (signal.SIG_IGN, None):
            signal.signal(signal.SIGTERM, self._handle)

    def note_signal(self) -> None:
        """For one that was put off, or another cause of the same end."""
        self.was_signalled = True

    def flush(self) -> None:
        if (flush := self._flush) is not None:
            flush()

    def hold(self) -> None:
        """The run is being delivered, which a signal must not cut short."""
        self._is_closing = True

    def remove(self) -> None:
        self._flush = None  # A later handler may go on calling ours.
        if may_set_handlers() and signal.getsignal(signal.SIGTERM) == self._handle:
            signal.signal(signal.SIGTERM, self.earlier)
        if self._is_put_off:
            os.kill(self._pid, signal.SIGTERM)

    def _handle(self, number: int, frame: Any) -> None:
        flush = self._flush if self._pid == os.getpid() else None
        self.was_signalled = True
        if callable(self.earlier):
            if flush is not None:
                # That handler may never return. In a thread, since this one may hold our locks.
                flushing = threading.Thread(target=flush, daemon=True)
                flushing.start()
                flushing.join(_FLUSH_SECONDS)
            self.earlier(number, frame)
        elif signal.getsignal(number) != self._handle:
            return  # A later handler calls ours, and decides what happens.
        elif flush is None:
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)
        elif self._is_closing:
            self._is_put_off = not self._has_raised
        else:
            self._is_closing = self._has_raised = True
            raise Preempted


def may_set_handlers() -> bool:
    return threading.current_thread() is threading.main_thread()
