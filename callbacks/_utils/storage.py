"""Folders on this machine, and in object stores through fsspec."""

import os
import secrets
from pathlib import Path
from typing import Any, cast

_LOCAL_PROTOCOLS = ("file", "local", "memory")


def as_folder(location: str | os.PathLike[str]) -> Path:
    """For a URL, an object with a `Path`'s methods."""
    if not is_url(location):
        return Path(location).expanduser()
    from upath import UPath

    # A listing that is kept would hide what another process has written since.
    return cast(Path, UPath(str(location), use_listings_cache=False))


def is_url(location: object) -> bool:
    return "://" in str(location)


def leaves_the_machine(location: str) -> bool:
    return is_url(location) and location.partition("://")[0] not in _LOCAL_PROTOCOLS


def is_remote(path: Any) -> bool:
    return getattr(path, "protocol", "") not in ("", "file", "local")


def make_folder(folder: Path) -> None:
    # An object store has no folders, and would take this as a wish for a new bucket.
    if not is_remote(folder):
        folder.mkdir(parents=True, exist_ok=True)


def names_in(folder: Path) -> list[str]:
    try:
        return sorted(path.name for path in folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def write_whole(path: Any, content: bytes) -> None:
    path.fs.pipe_file(path.path, content)


def create_file(path: Any, content: bytes) -> bool:
    """False if it exists. Of several processes that try at once, one succeeds."""
    make_folder(path.parent)
    try:
        if is_remote(path):
            path.fs.pipe_file(path.path, content, mode="create")
        else:
            path.touch(exist_ok=False)
    except FileExistsError:
        return False
    if not is_remote(path):
        try:
            replace_file(path, content)
        except OSError:  # Or each retry would find the empty file in its way.
            path.unlink()
            raise
    return True


def replace_file(path: Path, content: bytes) -> None:
    """Writes a whole file, so that a reader or a crash never meets half of it."""
    if is_remote(path):
        write_whole(path, content)
        return
    make_folder(path.parent)
    draft = path.with_name(f".draft-{secrets.token_hex(4)}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
