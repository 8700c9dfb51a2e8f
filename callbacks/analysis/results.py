"""Each run's metrics at its best step, which is one row of the table."""

import itertools
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._utils.config import Config
from ..reading.formats.tables.sources import has_a_plain_name
from ..reading.key_choice import KeyChoice, usual_key, usual_keys
from ..reading.stored_run import reader_of, scalars_of
from .digest import Digest


@dataclass
class Result:
    """`metrics` and `spellings` are by the keys' usual names, so that all loggers' runs line up."""

    name: str
    path: str
    status: str
    status_text: str
    restart_note: str | None
    config: Config
    step: int | None
    metrics: dict[str, float]
    spellings: dict[str, str]


def result_of(digest: Digest, best: str | None, lowest: bool) -> Result:
    """With no `best`, it has each key's last value."""
    curves, about = digest.curves, digest.about
    spellings = usual_keys({key: curve.count for key, curve in curves.items()})
    if best is None:
        steps = [curve.last.step for curve in curves.values() if curve.axis == "step"]
        step, values = max(steps, default=None), {k: c.last.value for k, c in curves.items()}
    else:
        key = best if best in curves else spellings.get(usual_key(best))
        point = None if key is None else curves[key].best(lowest)
        step, values = None, {}
        if key is not None:  # Whatever else shares its usual name, this is the key that ranks.
            others = {n if n != usual_key(best) else k: k for n, k in spellings.items() if k != key}
            spellings = {usual_key(best): key, **others}
        if key is not None and point is not None:
            step, values = point.step, _values_at(digest, point.step, curves[key].axis)
            values[key] = point.value
    metrics = {usual: values[key] for usual, key in spellings.items() if key in values}
    path = str(digest.run.path)
    return Result(
        about.name,
        path,
        about.status,
        about.status_text,
        about.restart_note,
        about.config,
        step,
        metrics,
        spellings,
    )


def tell_apart(results: Sequence[Result]) -> None:
    """Runs that share a name, such as `version_0`, get the part of their path that differs."""
    names = distinct_names([one.name for one in results], [one.path for one in results])
    for result, name in zip(results, names, strict=True):
        if result.restart_note:  # It begins with the name.
            result.restart_note = name + result.restart_note.removeprefix(result.name)
        result.name = name


def distinct_names(names: Sequence[str], paths: Sequence[str]) -> list[str]:
    counts = Counter(names)
    places = [path.replace(os.sep, "/").split("/") for path in paths]
    folders = [
        p[:-1] if p[1:] and "." in p[-1] and has_a_plain_name(Path(p[-1])) else p for p in places
    ]
    places = folders if len(set(map(tuple, folders))) == len(folders) else places
    levels = zip(*(place[:-1] for place in places), strict=False)
    shared = len(list(itertools.takewhile(lambda parts: len(set(parts)) == 1, levels)))
    return [
        name if counts[name] == 1 else "/".join(place[shared:])
        for name, place in zip(names, places, strict=True)
    ]


def spelling_in(results: Iterable[Result], usual: str) -> str:
    """As it was logged, if the runs agree on that."""
    spelt = {result.spellings[usual] for result in results if usual in result.spellings}
    ours = sorted(key for key in spelt if key.lower() == usual)
    return spelt.pop() if len(spelt) == 1 else next(iter(ours), usual)


def all_of(names: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for some in names for name in some))


def _values_at(digest: Digest, step: int, axis: str) -> dict[str, float]:
    values: dict[str, Any] = {}
    unsure = []
    for key, curve in digest.curves.items():
        if curve.axis != axis or not curve.first_step <= step <= curve.last.step:
            continue
        found = curve.stretches
        at = found.steps.searchsorted(step)
        if not curve.is_exact or found.is_bad[at]:
            unsure.append(key)
        elif found.steps[at] == step:
            values[key] = float(found.means[at])
    if unsure:
        found_again = scalars_of(
            reader_of(digest.run, {*unsure}.__contains__), KeyChoice(None), step
        )
        values |= {row["key"]: row["value"] for row in found_again.to_pylist()}
    return values
