"""What several subcommands need."""

import argparse
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import Progress
from rich.text import Text

from .._utils.keys import HIGHEST, LOWEST, KeyFilter, is_extreme
from ..backends.stdout import text
from ..runs.stored_run import StoredRun

# A pipe has no width, and rich would cut its lines at 80.
_PIPE_WIDTH = 200


class Curve(NamedTuple):
    """`lows` and `highs` are the extremes of each point's window."""

    steps: NDArray[np.int64]
    values: NDArray[np.float64]
    lows: NDArray[np.float64]
    highs: NDArray[np.float64]


def add_run(parser: argparse.ArgumentParser, **options: Any) -> None:
    parser.add_argument(
        "run", metavar="RUN", help="a run's folder, such as runs/baseline", **options
    )


def add_keys(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keys", action="append", metavar="GLOB", help="only the keys that match; may be repeated"
    )


def curves_of(run: StoredRun, patterns: Iterable[str] | None) -> dict[str, Curve]:
    table = run.scalars().select(["step", "key", "value"]).combine_chunks()
    if not len(table):
        return {}
    keys = table["key"].chunk(0)
    indices, steps, values = (
        keys.indices.to_numpy(),
        table["step"].to_numpy(),
        table["value"].to_numpy(),
    )
    # A narrow type makes the sort a radix sort.
    order = indices.astype(np.min_scalar_type(len(keys.dictionary))).argsort(kind="stable")
    groups = np.split(order, np.bincount(indices, minlength=len(keys.dictionary)).cumsum()[:-1])
    rows = {
        key: group[steps[group].argsort(kind="stable")]
        for key, group in zip(keys.dictionary.to_pylist(), groups, strict=True)
        if len(group)
    }

    def extremes(key: str, prefix: str) -> NDArray[np.float64]:
        found: NDArray[np.float64] = values[rows[key]]
        if (beside := rows.get(prefix + key)) is not None:
            at = steps[rows[key]].searchsorted(steps[beside]).clip(max=len(found) - 1)
            found[at] = values[beside]
        return found

    wanted = KeyFilter(patterns, None)
    return {
        key: Curve(
            steps[rows[key]], values[rows[key]], extremes(key, LOWEST), extremes(key, HIGHEST)
        )
        for key in text.losses_first(rows)
        if wanted.passes(key) and not is_extreme(key, rows)
    }


def plain(content: object, style: str = "") -> Text:
    """A user's text, which rich must not read as markup."""
    return Text(text.printable(str(content)), style)


def number(value: Any) -> str:
    return text.number(int(value) if abs(value) < 2**53 and value == int(value) else float(value))


def new_console() -> Console:
    console = Console(highlight=False)
    return console if console.is_terminal else Console(highlight=False, width=_PIPE_WIDTH)


def progress_bar() -> Progress:
    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)
