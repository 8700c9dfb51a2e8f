"""SIGTERM, with which a scheduler takes a job's machine away."""

import os
import signal
from collections.abc import Callable
from typing import Any

from .._utils.signal_handlers import StackedHandler
from .._utils.threads import start_thread

_FLUSH_SECONDS = 5.0


class Preempted(SystemExit):
    """Ends the fit in place of SIGTERM's default, which would lose what is not yet written."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)

    def __str__(self) -> str:
        return "the job was pre-empted"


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
