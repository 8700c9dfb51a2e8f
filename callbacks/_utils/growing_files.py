"""For readers that follow a file while it is written."""

from pathlib import Path
from typing import NamedTuple


class Rewound(Exception):
    """Some of what a reader has given is no longer true. Its next read starts at the beginning."""


class FileVersion(NamedTuple):
    inode: int
    size: int

    def extends(self, earlier: "FileVersion | None") -> bool:
        return earlier is None or (self.inode == earlier.inode and self.size >= earlier.size)


def version_of(path: Path) -> FileVersion:
    status = path.stat()
    return FileVersion(status.st_ino, status.st_size)
