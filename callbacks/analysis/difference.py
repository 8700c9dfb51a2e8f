"""Where two runs part."""

import tempfile
from typing import IO, NamedTuple

import numpy as np

from ..reading.key_choice import KeyChoice, usual_keys
from ..reading.key_meanings import is_bookkeeping, is_of_the_machine
from ..reading.reader import About
from ..reading.stored_run import StoredRun, reader_of
from .curves_on_disk import CurveOnDisk, Points, curves_on_disk, in_windows
from .digest import in_reading_order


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
    with tempfile.TemporaryFile() as one, tempfile.TemporaryFile() as other:
        (about_a, ours), (about_b, theirs) = map(_curves_of, runs, (choice, choice), (one, other))
        choice.check()
        partings, compared, left_out = [], 0, []
        for usual in in_reading_order(ours | theirs):
            known = ours.get(usual) or theirs[usual]
            if choice.patterns is None and (
                is_of_the_machine(known.key) or is_bookkeeping(known.key)
            ):
                left_out.append(known.key)
                continue
            for pair in in_windows(ours.get(usual), theirs.get(usual)):
                count, step = _first_difference(pair, rtol, atol, only_shared)
                compared += count
                if step is not None:
                    values = (_value_at(pair[0], step), _value_at(pair[1], step))
                    partings.append(Parting(step, known.axis, known.key, values))
                    break
    partings.sort(
        key=lambda parting: (parting.axis != "step", parting.step, None in parting.values)
    )
    return Difference((about_a, about_b), partings, compared, left_out)


def _first_difference(
    pair: tuple[Points, Points], rtol: float, atol: float, only_shared: bool
) -> tuple[int, int | None]:
    """How many steps both have, and the first at which they differ."""
    shared, *places = np.intersect1d(pair[0].steps, pair[1].steps, True, return_indices=True)
    a, b = (points.values[at] for points, at in zip(pair, places, strict=True))
    steps = shared[~(np.isclose(a, b, rtol, atol, True) | np.isclose(b, a, rtol, atol, True))]
    if not only_shared:
        steps = np.append(steps, np.setxor1d(pair[0].steps, pair[1].steps, True))
    return len(shared), int(steps.min()) if len(steps) else None


def _curves_of(
    run: StoredRun, choice: KeyChoice, file: IO[bytes]
) -> tuple[About, dict[str, CurveOnDisk]]:
    reader = reader_of(run, choice.may_mean)
    curves = curves_on_disk(reader, file)
    names = usual_keys({key: curves[key].count for key in choice.among(list(curves))})
    return reader.about(), {usual: curves[key] for usual, key in names.items()}


def _value_at(points: Points, step: int) -> float | None:
    return next(iter(points.values[points.steps == step].tolist()), None)
