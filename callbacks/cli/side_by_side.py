"""A few runs with a column each: the settings that differ, and each key's last and best value."""

import argparse
from collections.abc import Iterable

from rich.console import Console
from rich.table import Table

from ..analysis.cells import number
from ..analysis.comparison import differing
from ..analysis.curve import Curve
from ..analysis.digest import Digest, in_reading_order
from ..analysis.directions import is_lower_better
from ..analysis.results import all_of, distinct_names
from ..reading.key_choice import KeyChoice, usual_keys
from ..reading.stored_run import StoredRun, each_readable
from .common import plain
from .ranking import direction_of

_LABEL_WIDTH, _RUN_WIDTH = 20, 10


def has_room(run_count: int, console: Console) -> bool:
    return run_count <= max((console.width - _LABEL_WIDTH) // _RUN_WIDTH, 2)


def table_of(runs: Iterable[StoredRun], args: argparse.Namespace) -> Table:
    choice = KeyChoice(args.keys)
    digests = list(each_readable(runs, lambda run: Digest(run, choice)))
    if not digests:
        raise ValueError("None of the runs could be read.")
    choice.check()
    abouts, paths = [one.about for one in digests], [str(one.run.path) for one in digests]

    table = Table(box=None, pad_edge=False)
    for title in ["", *distinct_names([about.name for about in abouts], paths)]:
        table.add_column(plain(title), overflow="fold")
    table.add_row("status", *(about.status_text for about in abouts))
    for name in differing(configs := [about.config for about in abouts]):
        cells = (repr(config[name]) if name in config else "-" for config in configs)
        table.add_row(plain(name, "bold"), *map(plain, cells))
    table.add_row()

    spellings = [usual_keys({k: c.count for k, c in one.curves.items()}) for one in digests]
    for usual in in_reading_order(all_of(spellings)):
        keys = [names.get(usual) for names in spellings]
        key = spelt.pop() if len(spelt := set(filter(None, keys))) == 1 else usual
        direction = direction_of(key, args) or ("min" if is_lower_better(key) else "max")
        figures = [
            ("-", "-") if own is None else _last_and_best(digest.curves[own], direction == "min")
            for digest, own in zip(digests, keys, strict=True)
        ]
        for at, label in enumerate(("last", f"best ({direction})")):
            table.add_row(plain(f"{key} {label}"), *(pair[at] for pair in figures))
    return table


def _last_and_best(curve: Curve, lowest: bool) -> tuple[str, str]:
    last = f"{number(curve.last.value)} at {curve.last.step}"
    if (best := curve.outline().best(lowest)) is None:
        return last, "-"
    word = "at" if best == curve.best(lowest) else "by"  # A window has only its end.
    return last, f"{number(best.value)} {word} {best.step}"
