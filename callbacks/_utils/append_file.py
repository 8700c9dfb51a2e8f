"""A log file that never holds half of a write, unless the process is killed."""

import contextlib
import io
import os
from pathlib import Path

from .storage import cannot_append, create_file


def append_file(path: Path) -> "AppendFile | WholeFile":
    return WholeFile(path) if cannot_append(path) else AppendFile(path)


class WholeFile:
    """An object store cannot append, so there a file takes one write, and no byte is sent twice."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self.closed = False

    def append(self, data: bytes) -> None:
        # It may be our own, from a try whose answer was lost.
        if not create_file(self.path, data) and self.path.read_bytes() != data:
            self.closed = True
            raise FileExistsError(f"{self.path} was already created by another writer")
        self.size, self.closed = len(data), True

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
