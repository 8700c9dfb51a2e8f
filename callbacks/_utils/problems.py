"""How logging tells the user that something went wrong."""

import contextlib
import logging
import sys
import warnings
from collections import deque
from collections.abc import Hashable

from .text import safe_to_show

# `fit_callbacks`, where a project's own `callbacks.py` hides this package.
COMMAND = f"python -m {__name__.partition('.')[0]}"

_PERMANENT_ERRORS = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    NameError,
    ImportError,
    AssertionError,
    NotImplementedError,
)


class LoggingWarning(UserWarning):
    """A value could not be logged, or a backend failed. Training goes on."""


class LoggingError(RuntimeError):
    """Raised in the training thread in place of a `LoggingWarning`, under `strict=True`."""


class BadValueError(Exception):
    """Its text completes "... was not logged: ", with the cause and the fix."""


def warn(message: str) -> None:
    """Shows a warning from any thread, and never raises."""
    message = safe_to_show(message)
    try:
        # No registry: a second fit in this process must hear of the same problem again.
        warnings.warn_explicit(message, LoggingWarning, "callbacks", 0, module="callbacks")
    except Exception:  # A filter made it an error, or stderr is closed.
        with contextlib.suppress(Exception):
            print(f"LoggingWarning: {message}", file=sys.stderr)


class Reporter:
    """Reports each problem once: as a warning, or when strict as an error kept for later."""

    def __init__(self, strict: bool = False) -> None:
        self.strict = strict
        self.errors: deque[LoggingError] = deque()
        self._reported: set[Hashable] = set()

    def report(self, topic: Hashable, message: str, cause: BaseException | None = None) -> None:
        if topic in self._reported:
            return
        self._reported.add(topic)
        if self.strict:
            error = LoggingError(safe_to_show(message))
            error.__cause__ = cause
            self.errors.append(error)
        else:
            warn(message)

    def remark(self, topic: Hashable, message: str) -> None:
        """For what may surprise, though nothing is wrong. `strict` does not raise it."""
        if topic not in self._reported:
            self._reported.add(topic)
            logging.getLogger("callbacks").warning(safe_to_show(message))

    def forward_to(self, other: "Reporter") -> None:
        """Gives the training thread one place to look for what `strict` has kept."""
        earlier, self.errors = self.errors, other.errors
        if earlier is not other.errors:
            other.errors.extend(earlier)

    def end(self, may_raise: bool) -> None:
        """Nobody looks again. An error must not hide the exception that is ending a fit."""
        if may_raise:
            self.raise_pending()
        self._warn_pending()

    def raise_pending(self) -> None:
        """Raises the first kept error, in the calling thread. Any others become warnings."""
        if self.errors:
            first = self.errors.popleft()
            self._warn_pending()
            raise first

    def _warn_pending(self) -> None:
        while self.errors:
            warn(str(self.errors.popleft()))


def is_permanent(error: BaseException | None) -> bool:
    """Whether it is like a mistake in code. A service's errors need `retrying.py`."""
    return isinstance(error, _PERMANENT_ERRORS) and not isinstance(error, OSError)


def describe(error: BaseException) -> str:
    """With no secret, since one that a caller has cut in half could no longer be found."""
    try:
        text = safe_to_show(str(error).strip()).rstrip(".")
    except Exception:  # Its `__str__` is the user's code.
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
