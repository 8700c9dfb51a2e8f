"""Delivers what is still open when the process exits, and keeps forked children out of it."""

import atexit
import multiprocessing
import multiprocessing.util
import sys
from collections.abc import Callable

from .problems import describe, warn
from .threads import reset_after_fork

Closer = Callable[[BaseException | None], None]

# Each closer, with the last uncaught exception from before it was added: a prompt keeps old ones.
_closers: dict[Closer, BaseException | None] = {}


def close_at_exit(closer: Closer) -> None:
    """Calls `closer` with the exception that ended the process, or None. The newest goes first."""
    if not _closers and multiprocessing.parent_process() is not None:
        # A forked worker leaves through os._exit(), past atexit.
        multiprocessing.util.Finalize(None, _close_all, exitpriority=100)
    _closers.pop(closer, None)
    _closers[closer] = getattr(sys, "last_value", None)
    go_first()


def forget(closer: Closer) -> None:
    _closers.pop(closer, None)


def go_first() -> None:
    """Moves our exit handler ahead of those registered so far, such as a backend's teardown."""
    atexit.unregister(_close_all)
    atexit.register(_close_all)


def _close_all() -> None:
    error = sys.exc_info()[1] or getattr(sys, "last_value", None)
    while _closers:
        closer, earlier = _closers.popitem()
        try:
            closer(None if error is earlier else failure_in(error))
        except Exception as problem:
            warn(
                f"Closing a run at exit failed ({describe(problem)}), so its last logged values "
                "may be missing."
            )


def failure_in(error: BaseException | None) -> BaseException | None:
    """`sys.exit(0)` is a way out, and no failure."""
    return None if type(error) is SystemExit and not error.code else error


class _AfterAllHandlers:
    """Closes what another exit handler opens after ours has run.

    `atexit` calls no handler that is added so late. But it lets go of its handlers after the last
    has run, and before the interpreter stops the other threads.
    """

    def __call__(self) -> None:
        pass

    def __del__(self) -> None:
        _close_all()


atexit.register(_AfterAllHandlers())
reset_after_fork(_closers.clear)
