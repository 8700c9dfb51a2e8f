"""The one place that starts threads, and that resets state in a forked child, which has none."""

import ctypes
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .modules import loaded

_unfreeable: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_kept_for_the_fork: list[object] = []


def start_thread(
    name: str, work: Callable[..., object], *args: Any, holds_exit: bool = False
) -> threading.Thread:
    """By default the process does not wait for it, since a disk or a server may never answer."""
    thread = threading.Thread(None, work, f"callbacks-{name}", args, daemon=not holds_exit)
    thread.start()
    return thread


def thread_pool(name: str, size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, name)


def reset_after_fork(reset: Callable[[], object]) -> None:
    """Calls `reset` in each forked child, such as a data worker."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def never_free_after_fork(thing: object) -> None:
    """For what calls CUDA when it is freed, as pinned memory does. That aborts a forked child."""
    _unfreeable[id(thing)] = thing


def _keep_for_the_fork() -> None:
    _kept_for_the_fork.extend(reference() for reference in _unfreeable.valuerefs())


def _keep_for_good() -> None:
    _keep_for_the_fork()  # Another thread may have added some since.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_kept_for_the_fork[:]))  # Past the child's exit.
    _kept_for_the_fork.clear()


if hasattr(os, "register_at_fork"):  # Before any reset, which may drop the last reference.
    os.register_at_fork(
        before=_keep_for_the_fork,
        after_in_parent=_kept_for_the_fork.clear,
        after_in_child=_keep_for_good,
    )


def stacks_of_other_threads() -> str:
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    return "\n".join(
        f"{names.get(ident, ident)}:\n{''.join(traceback.format_stack(frame))}"
        for ident, frame in reversed(sys._current_frames().items())  # noqa: SLF001
        if ident != threading.get_ident()
    )


def current_task_or_thread() -> Any:
    """Who is running this code: an asyncio task, or else a thread."""
    try:
        task = loaded("asyncio").current_task()
    except (AttributeError, RuntimeError):  # Not imported, or no event loop is running.
        task = None
    return task or threading.current_thread()


def has_ended(task_or_thread: Any) -> bool:
    is_thread = isinstance(task_or_thread, threading.Thread)
    return not task_or_thread.is_alive() if is_thread else bool(task_or_thread.done())
