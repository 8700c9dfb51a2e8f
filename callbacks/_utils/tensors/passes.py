"""Tells the forward passes that torch repeats, or runs on other threads, from all other code."""

import contextlib
import threading
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Protocol

from ..modules import loaded


class CallStack(Protocol):
    """Answers what no state of torch's shows. `hosts/` registers it."""

    def is_in_forward_pass(self) -> bool:
        """Inside a backward pass: whether the caller is part of a forward pass, and no hook."""

    def is_in_replica(self) -> bool:
        """Whether `DataParallel` has started this thread."""


class _Tracker(Protocol):
    @property
    def is_bw(self) -> bool: ...


_stack: CallStack
_tracker: _Tracker | None = None
_rehearsing: set[int] = set()  # Threads.


def register_call_stack(stack: CallStack) -> None:
    global _stack
    _stack = stack


def is_recomputing() -> bool:
    """Whether a forward pass runs again: for activation checkpointing, or in `rehearsing`."""
    global _tracker
    if _rehearsing and threading.get_ident() in _rehearsing:
        return True
    if _tracker is None:
        if loaded("torch") is None:
            return False
        _tracker = _new_tracker()
    return _tracker.is_bw and _stack.is_in_forward_pass()


@contextlib.contextmanager
def rehearsing() -> Iterator[None]:
    """For a forward pass of our own, in which whatever the model logs is no value of the fit."""
    _rehearsing.add(thread := threading.get_ident())
    try:
        yield
    finally:
        _rehearsing.remove(thread)


def is_replica() -> bool:
    return _stack.is_in_replica()


def _new_tracker() -> _Tracker:
    """It is never entered, so it sets no hook."""
    try:
        from torch.utils.module_tracker import ModuleTracker
    except ImportError:  # Older than the oldest that we support, of which the fit has warned.
        return SimpleNamespace(is_bw=False)
    return ModuleTracker()
