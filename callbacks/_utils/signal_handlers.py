"""Signal handlers that lie over one another, and may be removed in any order."""

import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any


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


def _skip_removed(handler: Any) -> Any:
    return (
        handler.earlier if isinstance(handler, StackedHandler) and handler.is_removed else handler
    )


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
