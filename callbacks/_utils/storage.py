"""Folders on this machine, and in object stores through fsspec."""

import contextlib
import functools
import inspect
import io
import os
import re
import secrets
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

from .problems import warn

_LOCAL_PROTOCOLS = ("file", "local", "memory")
_BUCKET_MOUNT = re.compile("gcsfuse|s3fs|goofys|mountpoint-s3|blobfuse|rclone")
_TRIES_TO_CLAIM = 8
_CLAIMANT = secrets.token_hex(8)
# Where each write is an object of its own, scalars are gathered for this long.
SECONDS_AN_OBJECT = 15.0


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


def cannot_append(path: Any) -> bool:
    """An object store, also a mounted one: it gets a file only once that is closed."""
    if is_remote(path):
        return True
    place = Path(os.path.realpath(path))
    mounts = [mount for mount in _mounts() if place.is_relative_to(mount[0])]
    return max(mounts, key=lambda mount: len(mount[0]), default=("", False))[1]


@functools.cache
def _mounts() -> list[tuple[str, bool]]:
    """Each mount point, and whether it is a bucket's."""
    import psutil

    found = psutil.disk_partitions(all=True)
    return [(m.mountpoint, bool(_BUCKET_MOUNT.search(f"{m.device} {m.fstype}"))) for m in found]


def make_folder(folder: Path) -> None:
    # An object store has no folders, and would take this as a wish for a new bucket.
    if not is_remote(folder):
        folder.mkdir(parents=True, exist_ok=True)


def names_in(folder: Path) -> list[str]:
    try:
        return sorted(path.name for path in folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def walk(root: Any) -> Iterator[tuple[Path, list[str], list[str]]]:
    """As `os.walk`, in order and without hidden folders. It follows a link to a new place."""
    seen = set()

    def report(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            warn(f"{error.filename} was left out, because it cannot be listed: {error.strerror}.")

    top = root.path.rstrip("/") if is_remote(root) else str(root)
    found = root.fs.walk(top) if is_remote(root) else os.walk(top, onerror=report, followlinks=True)
    for place, inner, files in found:
        below = place.removeprefix(top).strip("/" + os.sep)
        folder = root / below if below else root
        if (real := place if is_remote(root) else os.path.realpath(place)) in seen:
            inner.clear()
            continue
        seen.add(real)
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        if not is_remote(root):  # A run goes by its own name, not by one such as `latest-run`.
            inner.sort(key=lambda name: (folder / name).is_symlink())
        yield folder, inner, sorted(filter(None, files))


def open_to_read(path: Path) -> BinaryIO:
    """An object is fetched whole, or each seek could cost a request."""
    return io.BytesIO(path.read_bytes()) if is_remote(path) else path.open("rb")


def write_whole(path: Any, content: bytes) -> None:
    path.fs.pipe_file(path.path, content)


def create_file(path: Any, content: bytes) -> bool:
    """False if it exists. Of several processes that try at once, one succeeds."""
    if is_remote(path) and "mode" not in inspect.signature(path.fs.pipe_file).parameters:
        return _create_under_a_claim(path, content)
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


def _create_under_a_claim(path: Any, content: bytes) -> bool:
    """For a store with no exclusive write, as before fsspec 2024.12.

    Each writer leaves a claim and then lists the claims, so no two can both see only their own.
    """
    # The same at each retry, so that a claim which an outage has left is not in our own way.
    writer = f"{_CLAIMANT}-{os.getpid()}-{threading.get_ident()}"
    claim = path.with_name(f".claims-{path.name}") / writer
    for attempt in range(_TRIES_TO_CLAIM):
        write_whole(claim, b"claim")
        try:
            is_alone = names_in(claim.parent) == [claim.name]
            if path.exists():
                return False
            if is_alone:
                write_whole(path, content)
                return True
        finally:
            path.fs.rm_file(claim.path)
        time.sleep(secrets.randbelow(20 << attempt) / 1000)
    return False  # A writer was killed while it held its claim.


def replace_file(path: Path, content: bytes, durably: bool = False) -> None:
    with replacing(path, durably) as file:
        file.write(content)


@contextlib.contextmanager
def replacing(path: Path, durably: bool = False) -> Iterator[BinaryIO]:
    """Writes a whole file, so that a reader or a crash never meets half of it.

    Args:
        durably: For the only copy of some values, which a loss of power must not take.
    """
    if is_remote(path):
        yield (buffer := io.BytesIO())
        write_whole(path, buffer.getvalue())
        return
    make_folder(path.parent)
    draft = path.with_name(f".draft-{secrets.token_hex(4)}")
    try:
        with draft.open("wb") as file:
            yield file
            if durably:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
