"""Rows and items as Arrow record batches, and back."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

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
    indices[present] = [index_of.setdefault(rows.names[key], len(index_of)) for key in present]
    sizes, names = np.diff(rows.starts), pa.array(list(index_of), pa.string())
    columns = [
        *(pa.array(stamps.repeat(sizes)) for stamps in (rows.steps, rows.epochs, rows.times)),
        pa.DictionaryArray.from_arrays(pa.array(indices[rows.key_ids]), names),
        pa.array(rows.values),
        pa.array(rows.integers * rows.is_integer, mask=~rows.is_integer),
    ]
    return pa.RecordBatch.from_arrays(columns, schema=SCALARS_SCHEMA)


def item_batch(item: Item) -> Any:
    value = item.value
    arrays = {name: getattr(value, name) for name in value.array_names}
    row = {
        **dict(zip(("step", "epoch", "time", "key"), item, strict=False)),
        "kind": value.kind,
        "settings": json.dumps({name: getattr(value, name) for name in value.setting_names}),
        "parts": [
            {"name": name, "dtype": array.dtype.str, "shape": array.shape, "data": array.tobytes()}
            for name, array in arrays.items()
            if array is not None
        ],
    }
    return pa.RecordBatch.from_pylist([row], ARRAYS_SCHEMA)


def items_in(batch: Any) -> Iterator[Item]:
    for row in batch.to_pylist():
        kind, settings = KINDS[row["kind"]], json.loads(row["settings"])
        attributes = dict.fromkeys(kind.array_names) | {n: settings[n] for n in kind.setting_names}
        for part in row["parts"]:
            array = np.frombuffer(part["data"], part["dtype"])
            attributes[part["name"]] = array.reshape(part["shape"])
        yield Item(row["step"], row["epoch"], row["time"], row["key"], kind.normal(**attributes))
