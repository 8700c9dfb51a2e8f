"""Tells whether a fit is writing to a run's folder right now. A kill releases the lock."""

import contextlib
import os
import sys
import threading
from pathlib import Path
from typing import NamedTuple

from .._utils.storage import is_remote
from .._utils.threads import current_task_or_thread, has_ended, reset_after_fork

LOCK_FILE = ".lock"


class _Held(NamedTuple):
    descriptor: int
    holders: set["RunLock"]


_held: dict[Path, _Held] = {}


class RunLock:
    """One destination's locks. Those of one thread or task share a folder, as a fit's do."""

    def __init__(self) -> None:
        self.owner = current_task_or_thread()

    def take(self, folder: Path) -> bool:
        """False if another fit has it. Where nothing can be locked, nobody is known to."""
        if sys.platform == "win32" or is_remote(folder):
            return True
        import fcntl

        try:
            folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(folder / LOCK_FILE, os.O_CREAT | os.O_RDWR, 0o666)
        except OSError:  # Whatever writes there next reports it.
            return True
        with _changing:
            if (held := _held.get(folder)) is None:
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError as error:
                    os.close(descriptor)
                    return not isinstance(error, BlockingIOError)
                _held[folder] = _Held(descriptor, {self})
                return True
            os.close(descriptor)
            is_free = not any(self._yields_to(holder) for holder in held.holders)
            if is_free:
                held.holders.add(self)
            return is_free

    def _yields_to(self, holder: "RunLock") -> bool:
        return holder.owner is not self.owner and not has_ended(holder.owner)

    def release(self, but: Path | None = None) -> None:
        with _changing:
            for folder, held in list(_held.items()):
                if folder != but:
                    held.holders.discard(self)
                if not held.holders:
                    os.close(_held.pop(folder).descriptor)


def _start_afresh() -> None:
    """A data worker that outlives a killed fit must not keep its lock."""
    global _changing
    _changing = threading.Lock()
    while _held:
        with contextlib.suppress(OSError):
            os.close(_held.popitem()[1].descriptor)


_changing = threading.Lock()
reset_after_fork(_start_afresh)
