"""Reads a run's two tables, also while they are written and after a kill."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..._utils.keys import OWN_AXES
from ..._utils.problems import describe, warn
from ..._utils.storage import is_remote
from . import format
from .batches import ARRAYS_SCHEMA


def batches_of(folder: Path, table: str, columns: list[str] | None = None) -> Iterator[Any]:
    """Oldest first, without the rows that a later attempt has replaced.

    `columns` are those of the arrays table to read. The others are not even decompressed.
    """
    files, limit = [], math.inf
    for _, name, path in reversed(format.table_files(folder)):
        if name == table:
            files.append((path, limit))
        limit = min(limit, _replaces_from(path))
    for path, limit in reversed(files):
        for batch in _batches_in(path, columns):
            yield batch if limit == math.inf else _before(batch, limit)


def _opened(path: Path) -> Any:
    return pa.BufferReader(path.read_bytes()) if is_remote(path) else pa.OSFile(str(path))


def _before(batch: Any, limit: float) -> Any:
    is_kept = pc.less(batch["step"], limit)
    if "epoch" in batch.schema.names:  # The number of an episode or of a batch is no step.
        is_kept = pc.or_(is_kept, pc.is_in(batch["epoch"], pa.array(list(OWN_AXES))))
    return batch.filter(is_kept)


def _replaces_from(path: Path) -> float:
    try:
        with _opened(path) as file:
            metadata = pa.ipc.open_stream(file).schema.metadata or {}
    except (pa.ArrowInvalid, OSError):
        return math.inf  # `_batches_in` tells a torn file from a damaged one.
    if (version := metadata.get(format.VERSION_KEY, b"none")) != str(format.VERSION).encode():
        raise ValueError(
            f"{path} has format version {version.decode(errors='replace')}, and this release reads "
            f"version {format.VERSION}. Upgrade fit-callbacks."
        )
    return int(metadata[format.REPLACES_KEY]) if format.REPLACES_KEY in metadata else math.inf


def _batches_in(path: Path, columns: list[str] | None) -> Iterator[Any]:
    fields = columns and sorted(map(ARRAYS_SCHEMA.names.index, columns))
    options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
    with _opened(path) as file:
        size = file.size()
        try:
            for batch in pa.ipc.open_stream(file, options=options):
                batch.validate()
                yield batch
        except (pa.ArrowException, OSError) as error:
            if file.tell() < size:  # Otherwise it is a write that was cut off, or is under way.
                warn(
                    f"{path} is damaged near byte {file.tell():,} of {size:,} ({describe(error)}). "
                    "The rows before that were read. Restore the file from a copy, if you have one."
                )
