"""Prints the settings in which runs differ, beside their last and best values."""

import argparse
import re

import numpy as np
from rich.table import Table

from .._utils.keys import KeyFilter
from ..backends.stdout.text import losses_first
from ..runs.stored_run import read_run
from .common import Curve, add_keys, add_run, curves_of, new_console, number, plain, progress_bar

_LOWER_IS_BETTER = re.compile(
    r"loss|error|perplexity|(?<![a-z])(err|ppl|nll|r?mse|mae|mape|[wc]er|fid|bp[bcd])(?![a-z])",
    re.IGNORECASE,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser, nargs="+")
    add_keys(parser)
    for option, end in (("--minimize", "lowest"), ("--maximize", "highest")):
        help_text = f"keys whose best value is the {end}; by default the key's name decides"
        parser.add_argument(option, action="append", default=[], metavar="GLOB", help=help_text)


def run(args: argparse.Namespace) -> None:
    runs = list(map(read_run, args.run))
    minimized, maximized = KeyFilter(args.minimize, None), KeyFilter(args.maximize, None)

    def is_minimized(key: str) -> bool:
        return minimized.passes(key) or (
            bool(_LOWER_IS_BETTER.search(key)) and not maximized.passes(key)
        )

    results = []
    with progress_bar() as bar:
        for stored in bar.track(runs, description="Reading"):
            curves = curves_of(stored, args.keys).items()
            results.append({key: _last_and_best(curve, is_minimized(key)) for key, curve in curves})

    table = Table(box=None, pad_edge=False)
    names = [stored.name for stored in runs]
    for title in ["", *(names if len(set(names)) == len(names) else args.run)]:
        table.add_column(plain(title), overflow="fold")
    table.add_row("status", *(stored.status_text for stored in runs))
    configs = [{key: repr(value) for key, value in stored.config.items()} for stored in runs]
    for key in dict.fromkeys(key for config in configs for key in config):
        if len(set(cells := [config.get(key, "-") for config in configs])) > 1:
            table.add_row(plain(key, "bold"), *map(plain, cells))
    table.add_row()
    for key in losses_first(dict.fromkeys(key for result in results for key in result)):
        for at, label in enumerate(("last", "best (min)" if is_minimized(key) else "best (max)")):
            cells = [result[key][at] if key in result else "-" for result in results]
            table.add_row(plain(f"{key} {label}"), *cells)
    new_console().print(table)


def _last_and_best(curve: Curve, lowest: bool) -> tuple[str, str]:
    values = curve.lows if lowest else curve.highs
    finite = np.flatnonzero(np.isfinite(values))
    last = f"{number(curve.values[-1])} at {curve.steps[-1]}"
    if not len(finite):
        return last, "-"
    best = finite[values[finite].argmin() if lowest else values[finite].argmax()]
    word = "at" if values[best] == curve.values[best] else "by"  # A window has only its end.
    return last, f"{number(values[best])} {word} {curve.steps[best]}"
