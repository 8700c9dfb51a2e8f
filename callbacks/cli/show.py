"""Prints a run's summary and curves, also while it trains."""

import argparse
import time
from collections import defaultdict

import numpy as np
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from .._utils.keys import KeyFilter
from ..backends.stdout import text
from ..runs.stored_run import StoredRun, read_run
from ..runs.tables.format import ARRAYS
from ..runs.tables.reading import batches_of
from . import charts
from .common import Curve, add_keys, add_run, curves_of, new_console, number, plain

_CHARTS, _CHART_HEIGHT, _WIDEST_CHART = 4, 8, 110
_REFRESH_SECONDS = 2.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_keys(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="update until the run ends")


def run(args: argparse.Namespace) -> None:
    stored, console = read_run(args.run), new_console()
    if args.follow:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            while stored.status == "open":
                started = time.monotonic()
                live.update(_page(stored, args.keys, console), refresh=True)
                # A long run is slow to read, and training needs the cores.
                time.sleep(max(_REFRESH_SECONDS, 4 * (time.monotonic() - started)))
    console.print(_page(stored, args.keys, console))


def _page(stored: StoredRun, keys: list[str] | None, console: Console) -> Group:
    status = stored.status_text  # First, so that "finished" never stands over half of the values.
    curves, ascii_only = curves_of(stored, keys), console.options.ascii_only
    headline = f"Run {stored.name}: {'still training, or killed' if status == 'open' else status}"
    if curves:
        headline += f", at step {max(curve.steps[-1] for curve in curves.values())}"
    parts: list[RenderableType] = [plain(headline, "bold")]
    if config := stored.config:
        parts.append(plain(text.config_line(config), "dim"))
    parts += ["", _summary(curves, ascii_only) if curves else "No scalars" + " match." * bool(keys)]

    typed = _typed_values(stored, keys)
    if typed.row_count:
        parts += ["", typed]
    drawn = [key for key in curves if len(curves[key].steps) > 1]
    if keys is None:
        drawn = [key for key in drawn if key.endswith("loss")][:_CHARTS] or drawn[:1]
    for key in drawn:
        width = min(console.width, _WIDEST_CHART)
        lines = charts.chart(curves[key], width, _CHART_HEIGHT, ascii_only)
        parts += ["", plain(key, "bold"), Text("\n".join(map(str.rstrip, lines)), "cyan")]
    return Group(*parts)


def _summary(curves: dict[str, Curve], ascii_only: bool) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("key", overflow="fold")
    for title in ("last", "min", "max", "points"):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("trend", style="cyan", no_wrap=True, overflow="crop")
    for key, curve in curves.items():
        figures = (curve.values[-1], np.fmin.reduce(curve.lows), np.fmax.reduce(curve.highs))
        trend = charts.trend(curve, 20, ascii_only)
        table.add_row(plain(key), *map(number, figures), f"{len(curve.steps):,}", Text(trend))
    return table


def _typed_values(stored: StoredRun, keys: list[str] | None) -> Table:
    wanted, steps = KeyFilter(keys, None), defaultdict(list)
    for batch in batches_of(stored.path, ARRAYS, columns=["step", "epoch", "key", "kind"]):
        for row in batch.to_pylist():
            steps[row["key"], row["kind"]].append(row["step"])
    table = Table("key", "kind", "values", "last step", box=None, pad_edge=False)
    for (key, kind), found in steps.items():
        if wanted.passes(key):
            table.add_row(plain(key), plain(kind), f"{len(found):,}", f"{max(found)}")
    return table
