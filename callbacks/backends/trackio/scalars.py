"""A block of rows in the form that Trackio's bulk call takes fastest."""

from typing import Any

import numpy as np
import orjson
from trackio.utils import RESERVED_KEYS

from ...values.scalars.rows import Rows


def name_of(key: str) -> str:
    """As Trackio's own `log` renames it."""
    return f"__{key}" if key in RESERVED_KEYS or key.startswith("__") else key


def metrics_of(rows: Rows) -> list[dict[str, Any]]:
    """The bulk call looks at each value several times in Python, which is most of its cost.

    So a row is given as its first key alone, with the JSON of all the rest as that key's value.
    Trackio's encoder copies such a fragment as it is, and stores the same bytes either way.
    """
    key_ids = np.flatnonzero(np.bincount(rows.key_ids))
    names = np.empty(key_ids[-1] + 1, object)
    names[key_ids] = [name_of(rows.names[key]) for key in key_ids.tolist()]
    values = rows.values
    if rows.is_integer.any():
        values = values.astype(object)
        values[rows.is_integer] = rows.integers[rows.is_integer].astype(object)
    keys, numbers, starts = names[rows.key_ids].tolist(), values.tolist(), rows.starts.tolist()
    # JSON has no NaN, and Trackio has a spelling of its own.
    are_finite = np.logical_and.reduceat(np.isfinite(rows.values), rows.starts[:-1]).tolist()
    lengths = {name: len(orjson.dumps(name)) + len("{:") for name in names[key_ids]}
    metrics = []
    for start, stop, is_finite in zip(starts, starts[1:], are_finite, strict=False):
        row = dict(zip(keys[start:stop], numbers[start:stop], strict=False))
        if is_finite:
            first = keys[start]
            row = {first: orjson.Fragment(orjson.dumps(row)[lengths[first] : -1])}
        metrics.append(row)
    return metrics
