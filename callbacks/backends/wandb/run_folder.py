"""Checks on a W&B run's own folder, whose losses its client passes over in silence."""

import glob
import io
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from .log_file import BLOCK, HEADER, records
from .private import record_type

_PROBE = bytes(64 * 1024)
_TAIL = 256 * BLOCK
_FLUSH_SECONDS = 2.0


def check_writable(folder: Path) -> None:
    """Raises where the disk is full, or the folder is gone or read-only."""
    probe = folder / f".probe-{os.getpid()}"
    try:
        probe.write_bytes(_PROBE)
    finally:
        probe.unlink(missing_ok=True)


def awaits_its_sync(folder: str) -> bool:
    has_records = any(path.stat().st_size > HEADER for path in Path(folder).glob("*.wandb"))
    return has_records and not any(Path(folder).glob("*.wandb.synced"))


def earlier_files(sync_file: str) -> list[Path]:
    """Those of the same run, from each time that it was opened before."""
    own = Path(sync_file)
    run_id = glob.escape(own.stem.removeprefix("run-"))
    found = own.parents[1].glob(f"*run-*-{run_id}*/run-{run_id}.wandb")
    return [path for path in found if path.parent.name != own.parent.name]


def is_offline(path: Path) -> bool:
    return path.parent.name.startswith("offline-")


def start_of(folder: str) -> str:
    return os.path.basename(folder).removeprefix("offline-")


def ends_at(path: str, timestamp: float | None) -> bool:
    """Whether a finished run's file gets its last row. W&B may write it just after `finish`."""
    deadline = time.monotonic() + _FLUSH_SECONDS
    while record_type() is not None and last_timestamp(path) != timestamp:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def last_timestamp(path: str) -> float | None:
    """That of the last whole row of ours in a `.wandb` file."""
    return next((time for _, time in last_rows(path)), None)


def last_rows(path: str) -> Iterator[tuple[int, float]]:
    """The step and the time of each of ours near the end of a `.wandb` file, from the last."""
    for row in _rows_from_the_end(path):
        if "attempt" in row and "_timestamp" in row:
            yield json.loads(row.get("step", "0")), float(json.loads(row["_timestamp"]))


def next_row_number(sync_file: str) -> int:
    """The `_step` that follows those in the run's earlier files."""
    rows = (next(_rows_from_the_end(str(path)), {}) for path in earlier_files(sync_file))
    return max((int(row["_step"]) + 1 for row in rows if "_step" in row), default=0)


def set_torn_end_aside(path: Path) -> None:
    """A kill leaves half a record, at which `wandb sync` gives up the run's later folders."""
    with path.open("r+b") as file:
        ends = [end for _, end in _last_records(file)]
        if ends and ends[-1] < file.seek(0, io.SEEK_END):
            file.seek(ends[-1])
            path.with_suffix(".torn").write_bytes(file.read())
            file.truncate(ends[-1])


def _rows_from_the_end(path: str) -> Iterator[dict[str, Any]]:
    """Those near the end of a `.wandb` file, with their values as JSON."""
    record = record_type()
    try:
        with open(path, "rb") as file:
            payloads = [payload for payload, _ in _last_records(file)] if record else []
    except OSError:
        return
    for payload in reversed(payloads):
        try:
            items = record.FromString(payload).history.item
        except Exception:
            continue
        if items:
            yield {item.key or "".join(item.nested_key): item.value_json for item in items}


def _last_records(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Each sound one, with the offset of its end."""
    start = max(file.seek(0, io.SEEK_END) - _TAIL, 0) // BLOCK * BLOCK
    return ((payload, end) for payload, end in records(file, start) if payload is not None)
