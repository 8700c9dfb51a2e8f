"""Moves the rows of an unfinished window out of a scalars file."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...values.scalars.unfinished import UnfinishedWindows
from . import parcels
from .batches import SCALARS_SCHEMA
from .compaction import parcels_if_sound, write_batches
from .contents import Contents


def take_back(path: Path, windows: UnfinishedWindows, record: Callable[[Contents], None]) -> None:
    """`record` comes first, since a file that holds less than its record says counts as damaged."""
    found = parcels_if_sound(path.read_bytes())
    batches = [parcels.batch_in(parcel, SCALARS_SCHEMA) for parcel in found]
    marked = [(batch, _included(batch, windows)) for batch in batches]
    if stale := [batch.filter(goes) for batch, goes in marked if goes.any()]:
        kept = [batch.filter(~goes) for batch, goes in marked]
        record(functools.reduce(Contents.then, map(Contents.of, kept)))
        write_batches(path.with_name(f"window-{windows.last_step}.{path.name}"), stale, None)
        write_batches(path, kept, found[0].replaces_from)


def _included(batch: Any, windows: UnfinishedWindows) -> NDArray[np.bool_]:
    steps, within = batch["step"].to_numpy(), windows.steps
    chosen = (steps >= within.start) & (steps < within.stop) & (batch["epoch"].to_numpy() >= 0)
    for row in np.flatnonzero(chosen).tolist():
        chosen[row] = windows.include(int(steps[row]), batch["key"][row].as_py())
    return np.asarray(chosen)
