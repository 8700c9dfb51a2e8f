"""A log file that never holds half of a write, unless the process is killed."""

import contextlib
import io
import os
from pathlib import Path

from .storage import is_remote, write_whole

_LARGEST_OBJECT = 2**20


def append_file(path: Path) -> "AppendFile | RemoteFile":
    return RemoteFile(path) if is_remote(path) else AppendFile(path)


class RemoteFile:
    """An object store cannot append, so each write puts the whole object, which stays small."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.closed = False
        self._content = b""

    @property
    def size(self) -> int:
        return len(self._content)

    def append(self, data: bytes) -> None:
        write_whole(self.path, self._content + data)
        self._content += data
        self.closed = self.size > _LARGEST_OBJECT

    def rest(self) -> None:
        pass

    def close(self) -> None:
        self.closed = True


class AppendFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self.closed = False  # Also after a failure that this file cannot go on from.
        self._file = io.FileIO(path, "x")

    def append(self, data: bytes) -> None:
        """Writes all of `data` or none of it, so a retry neither repeats nor tears a record."""
        if self._file.closed:
            self.closed = True
            self._file = io.FileIO(self.path, "r+")
            self._file.seek(self.size)
            self.closed = False
        file = self._file
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            try:
                file.truncate(self.size)
                file.seek(self.size)
            except OSError:  # Records after a torn one could not be read.
                self.close()
            raise
        self.size += len(data)
        if os.fstat(file.fileno()).st_nlink == 0:
            self.close()
            raise FileNotFoundError(
                f"{self.path} was deleted, with the steps that it held; later ones go to a new file"
            )

    def rest(self) -> None:
        """Frees the file descriptor until the next write."""
        with contextlib.suppress(OSError):
            self._file.close()

    def close(self) -> None:
        self.closed = True
        self.rest()
