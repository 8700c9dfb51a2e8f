"""Reads the records that a plan needs, within a time limit."""

import functools
import time
from collections.abc import Sequence
from concurrent import futures
from pathlib import Path
from typing import NamedTuple

from .._utils.background import in_background
from .._utils.problems import describe
from .lock import RunLock
from .plan import Unavailable
from .run import Run
from .store import read_record

_SECONDS_BEFORE_A_RETRY = (0.1, 0.4, 1.5)
_SO = "Logging goes to a new run, and the old one is left as it is."


class Wanted(NamedTuple):
    """A record. A fit locks its folder first, so that what is read stays true."""

    path: Path
    lock: RunLock | None = None
    is_new_runs_name: bool = False


def look_up(wanted: Sequence[Wanted | None], seconds: float) -> list[Run | Unavailable | None]:
    """A record that is slow or unreadable is `Unavailable`, and never taken as absent."""
    if not any(wanted):
        return [None] * len(wanted)
    locking = in_background(lambda: _first_busy(list(filter(None, wanted))))
    paths = [one.path for one in wanted if one is not None]
    reads = {path: in_background(functools.partial(_read, path, locking)) for path in paths}
    futures.wait(reads.values(), seconds)
    found = {
        p: read.result() if read.done() else _too_slow(p, seconds) for p, read in reads.items()
    }
    return [None if one is None else found[one.path] for one in wanted]


def _first_busy(wanted: Sequence[Wanted]) -> Path | None:
    """In order, and no further, so that one of several jobs gets all the folders."""
    for path, lock, is_new_runs_name in wanted:
        folder = path.parent
        if lock is not None and (is_new_runs_name or folder.exists()) and not lock.take(folder):
            return folder
    return None


def _read(path: Path, locking: futures.Future[Path | None]) -> Run | Unavailable | None:
    if locking.exception() is None and (busy := locking.result()) is not None:
        message = f"Another fit is writing to the run in {busy}. {_SO}"
        return Unavailable(f"{message} To continue that run, end the other fit first.", True)
    for pause in (*_SECONDS_BEFORE_A_RETRY, 0):
        try:
            return read_record(path)
        except Exception as error:  # An object store's client has errors of its own.
            cause = describe(error)
            time.sleep(pause)
    return Unavailable(
        f"{path} cannot be read ({cause}), so it is not known how far its run came. {_SO} "
        "To continue that run, restore the file, or upgrade fit-callbacks if a newer one wrote it."
    )


def _too_slow(path: Path, seconds: float) -> Unavailable:
    return Unavailable(
        f"{path} was not read within {seconds:g} s, so it is not known how far its run came. "
        f"{_SO} To continue that run, start again once its disk answers."
    )
