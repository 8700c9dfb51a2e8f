"""A log file that never holds half of a write, unless the process is killed."""

import contextlib
import io
import os
from pathlib import Path


class AppendFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self._file = io.FileIO(path, "x")

    @property
    def closed(self) -> bool:
        """True after a failure that this file cannot go on from."""
        return self._file.closed

    def append(self, data: bytes) -> None:
        """Writes all of `data` or none of it, so a retry neither repeats nor tears a record."""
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

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
