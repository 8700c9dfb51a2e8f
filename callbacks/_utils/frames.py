"""The variables of the functions that are calling us.

Hosts hand their callbacks less than they have at hand. Each use has a way out for a version in
which the names have changed.
"""

import inspect
import itertools
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

# An alias and no wrapper, since it is on the way of every hook.
frame_at = sys._getframe
all_frames = sys._current_frames

_WRAPPERS = (f"{__name__.partition('.')[0]}.", "lightning_utilities.")
_OUR_REFERENCES = 3  # The frame's, our variable's, and the argument of `getrefcount`.


def variables_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13 a frame keeps a copy of what was read, and so a step's tensors alive."""
    found = frame.f_locals
    variables = dict(found)
    is_copy = type(found) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_copy and sys.getrefcount(found) <= _OUR_REFERENCES:  # Or `locals()` has handed it out.
        found.clear()
    return variables


def host_variables(marker: str) -> dict[str, Any]:
    """Those of the nearest calling function that has a variable named `marker`, or none."""
    return next(all_host_variables(marker), {})


def all_host_variables(
    marker: str, thread: threading.Thread | None = None
) -> Iterator[dict[str, Any]]:
    for frame in _stack(thread):
        if marker in frame.f_code.co_varnames:
            yield variables_of(frame)


def nearest_marker(*markers: str) -> str | None:
    """The one that the nearest calling function has a variable for."""
    found = (name for f in _stack(None) for name in markers if name in f.f_code.co_varnames)
    return next(found, None)


def callers_mention(*names: str) -> bool:
    """Whether one of the two nearest functions outside this package reads such an attribute."""
    outside = (f for f in _stack(None) if not f.f_globals.get("__name__", "").startswith(_WRAPPERS))
    codes = (frame.f_code for frame in itertools.islice(outside, 2))
    return any(
        name in code.co_names or name in code.co_varnames for code in codes for name in names
    )


def is_called_from(module: str) -> bool:
    return any(frame.f_globals.get("__name__") == module for frame in _stack(None))


def nearest_call(*functions: str, of: str = "") -> FrameType | None:
    """The nearest call of a function with such a name, in a module whose name starts with `of`."""
    named = (frame for frame in _stack(None) if frame.f_code.co_name in functions)
    return next((f for f in named if f.f_globals.get("__name__", "").startswith(of)), None)


def is_running(call: FrameType | None, thread: threading.Thread) -> bool:
    """Whether that thread is still inside the call. One that was not found counts as running."""
    frame = _innermost(thread)
    while frame is not None and frame is not call:  # No generator: a host may ask for each value.
        frame = frame.f_back
    return frame is call


def frames(thread: threading.Thread | None = None) -> Iterator[FrameType]:
    return _stack(thread)


def callers() -> Iterator[tuple[str, str]]:
    """The module and the name of each, from the nearest."""
    return ((f.f_globals.get("__name__", ""), f.f_code.co_name) for f in _stack(None))


def _stack(thread: threading.Thread | None) -> Iterator[FrameType]:
    frame = _innermost(thread)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _innermost(thread: threading.Thread | None) -> FrameType | None:
    """On this thread, that of the function which has called our caller."""
    is_own = thread is None or thread is threading.current_thread()
    return frame_at(2) if is_own else all_frames().get(thread.ident or 0)  # type: ignore[union-attr]
