"""Shows readers that a run's writer is alive. It keeps a file locked, which a kill leaves free."""

import contextlib
import os
import platform
import secrets
import sys
from pathlib import Path

from .._utils.storage import cannot_append, is_remote
from .._utils.threads import reset_after_fork

_PREFIX = ".writer-"
_descriptors: dict[Path, int] = {}


class Presence:
    """One open run's file. It is apart from `RunLock`'s, so that no reader can turn a fit away."""

    def __init__(self) -> None:
        self._path: Path | None = None

    def begin(self, folder: Path) -> None:
        self.end()
        if sys.platform == "win32" or cannot_append(folder):
            return
        import fcntl

        with contextlib.suppress(OSError):  # Then readers say that they do not know.
            earlier = list(folder.glob(f"{_PREFIX}*"))
            path = self._path = folder.absolute() / f"{_PREFIX}{secrets.token_hex(4)}"
            descriptor = _descriptors[path] = os.open(path, os.O_CREAT | os.O_WRONLY, 0o666)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.write(descriptor, _place_of(descriptor))  # Readers leave an empty file alone.
            for other in earlier:
                if other.stat().st_size and not _is_held(other):
                    other.unlink()

    def end(self) -> None:
        path, self._path = self._path, None
        if path is not None and (descriptor := _descriptors.pop(path, None)) is not None:
            with contextlib.suppress(OSError):
                path.unlink()
            with contextlib.suppress(OSError):
                os.close(descriptor)


def is_being_written(folder: Path) -> bool | None:
    """False if its writers have all died, and None if that cannot be known."""
    if sys.platform == "win32" or is_remote(folder):
        return None
    answers = set(map(_is_held, folder.glob(f"{_PREFIX}*")))
    return True if True in answers else False if answers == {False} else None


def _is_held(path: Path) -> bool | None:
    """A free lock says nothing in a copy, or on a machine that may not see the writer's locks."""
    import fcntl

    try:
        with path.open("rb") as file:
            if not (place := file.read()):
                return None
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            # A writer that has just ended has removed it.
            return False if place == _place_of(file.fileno()) and path.exists() else None
    except OSError as error:
        return True if isinstance(error, BlockingIOError) else None


def _place_of(descriptor: int) -> bytes:
    return os.fsencode(f"{platform.node()} {os.fstat(descriptor).st_ino}")


def _leave_to_the_parent() -> None:
    """A data worker that outlives a killed fit must not pass for it."""
    while _descriptors:
        with contextlib.suppress(OSError):
            os.close(_descriptors.popitem()[1])


reset_after_fork(_leave_to_the_parent)
