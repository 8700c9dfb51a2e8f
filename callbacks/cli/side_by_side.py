"""Runs with a column each: the settings that differ, and each key's last and best value."""

import argparse
from collections.abc import Iterable
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.table import Table

from ..analysis.cells import number
from ..analysis.comparison import differing, note_on_unread
from ..analysis.curve import ThinnedCurve
from ..analysis.digest import Digest, in_reading_order
from ..analysis.directions import is_lower_better
from ..analysis.results import Result, all_of, result_of, spelling_in, tell_apart
from ..reading.key_choice import KeyChoice
from ..reading.stored_run import StoredRun, each_readable
from .common import plain
from .ranking import direction_of

_LABEL_WIDTH, _RUN_WIDTH = 26, 16


class _Cells(NamedTuple):
    last: str
    min: str
    max: str


def tables_of(runs: Iterable[StoredRun], args: argparse.Namespace, width: int) -> Group:
    """As many runs as fit are in one table, and the others in further ones."""
    choice = KeyChoice(args.keys)

    def read(run: StoredRun) -> tuple[Result, dict[str, _Cells]]:
        result = result_of(digest := Digest(run, choice), None, False)
        return result, {
            usual: _cells(digest.curves[key]) for usual, key in result.spellings.items()
        }

    unread: list[StoredRun] = []
    if not (found := list(each_readable(runs, read, unread.append))):
        raise ValueError("None of the runs could be read.")
    choice.check()
    tell_apart(results := [result for result, _ in found])
    rows: list[list[RenderableType]] = [
        [plain("status"), *(result.status_text for result in results)]
    ]
    for name in differing(configs := [result.config for result in results]):
        cells = (repr(config[name]) if name in config else "-" for config in configs)
        rows.append([plain(name, "bold"), *map(plain, cells)])
    rows.append([""] * (len(results) + 1))
    for usual in in_reading_order(all_of(result.spellings for result in results)):
        key = spelling_in(results, usual)
        direction = direction_of(key, args) or ("min" if is_lower_better(key) else "max")
        for field, label in (("last", "last"), (direction, f"best ({direction})")):
            cells = (getattr(own[usual], field) if usual in own else "-" for _, own in found)
            rows.append([plain(f"{key} {label}"), *cells])

    at_once = max((width - _LABEL_WIDTH) // _RUN_WIDTH, 3)
    parts: list[RenderableType] = []
    for first in range(0, len(results), at_once):
        table = Table(box=None, pad_edge=False)
        for title in ["", *(result.name for result in results[first : first + at_once])]:
            table.add_column(plain(title), overflow="fold")
        for heading, *figures in rows:
            table.add_row(heading, *figures[first : first + at_once])
        parts += [table, plain("")]
    hint = plain("For one row a run, best first, add --best KEY.", "dim")
    shown = [*parts, hint] if len(results) > at_once else parts[:1]
    return Group(*shown, *(plain(note, "dim") for note in note_on_unread(unread)))


def _cells(curve: ThinnedCurve) -> _Cells:
    outline = curve.outline()

    def best(lowest: bool) -> str:
        if (point := outline.best(lowest)) is None:
            return "-"
        word = "at" if point == curve.best(lowest) else "by"  # A window has only its end.
        return f"{number(point.value)} {word} {point.step}"

    return _Cells(f"{number(curve.last.value)} at {curve.last.step}", best(True), best(False))
