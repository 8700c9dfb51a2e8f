"""Finds, by its type, an object that a library has at hand and gives to no callback."""

import inspect
import itertools
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any, TypeVar

_Found = TypeVar("_Found")
_OUR_REFERENCES = 3  # The frame's, our variable's, and the argument of `getrefcount`.

# An alias and no wrapper, since it is on the way of every hook.
frame_at = sys._getframe


def callers(thread: threading.Thread | None = None) -> Iterator[FrameType]:
    """The running calls of this thread or of another, from the innermost."""
    frame = _innermost(thread)
    while frame is not None:
        yield frame
        frame = frame.f_back


def callers_in_this_process() -> Iterator[FrameType]:
    """A forked worker keeps its parent's frames, and may outlive those calls."""
    return itertools.takewhile(lambda f: module_of(f) != "multiprocessing.process", callers())


def module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def variables_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13 a frame keeps a copy of what was read, and so a step's tensors alive."""
    found = frame.f_locals
    variables = dict(found)
    is_copy = type(found) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_copy and sys.getrefcount(found) <= _OUR_REFERENCES:  # Or `locals()` has handed it out.
        found.clear()
    return variables


def receiver_of(frame: FrameType) -> Any:
    """The first argument, whatever its name: in a method, the object that it was called on."""
    code = frame.f_code
    return variables_of(frame).get(code.co_varnames[0]) if code.co_argcount else None


def nearest_receiver(kind: type[_Found]) -> _Found | None:
    """The nearest object of this type that has a method running."""
    receivers = map(receiver_of, callers())
    return next((one for one in receivers if issubclass(type(one), kind)), None)


def is_running(call: FrameType | None, thread: threading.Thread) -> bool:
    """Whether that thread is still inside the call. One that was not found counts as running."""
    frame = _innermost(thread)
    while frame is not None and frame is not call:  # No generator: a host may ask for each value.
        frame = frame.f_back
    return frame is call


def _innermost(thread: threading.Thread | None) -> FrameType | None:
    if thread is None or thread is threading.current_thread():
        return frame_at(2)
    return sys._current_frames().get(thread.ident or 0)
