"""Many events of one scalar each, as the bytes of an event file, in the order given."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event

from ..._utils.text import encodable
from .records import filled_records, record, step_sizes, template_of

_FEW = 16


def single_scalar_records(
    tags: Sequence[str], values: Sequence[Any], steps: Sequence[Any], times: Sequence[float]
) -> bytes:
    """Those with one tag and size of the step are filled in together, as one array."""
    count = len(tags)
    with np.errstate(over="ignore"):  # `simple_value` is a float32.
        numbers = np.fromiter(values, np.float64, count).astype("<f4")
    whole, clock = np.fromiter(steps, np.int64, count), np.fromiter(times, np.float64, count)
    names = list(dict.fromkeys(tags))
    if count < _FEW * len(names) or whole.min() < 0:
        columns = (tags, numbers.tolist(), whole.tolist(), clock.tolist())
        return b"".join(map(_record, *columns))
    ids = np.fromiter(map(dict(zip(names, range(len(names)), strict=True)).get, tags), np.int64)
    kinds, kind_of = np.unique(ids << 4 | step_sizes(whole), return_inverse=True)
    templates = [template_of((encodable(names[kind >> 4]),), kind & 15) for kind in kinds.tolist()]
    sizes = np.array([len(template.record) for template in templates])
    padded = np.empty((count, sizes.max()), np.uint8)
    for kind, template in enumerate(templates):
        at = np.flatnonzero(kind_of == kind)
        padded[at, : sizes[kind]] = filled_records(template, clock[at], whole[at], numbers[at])
    return padded[np.arange(sizes.max()) < sizes[kind_of, None]].tobytes()


def _record(tag: str, value: float, step: int, time: float) -> bytes:
    event = Event(wall_time=time, step=step)
    event.summary.value.add(tag=encodable(tag), simple_value=value)
    return record(event)
