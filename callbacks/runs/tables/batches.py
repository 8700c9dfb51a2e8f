"""Rows and items as Arrow record batches, and back.

Columns are made from buffers. `pa.array` would import pandas in the middle of a fit, which holds
the GIL for long and sets off a full garbage collection.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from ...values.item import Item
from ...values.kinds import KINDS
from ...values.scalars.rows import Rows
from . import format

_STAMP = [("step", pa.int64()), ("epoch", pa.int32()), ("time", pa.float64())]
_PART = pa.struct(
    [
        ("name", pa.string()),
        ("dtype", pa.string()),
        ("shape", pa.list_(pa.int64())),
        ("data", pa.large_binary()),
    ]
)
SCALARS_SCHEMA = pa.schema(
    [
        *_STAMP,
        ("key", pa.dictionary(pa.int32(), pa.string())),
        ("value", pa.float64()),
        ("integer", pa.int64()),
    ]
)
ARRAYS_SCHEMA = pa.schema(
    [
        *_STAMP,
        ("key", pa.string()),
        ("kind", pa.string()),
        ("settings", pa.large_string()),
        ("parts", pa.list_(_PART)),
    ]
)


SCHEMAS = {format.SCALARS: SCALARS_SCHEMA, format.ARRAYS: ARRAYS_SCHEMA}


def scalar_batch(rows: Rows) -> Any:
    """Its dictionary has its own keys alone, however many the run has."""
    index_of: dict[str, int] = {}
    present = np.flatnonzero(np.bincount(rows.key_ids))
    indices = np.zeros(present[-1] + 1, np.int32)
    indices[present] = [index_of.setdefault(rows.names[k], len(index_of)) for k in present.tolist()]
    sizes = np.diff(rows.starts)
    columns = [
        *(_column(stamps.repeat(sizes)) for stamps in (rows.steps, rows.epochs, rows.times)),
        pa.DictionaryArray.from_arrays(_column(indices[rows.key_ids]), _texts(index_of)),
        _column(rows.values),
        _column(rows.integers * rows.is_integer, is_valid=rows.is_integer),
    ]
    return pa.RecordBatch.from_arrays(columns, schema=SCALARS_SCHEMA)


def item_batch(item: Item) -> Any:
    value = item.value
    named = ((name, getattr(value, name)) for name in value.array_names)
    arrays = {name: array for name, array in named if array is not None}
    shapes = [array.shape for array in arrays.values()]
    fields = [
        _texts(arrays),
        _texts(array.dtype.str for array in arrays.values()),
        _lists(map(len, shapes), _column(np.array(sum(shapes, ()), np.int64))),
        _strings([array.tobytes() for array in arrays.values()], pa.large_binary(), np.int64),
    ]
    settings = json.dumps({name: getattr(value, name) for name in value.setting_names})
    columns = [
        *(_column(np.array([one], kind)) for one, kind in zip(item, "qid", strict=False)),
        _texts([item.key]),
        _texts([value.kind]),
        _strings([settings.encode()], pa.large_string(), np.int64),
        _lists([len(arrays)], pa.StructArray.from_arrays(fields, fields=list(_PART))),
    ]
    return pa.RecordBatch.from_arrays(columns, schema=ARRAYS_SCHEMA)


def items_in(batch: Any) -> Iterator[Item]:
    for row in batch.to_pylist():
        kind, settings = KINDS[row["kind"]], json.loads(row["settings"])
        attributes = dict.fromkeys(kind.array_names) | {n: settings[n] for n in kind.setting_names}
        for part in row["parts"]:
            array = np.frombuffer(part["data"], part["dtype"])
            attributes[part["name"]] = array.reshape(part["shape"])
        yield Item(row["step"], row["epoch"], row["time"], row["key"], kind.normal(**attributes))


def _column(numbers: NDArray[Any], is_valid: NDArray[np.bool_] | None = None) -> Any:
    valid = None if is_valid is None else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    buffers = [valid, pa.py_buffer(np.ascontiguousarray(numbers))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), buffers)


def _texts(texts: Iterable[str]) -> Any:
    return _strings(list(map(str.encode, texts)), pa.string(), np.int32)


def _strings(parts: list[bytes], kind: Any, offset_type: DTypeLike) -> Any:
    offsets = np.cumsum([0, *map(len, parts)], dtype=offset_type)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(parts))]
    return pa.Array.from_buffers(kind, len(parts), buffers)


def _lists(lengths: Iterable[int], values: Any) -> Any:
    return pa.ListArray.from_arrays(_column(np.cumsum([0, *lengths], dtype=np.int32)), values)
