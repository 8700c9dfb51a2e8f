"""A run's images, histograms, text and tables at some of their steps, as far as they fit."""

import base64
import functools
import io
import itertools
import json
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._utils.problems import describe, warn
from ...backends.shared import encodings
from ...reading.reader import Entry
from ...values.histogram import Histogram
from ...values.image import Image
from ...values.table import Table
from ...values.text import Text
from ...values.value import Value, counted
from .outline import rounded
from .words import shortened

# The bytes that a value of each kind is expected to take. Other kinds are not shown.
USUAL_BYTES = {"image": 4000, "histogram": 400, "text": 300, "table": 800}
_MOST_STEPS = 50
_MOST_PICTURES, _LONGEST_SIDE, _LONGEST_SIDE_IN_A_BATCH, _LONGEST_LOSSLESS_SIDE = 16, 384, 160, 64
_LONGEST_TEXT, _LONGEST_CELL, _MOST_ROWS, _MOST_COLUMNS = 4000, 300, 20, 12
Name = tuple[str, str]  # A key and a kind.


class _Shown(NamedTuple):
    step: int
    content: dict[str, Any]
    size: int


class MediaPicker:
    """Takes values that are spread evenly over each key's steps, and decodes only those.

    Args:
        counts: How many values each key has.
        room: The bytes that it may fill.
        replaces: Whether a step that comes again replaces those from there on.
    """

    def __init__(self, counts: Mapping[Name, int], room: int, replaces: bool) -> None:
        self._room, self._replaces = room, replaces
        self._wanted: dict[Name, set[int]] = {}
        usual = {name: USUAL_BYTES[name[1]] for name in counts if name[1] in USUAL_BYTES}
        most = min(max(room // (sum(usual.values()) or 1), 1), _MOST_STEPS)
        for name, total in zip(usual, itertools.accumulate(usual.values()), strict=True):
            if total <= room:
                places = np.linspace(counts[name] - 1, 0, min(counts[name], most))
                self._wanted[name] = set(np.rint(places).astype(int).tolist())
        self._seen = dict.fromkeys(self._wanted, 0)
        self._shown: dict[Name, list[_Shown]] = {name: [] for name in self._wanted}

    def add(self, entry: Entry) -> None:
        if (name := (entry.key, entry.kind)) not in self._wanted:
            return
        shown = self._shown[name]
        while self._replaces and shown and shown[-1].step >= entry.step:
            shown.pop()
        if self._seen[name] in self._wanted[name] and (value := loaded(entry)) is not None:
            content = {"step": entry.step, **_content_of(value)}
            size = len(zlib.compress(json.dumps(content).encode(), 1)) * 4 // 3
            shown.append(_Shown(entry.step, content, size))
        self._seen[name] += 1

    def kept(self) -> tuple[dict[Name, list[dict[str, Any]]], int]:
        """Those that fit, and their size. Each key's last value goes in first."""
        turns = [
            (turn, number, name, place)
            for number, (name, shown) in enumerate(self._shown.items())
            for turn, place in enumerate(_spread(len(shown)))
        ]
        kept: dict[Name, list[_Shown]] = {}
        size = 0
        for _, _, name, place in sorted(turns):
            if size + (one := self._shown[name][place]).size <= self._room:
                size += one.size
                kept.setdefault(name, []).append(one)
        in_order = {name: sorted(own, key=lambda one: one.step) for name, own in kept.items()}
        return {name: [one.content for one in own] for name, own in in_order.items()}, size


def loaded(entry: Entry) -> Value | None:
    try:
        return None if entry.load is None else entry.load()
    except (OSError, ValueError, LookupError) as error:
        warn(f"{entry.key!r} at step {entry.step} is not in the report ({describe(error)}).")
        return None


@functools.cache
def _spread(count: int) -> list[int]:
    """The last place, the first, and then always the one that is furthest from those before."""
    order = [count - 1][:count]
    while len(order) < count:
        order.append(max(range(count), key=lambda place: min(abs(place - one) for one in order)))
    return order


def _content_of(value: Value) -> dict[str, Any]:
    if isinstance(value, Image):
        return _pictures(value)
    if isinstance(value, Histogram):
        edges, counts = rounded(value.edges), value.counts.tolist()
        return {"edges": edges, "counts": counts, "about": value.describe()}
    if isinstance(value, Table):
        rows = [
            [
                shortened("" if cell is None else str(cell), _LONGEST_CELL)
                for cell in row[:_MOST_COLUMNS]
            ]
            for row in (value.columns, *value.rows[:_MOST_ROWS])
        ]
        about = _part(len(value.rows), _MOST_ROWS, "row")
        if len(value.columns) > _MOST_COLUMNS:
            about += f", and {_part(len(value.columns), _MOST_COLUMNS, 'column')}"
        return {"rows": rows, "about": about}
    text = value.text if isinstance(value, Text) else value.describe()
    return {"text": shortened(text, _LONGEST_TEXT)}


def _pictures(image: Image) -> dict[str, Any]:
    count, height, width, _ = image.data.shape
    side = _LONGEST_SIDE if count == 1 else _LONGEST_SIDE_IN_A_BATCH
    addresses = []
    for pixels in image.data[:_MOST_PICTURES]:
        picture = encodings.pil_image(pixels)
        picture.thumbnail((side, side))
        is_small = max(height, width) <= _LONGEST_LOSSLESS_SIDE
        picture.save(buffer := io.BytesIO(), "WEBP", lossless=is_small)
        addresses.append(f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}")
    captions = [shortened(text, _LONGEST_CELL) for text in (image.caption or [])[:_MOST_PICTURES]]
    about = f"{_part(count, _MOST_PICTURES, 'picture')} of {width}x{height}"
    about += ", scaled down" * (max(height, width) > side)
    return {"pictures": addresses, "captions": captions, "about": about}


def _part(count: int, most: int, noun: str) -> str:
    return f"the first {most} of " * (count > most) + counted(count, noun)
