"""Shares the page's size among the curves, from what a first look at each run has found."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...reading.key_choice import KeyChoice, usual_key, usual_keys
from ...reading.reader import About
from ...reading.stored_run import StoredRun
from ...values.keys import HIGHEST, LOWEST
from ..digest import Digest, in_reading_order
from ..results import all_of
from .axes import may_grow
from .outline import POINTS_A_STRETCH, Floats

_FEWEST_STRETCHES, _MOST_STRETCHES = 96, 4096
# Of noise, which compresses worst.
_BYTES_A_STRETCH, _BYTES_A_LINE, _BYTES_A_CHART, _BYTES_A_BEND = 19, 40, 500, 12
_BYTES_OF_AXES, _MOST_AXES, _FEWEST_BENDS, _MOST_BENDS = 300_000, 20, 16, 1000


class CurveSize(NamedTuple):
    """`bounds` are the keys of its windows' min and max."""

    key: str
    axis: str
    points: int
    steps: int
    may_grow: bool
    bounds: list[str]


@dataclass
class Survey:
    """One run with no values. `curves` are by their usual names, and `typed` by key and kind."""

    run: StoredRun
    about: About
    files: dict[str, Path]
    curves: dict[str, CurveSize]
    charted: set[str]
    typed: dict[tuple[str, str], int]
    last_step: int | None

    @classmethod
    def of(cls, digest: Digest, choice: KeyChoice) -> "Survey":
        curves = {}
        for usual, key in usual_keys({k: c.count for k, c in digest.curves.items()}).items():
            curve = digest.curves[key]
            span = curve.last.step - curve.first_step + 1
            grows = curve.axis == "step" and may_grow(curve)
            bounds = [LOWEST + key, HIGHEST + key] if curve.bounds else []
            curves[usual] = CurveSize(key, curve.axis, curve.count, span, grows, bounds)
        chosen = set(choice.among(digest.curves))
        charted = {usual for usual, curve in curves.items() if curve.key in chosen}
        typed = {name: found.count for name, found in digest.typed.items()}
        last = max((c.last.step for c in digest.curves.values() if c.axis == "step"), default=None)
        return cls(digest.run, digest.about, digest.files, curves, charted, typed, last)


class Plan(NamedTuple):
    """Keys have their usual names. `charts` has the most stretches of each key's curves."""

    charts: dict[str, int]
    charts_left_out: list[str]
    axes: list[str]
    axes_left_out: list[str]
    bends: int

    def keeps_whole(self, key: str, curve: CurveSize) -> bool:
        return curve.points <= self.charts[key] * POINTS_A_STRETCH


def plan_for(surveys: Sequence[Survey], best: str | None, room: int) -> Plan:
    """Curves get coarser until they fit into `room` bytes. Past a limit, the last keys go."""
    growing = _growing_keys(surveys)
    axes, axes_left_out = growing[:_MOST_AXES], growing[_MOST_AXES:]
    axis_count = len(surveys) * (len(axes) + 2)
    bends = min(max(_BYTES_OF_AXES // (axis_count * _BYTES_A_BEND), _FEWEST_BENDS), _MOST_BENDS)
    room -= min(axis_count * bends * _BYTES_A_BEND, room // 4)

    keys = in_reading_order(all_of([k for k in s.curves if k in s.charted] for s in surveys))
    keys.sort(key=lambda key: best is None or key != usual_key(best))
    stretches = _stretches_for(
        [[s.curves[k] for s in surveys if k in s.charted] for k in keys], room
    )
    charts = dict(zip(keys, stretches, strict=False))
    return Plan(charts, keys[len(charts) :], axes, axes_left_out, bends)


def _stretches_for(charts: list[list[CurveSize]], room: int) -> list[int]:
    """For as many of the charts as fit. All get as many, and the first ones what is left over."""
    lines = [
        (number, curve.points, curve.steps, 1 + len(curve.bounds))
        for number, curves in enumerate(charts)
        for curve in curves
    ]
    numbers, points, steps, copies = np.array(lines, float).reshape(-1, 4).T

    def sizes_with(most: int) -> Floats:
        stretches = steps / 2 ** np.ceil(np.log2(np.maximum(steps / most, 1))) + 1
        is_whole = points <= most * POINTS_A_STRETCH
        own = np.where(is_whole, points / POINTS_A_STRETCH, stretches) * _BYTES_A_STRETCH
        sizes = np.bincount(numbers.astype(int), (own + _BYTES_A_LINE) * copies)
        return np.asarray(sizes + _BYTES_A_CHART, float)

    most = _MOST_STRETCHES
    while (sizes := sizes_with(most)).sum() > room and most > _FEWEST_STRETCHES:
        most = max(int(most / 1.1), _FEWEST_STRETCHES)
    if sizes.sum() > room:
        return [most] * int((sizes.cumsum() <= room).sum())
    finer = min(most * 4, _MOST_STRETCHES)
    is_finer = (sizes_with(finer) - sizes).clip(min=0).cumsum() <= room - sizes.sum()
    return [finer if fits else most for fits in is_finer]


def _growing_keys(surveys: Sequence[Survey]) -> list[str]:
    """Those that grow in most of the runs that have them, with the longest first."""
    votes: Counter[str] = Counter()
    points: Counter[str] = Counter()
    for survey in surveys:
        for key, curve in survey.curves.items():
            votes[key] += (1 if curve.may_grow else -1) * (curve.points > 1)
            points[key] += curve.points
    return [key for key, _ in points.most_common() if votes[key] > 0]
