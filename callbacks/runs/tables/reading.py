"""Reads a run's two tables, also while they are written, after a kill, and after damage."""

import io
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..._utils.keys import OWN_AXES
from ..._utils.problems import describe, warn
from ..._utils.storage import cannot_append, is_remote, open_to_read
from . import format, parcels
from .batches import ARRAYS_SCHEMA, SCHEMAS
from .contents import NOTHING, Contents, recorded_contents

_RESTORE = "Restore the file from a copy, if you have one."
_GAPS_NAMED = 5


def batches_of(folder: Path, table: str, columns: list[str] | None = None) -> Iterator[Any]:
    """Oldest first, without the rows that a later attempt has replaced.

    `columns` are those of the arrays table to read. The others are not even decompressed.
    """
    recorded = recorded_contents(folder)  # Before the files, which hold at least what it says.
    present = format.table_files(folder)
    _report_missing(folder, table, recorded, {path.name for _, _, path in present})
    if table == format.SCALARS and cannot_append(folder):
        _report_gaps(folder, [number for number, _, _ in present], recorded)
    files, limit = [], math.inf
    for _, name, path in reversed(present):
        is_sealed, replaces_from = _about(path)
        if name == table:
            files.append((path, is_sealed or path.name in recorded, limit))
        limit = min(limit, math.inf if replaces_from is None else replaces_from)
    fields = columns and sorted(map(ARRAYS_SCHEMA.names.index, {*columns, "step", "epoch"}))
    options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
    for path, is_sealed, limit in reversed(files):
        if is_sealed:
            batches = _sound_batches(path, SCHEMAS[table], options, recorded.get(path.name))
        else:
            batches = _unsealed_batches(path, options)
        for batch in batches:
            yield batch if limit == math.inf else _before(batch, limit)


def _before(batch: Any, limit: float) -> Any:
    # The number of an episode or of a batch is no step.
    is_on_own_axis = pc.is_in(batch["epoch"], pa.array(list(OWN_AXES)))
    return batch.filter(pc.or_(pc.less(batch["step"], limit), is_on_own_axis))


def _about(path: Path) -> tuple[bool, int | None]:
    """Whether the file has checksums, and the step from which it replaces earlier ones."""
    with open_to_read(path) as file:
        first = next(parcels.sound_parcels(file), None)
        if first is not None and first.start:
            return True, first.replaces_from
        file.seek(0)
        head = file.read(2**12)
    is_sealed = first is not None or format.SEALED_KEY in head or format.SEAL_KEY in head
    if is_sealed and first is None:  # Nothing in it can be trusted.
        return True, None
    try:
        metadata = pa.ipc.open_stream(head).schema.metadata or {}
    except (pa.ArrowException, OSError):
        return False, None  # `_unsealed_batches` tells a torn file from a damaged one.
    if (version := metadata.get(format.VERSION_KEY, b"none")) != str(format.VERSION).encode():
        raise ValueError(
            f"{path} has format version {version.decode(errors='replace')}, and this release reads "
            f"version {format.VERSION}. Upgrade fit-callbacks."
        )
    replaces_from = metadata.get(format.REPLACES_KEY)
    return is_sealed, None if replaces_from is None else int(replaces_from)


def _sound_batches(
    path: Path, schema: Any, options: Any, recorded: Contents | None
) -> Iterator[Any]:
    found, gaps, end = NOTHING, [], 0
    first_step = None if recorded is None else recorded.first_step
    with open_to_read(path) as file:
        size = file.seek(0, io.SEEK_END)
        for parcel in parcels.sound_parcels(file):
            batch = parcels.batch_in(parcel, schema, options)
            own = Contents.of(batch)
            if parcel.start != end:
                after = first_step if found.last_step is None else found.last_step + 1
                gaps.append(_steps(after, None if own.first_step is None else own.first_step - 1))
            found, end = found.then(own), parcel.start + len(parcel.data)
            yield batch
        has_a_bad_end = end < size and not parcels.is_cut_off(file, end)
    if has_a_bad_end or (recorded and found.rows < recorded.rows and (end < size or not gaps)):
        after = first_step if found.last_step is None else found.last_step + 1
        gaps.append(_steps(after, recorded and recorded.last_step))
    if gaps:
        named = ", ".join(gaps[:_GAPS_NAMED]) + " and more" * (len(gaps) > _GAPS_NAMED)
        warn(f"{path} is cut short or damaged, and lacks {named}. The rest was read. {_RESTORE}")


def _steps(first: int | None, last: int | None) -> str:
    if last is None:
        return "its last steps" if first is None else f"the steps from {first} on"
    if first is None:
        return f"the steps up to {last}"
    return f"steps {first} to {last}" if first <= last else f"values near step {first - 1}"


def _report_missing(
    folder: Path, table: str, recorded: Mapping[str, Contents], present: set[str]
) -> None:
    for name, (rows, first, last) in recorded.items():
        if name.startswith(table) and name not in present and rows:
            warn(f"{folder / name} is missing, with {_steps(first, last)}. {_RESTORE}")


def _report_gaps(folder: Path, numbers: list[int], recorded: Mapping[str, Contents]) -> None:
    """In a store, no record lists a killed attempt's files. But their numbers have no gaps."""
    absent = set(range(1, max(numbers, default=0))) - set(numbers)
    tables = (format.SCALARS, format.ARRAYS)
    if lost := [n for n in absent if not any(format.file_name(t, n) in recorded for t in tables)]:
        warn(f"{folder} lacks the tables' file number {min(lost)}, and so some values. {_RESTORE}")


def _unsealed_batches(path: Path, options: Any) -> Iterator[Any]:
    """As release 0.1.0 wrote them."""
    with pa.BufferReader(path.read_bytes()) if is_remote(path) else pa.OSFile(str(path)) as file:
        size = file.size()
        try:
            for batch in pa.ipc.open_stream(file, options=options):
                batch.validate()
                yield batch
        except (pa.ArrowException, OSError) as error:
            if file.tell() < size:  # Otherwise it is a write that was cut off, or is under way.
                warn(
                    f"{path} is damaged near byte {file.tell():,} of {size:,} ({describe(error)}). "
                    f"The rows before that were read. {_RESTORE}"
                )
