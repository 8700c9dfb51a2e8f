"""Work on a disk or a store that may never answer."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from .threads import start_thread

_Result = TypeVar("_Result")


def in_background(work: Callable[[], _Result]) -> Future[_Result]:
    """On a daemon thread, since an executor's would keep the process from ending."""
    future: Future[_Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    try:
        start_thread("records", run)
    except RuntimeError:  # Python 3.12 starts no thread while it exits.
        run()
    return future
