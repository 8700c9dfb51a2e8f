"""Signal handlers that lie over one another, and may be removed in any order."""

import contextlib
import functools
import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from .threads import reset_after_fork


class StackedHandler:
    """Is not installed for an ignored signal, or off the main thread, where Python allows none."""

    def __init__(self, number: int, handle: Callable[[int, FrameType | None], None]) -> None:
        self._number, self._below = number, _skip_removed(signal.getsignal(number))
        self._handle: Callable[[int, FrameType | None], None] | None = handle
        self.is_installed = _is_main_thread() and self._below not in (signal.SIG_IGN, None)
        if self.is_installed:
            signal.signal(number, self)

    @property
    def earlier(self) -> Any:
        """What would handle the signal without this one."""
        return _skip_removed(self._below)

    @property
    def is_removed(self) -> bool:
        return self._handle is None

    def is_overridden(self) -> bool:
        """Whether someone else's handler has come later, and so decides what happens."""
        handler: Any = signal.getsignal(self._number)
        while isinstance(handler, StackedHandler) and handler is not self:
            handler = handler.earlier
        return handler is not self

    def remove(self) -> None:
        """Under a later handler it stays in the chain, and only passes the signal on."""
        self._handle = None
        top: Any = signal.getsignal(self._number)
        if _is_main_thread() and top is self:
            signal.signal(self._number, self.earlier)

    def pass_on(self, frame: FrameType | None) -> None:
        if callable(earlier := self.earlier):
            earlier(self._number, frame)
        elif not self.is_overridden():
            signal.signal(self._number, signal.SIG_DFL)
            os.kill(os.getpid(), self._number)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        handle = self._handle
        self.pass_on(frame) if handle is None else handle(number, frame)


class Arrivals:
    """Tells any thread of signals at once, where their handlers wait for native code to return.

    Python has one descriptor for this. It tells nothing if another holds that, as asyncio may.
    """

    def __init__(self) -> None:
        self._pipe: tuple[int, int] | None = None
        if _is_main_thread() and os.name == "posix":
            earlier = signal.set_wakeup_fd(_pipe()[1], warn_on_full_buffer=False)
            if earlier in (-1, _pipe()[1]):
                self._pipe = _pipe()
                self.take()
            else:
                signal.set_wakeup_fd(earlier)

    def take(self) -> set[int]:
        """The signals since the last call."""
        with contextlib.suppress(BlockingIOError):
            return set(os.read(pipe[0], 2**16) if (pipe := self._pipe) else ())
        return set()

    def close(self) -> None:
        if self._pipe is not None and _is_main_thread():
            _stop_waking()
        self._pipe = None


@functools.cache
def _pipe() -> tuple[int, int]:
    """It is never closed, since only the main thread can make Python stop writing to it."""
    for end in (ends := os.pipe()):
        os.set_blocking(end, False)
    return ends


def _stop_waking() -> None:
    if (current := signal.set_wakeup_fd(-1)) != _pipe()[1]:
        signal.set_wakeup_fd(current)


def _leave_the_parents_pipe() -> None:
    if _pipe.cache_info().currsize:
        _stop_waking()
        _pipe.cache_clear()


reset_after_fork(_leave_the_parents_pipe)


def _skip_removed(handler: Any) -> Any:
    return (
        handler.earlier if isinstance(handler, StackedHandler) and handler.is_removed else handler
    )


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
