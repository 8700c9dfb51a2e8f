"""Where two runs part."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..reading import columns
from ..reading.key_choice import KeyChoice, usual_keys
from ..reading.key_meanings import axis_of, is_bookkeeping, is_of_the_machine
from ..reading.reader import About
from ..reading.stored_run import StoredRun, reader_of
from .digest import in_reading_order


class Points(NamedTuple):
    """With one value at each step, in order."""

    key: str
    axis: str
    steps: NDArray[np.int64]
    values: NDArray[np.float64]


class Parting(NamedTuple):
    """`values` has None for the run that has no point there."""

    step: int
    axis: str
    key: str
    values: tuple[float | None, float | None]


class Difference(NamedTuple):
    """`partings` has each key's first, the earliest first."""

    abouts: tuple[About, About]
    partings: list[Parting]
    points_compared: int
    keys_left_out: list[str]


def difference_of(
    runs: tuple[StoredRun, StoredRun],
    choice: KeyChoice,
    rtol: float,
    atol: float,
    only_shared: bool,
) -> Difference:
    (about_a, ours), (about_b, theirs) = (_points_of(run, choice) for run in runs)
    choice.check()
    partings, compared, left_out = [], 0, []
    for key in in_reading_order(ours | theirs):
        one, other = ours.get(key), theirs.get(key)
        known = ours[key] if one is not None else theirs[key]
        if choice.patterns is None and (is_of_the_machine(known.key) or is_bookkeeping(known.key)):
            left_out.append(known.key)
            continue
        nothing = known._replace(steps=known.steps[:0], values=known.values[:0])
        pair = (one or nothing, other or nothing)
        shared, *places = np.intersect1d(pair[0].steps, pair[1].steps, True, return_indices=True)
        compared += len(shared)
        a, b = (points.values[at] for points, at in zip(pair, places, strict=True))
        is_close = np.isclose(a, b, rtol, atol, True) | np.isclose(b, a, rtol, atol, True)
        steps = shared[~is_close]
        if not only_shared:
            steps = np.append(steps, np.setxor1d(pair[0].steps, pair[1].steps, True))
        if len(steps):
            step = int(steps.min())
            values = (_value_at(pair[0], step), _value_at(pair[1], step))
            partings.append(Parting(step, known.axis, known.key, values))
    partings.sort(
        key=lambda parting: (parting.axis != "step", parting.step, None in parting.values)
    )
    return Difference((about_a, about_b), partings, compared, left_out)


def _points_of(run: StoredRun, choice: KeyChoice) -> tuple[About, dict[str, Points]]:
    def add(parts: dict[str, list[Any]], batch: Any) -> None:
        steps, values = batch["step"].to_numpy(), batch["value"].to_numpy()
        epochs = columns.epochs_of(batch)
        for key, rows in columns.rows_by_key(batch):
            parts[key].append((steps[rows], values[rows], epochs[rows[:1]]))

    reader = reader_of(run, choice.may_mean)
    parts: dict[str, list[Any]] = reader.fold(lambda: defaultdict(list), add)
    found = {}
    for key in choice.among(list(parts)):
        steps, values, epochs = map(np.concatenate, zip(*parts.pop(key), strict=True))
        steps, latest = np.unique(steps[::-1], return_index=True)
        found[key] = Points(key, axis_of(key, int(epochs[0])), steps, values[::-1][latest])
    names = usual_keys({key: len(points.steps) for key, points in found.items()})
    return reader.about(), {usual: found[key] for usual, key in names.items()}


def _value_at(points: Points, step: int) -> float | None:
    return next(iter(points.values[points.steps == step].tolist()), None)
