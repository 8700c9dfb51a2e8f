"""Reads a run's two tables, also while they are written, after a kill, and after damage."""

import functools
import io
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..._utils.growing_files import FileVersion, Rewound, version_of
from ..._utils.problems import describe, warn
from ..._utils.storage import cannot_append, is_remote, open_to_read
from ...values.keys import OWN_AXES
from . import format, parcels
from .batches import ARRAYS_SCHEMA, SCHEMAS
from .contents import NOTHING, Contents, recorded_contents

_RESTORE = "Restore the file from a copy, if you have one."
_GAPS_NAMED = 5


def batches_of(folder: Path, table: str) -> Iterator[Any]:
    """Oldest first, without the rows that a later attempt has replaced."""
    return (batch for batch, _ in TableCursor(folder, table).read())


@dataclass
class _Place:
    """How far a file was read."""

    is_sealed: bool
    replaces_from: int | None
    version: FileVersion | None = None
    end: int = 0
    found: Contents = NOTHING
    rows_given: int = 0


class TableCursor:
    """Each `read` gives the batches that have come since the last.

    Args:
        columns: Those of the arrays table to decompress at once.
    """

    def __init__(self, folder: Path, table: str, columns: list[str] | None = None) -> None:
        self._folder, self._table = folder, table
        fields = columns and sorted(map(ARRAYS_SCHEMA.names.index, {*columns, "step", "epoch"}))
        self._options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        self._places: dict[str, _Place] = {}

    def read(self) -> Iterator[tuple[Any, Callable[[], Any]]]:
        """Each batch, and a function that gives it with all of its columns."""
        folder, table = self._folder, self._table
        recorded = recorded_contents(folder)  # Before the files, which hold at least what it says.
        present = format.table_files(folder)
        _report_missing(folder, table, recorded, {path.name for _, _, path in present})
        if table == format.SCALARS and cannot_append(folder):
            _report_gaps(folder, [number for number, _, _ in present], recorded)
        for path, place, limit in self._files(present):
            if place.version is not None and is_remote(path):
                continue  # An object is written once.
            before, place.version = place.version, version_of(path)
            if before == place.version:
                continue
            is_sealed = place.is_sealed or path.name in recorded
            if not (is_sealed and place.version.extends(before)):  # As after its compaction.
                place.end, place.found = 0, NOTHING
            if is_sealed:
                batches = self._sound_batches(path, place, recorded.get(path.name))
            else:
                batches = _unsealed_batches(path, place)
            for batch, whole in batches:
                if (new := place.found.rows - place.rows_given) > 0:
                    place.rows_given += new
                    cut = functools.partial(_part, first=len(batch) - new, limit=limit)
                    yield cut(batch), lambda cut=cut, whole=whole: cut(whole())  # type: ignore[misc]

    def _files(self, present: list[tuple[int, str, Path]]) -> list[tuple[Path, _Place, float]]:
        """The table's files, each with the step from which a later attempt has replaced it."""
        given = [place.found.last_step for place in self._places.values()]
        last_given = max((step for step in given if step is not None), default=-1)
        files, limit = [], math.inf
        for _, name, path in reversed(present):
            if (place := self._places.get(path.name)) is None:
                about = _about(path)
                place = _Place(*about or (True, None))
                if about is not None:
                    self._places[path.name] = place
                if place.replaces_from is not None and place.replaces_from <= last_given:
                    self._places = {}
                    raise Rewound
            if name == self._table:
                files.append((path, place, limit))
            limit = min(limit, math.inf if place.replaces_from is None else place.replaces_from)
        return files[::-1]

    def _sound_batches(
        self, path: Path, place: _Place, recorded: Contents | None
    ) -> Iterator[tuple[Any, Callable[[], Any]]]:
        schema, gaps = SCHEMAS[self._table], []

        def first_unread() -> int | None:
            last = place.found.last_step
            return recorded and recorded.first_step if last is None else last + 1

        with open_to_read(path) as file:
            size = file.seek(0, io.SEEK_END)
            for parcel in parcels.intact_parcels(file, place.end):
                batch = parcels.batch_in(parcel, schema, self._options)
                own = Contents.of(batch)
                if parcel.start != place.end:
                    last = None if own.first_step is None else own.first_step - 1
                    gaps.append(_steps(first_unread(), last))
                place.found, place.end = place.found.then(own), parcel.start + len(parcel.data)
                yield batch, functools.partial(parcels.batch_in, parcel, schema)
            has_more = place.end < size
            has_a_bad_end = has_more and not parcels.is_cut_off(file, place.end)
        is_short = recorded and place.found.rows < recorded.rows
        if has_a_bad_end or (is_short and (has_more or not gaps)):
            gaps.append(_steps(first_unread(), recorded and recorded.last_step))
        if gaps:
            named = ", ".join(gaps[:_GAPS_NAMED]) + " and more" * (len(gaps) > _GAPS_NAMED)
            warn(
                f"{path} is cut short or damaged, and lacks {named}. The rest was read. {_RESTORE}"
            )


def check_versions(folder: Path) -> None:
    for _, _, path in format.table_files(folder)[-1:]:  # The newest release wrote the last.
        _about(path)


def _part(batch: Any, first: int, limit: float) -> Any:
    batch = batch.slice(max(first, 0))
    if limit == math.inf:
        return batch
    # The number of an episode or of a batch is no step.
    is_on_own_axis = pc.is_in(batch["epoch"], pa.array(list(OWN_AXES)))
    return batch.filter(pc.or_(pc.less(batch["step"], limit), is_on_own_axis))


def _about(path: Path) -> tuple[bool, int | None] | None:
    """Whether the file has checksums, and the step from which it replaces earlier ones.

    None while nothing in it can be trusted.
    """
    with open_to_read(path) as file:
        first = next(parcels.intact_parcels(file), None)
        if first is not None and first.start:
            return True, first.replaces_from
        file.seek(0)
        head = file.read(2**12)
    is_sealed = first is not None or format.SEALED_KEY in head or format.SEAL_KEY in head
    if (is_sealed and first is None) or not head:
        return None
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
            warn(f"{folder / name} is missing. It held {_steps(first, last)}. {_RESTORE}")


def _report_gaps(folder: Path, numbers: list[int], recorded: Mapping[str, Contents]) -> None:
    """In a store, no record lists a killed attempt's files. But their numbers have no gaps."""
    absent = set(range(1, max(numbers, default=0))) - set(numbers)
    tables = (format.SCALARS, format.ARRAYS)
    if lost := [n for n in absent if not any(format.file_name(t, n) in recorded for t in tables)]:
        warn(
            f"Data file number {min(lost)} is missing from {folder}, so the run lacks some "
            f"values. {_RESTORE}"
        )


def _unsealed_batches(path: Path, place: _Place) -> Iterator[tuple[Any, Callable[[], Any]]]:
    """As release 0.1.0 wrote them."""
    with pa.BufferReader(path.read_bytes()) if is_remote(path) else pa.OSFile(str(path)) as file:
        size = file.size()
        try:
            for batch in pa.ipc.open_stream(file):
                batch.validate()
                place.found = place.found.then(Contents.of(batch))
                yield batch, batch.slice
        except (pa.ArrowException, OSError) as error:
            if file.tell() < size:  # Otherwise it is a write that was cut off, or is under way.
                warn(
                    f"{path} is damaged near byte {file.tell():,} of {size:,} ({describe(error)}). "
                    f"The rows before that were read. {_RESTORE}"
                )
