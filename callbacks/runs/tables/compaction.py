"""Joins the small batches of a slow fit, in which the headers outweigh the values."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..._utils.storage import replace_file
from . import parcels
from .batches import SCALARS_SCHEMA
from .contents import NOTHING, Contents

_WORTH_IT = 12  # Bytes a value.
# Damage costs a whole batch, so a file has at least this many, if each then has enough values.
_BATCHES, _FEWEST_VALUES, _MOST_VALUES = 16, 600, 2**16


def is_wasteful(size: int, contents: Contents) -> bool:
    return size > _WORTH_IT * contents.rows > 0


def compact(path: Path) -> Contents | None:
    """For a scalars file that nobody writes. One that is damaged, or has no checksums, stays."""
    if not (found := parcels_if_sound(content := path.read_bytes())):
        return None
    batches = [parcels.batch_in(parcel, SCALARS_SCHEMA) for parcel in found]
    contents = NOTHING
    for batch in batches:
        contents = contents.then(Contents.of(batch))
    groups = _grouped(batches, contents.rows)
    if len(groups) < len(batches) and is_wasteful(len(content), contents):
        write_batches(path, map(_joined, groups), found[0].replaces_from)
    return contents


def parcels_if_sound(content: bytes) -> list[parcels.Parcel]:
    """None of them if rewriting the file would lose something."""
    found = list(parcels.intact_parcels(file := io.BytesIO(content)))
    end = sum(len(parcel.data) for parcel in found)
    if not found or end != found[-1].start + len(found[-1].data):
        return []
    return found if end == len(content) or parcels.is_cut_off(file, end) else []


def write_batches(path: Path, batches: Iterable[Any], replaces_from: int | None) -> None:
    content = bytearray()
    for batch in batches:
        content += parcels.packed(batch, len(content), replaces_from)
    replace_file(path, bytes(content), durably=True)


def _grouped(batches: list[Any], rows: int) -> list[list[Any]]:
    enough = min(max(rows // _BATCHES, _FEWEST_VALUES), _MOST_VALUES)
    groups: list[list[Any]] = []
    size = enough
    for batch in batches:
        if size >= enough and (rows >= enough // 2 or not groups):
            groups.append([])
            size = 0
        groups[-1].append(batch)
        size, rows = size + len(batch), rows - len(batch)
    return groups


def _joined(batches: list[Any]) -> Any:
    table = pa.Table.from_batches(batches, SCALARS_SCHEMA).unify_dictionaries().combine_chunks()
    return table.to_batches()[0]
