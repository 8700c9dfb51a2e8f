"""Prints a run's summary and curves, also while it trains."""

import argparse
import time

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from ..analysis.cells import number
from ..analysis.curve import ThinnedCurve
from ..analysis.digest import Digest
from ..backends.stdout import text
from ..reading.key_choice import KeyChoice
from ..reading.key_meanings import is_a_loss
from ..reading.stored_run import each_of, read_run
from ..runs.run import remark_on
from . import charts
from .common import add_keys, add_run, new_console, plain, runs_meant

_CHARTS, _CHART_HEIGHT, _WIDEST_CHART = 4, 8, 110
_REFRESH_SECONDS = 2.0
_STATUS_IN_WORDS = {"open": "still training, or killed", "unknown": "no status recorded"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_keys(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="update until the run ends")


def run(args: argparse.Namespace) -> None:
    choice, console = KeyChoice(args.keys), new_console()
    runs = [read_run(args.run)] if args.follow else runs_meant(args.run)
    for number_shown, digest in enumerate(each_of(runs, lambda run: Digest(run, choice, True))):
        if args.follow:
            _follow(digest, args.keys, console)
        if len(runs) == 1:
            choice.check()
        console.print(Group(*[""] * bool(number_shown), _page(digest, args.keys, console)))
    choice.check()


def _follow(digest: Digest, keys: list[str] | None, console: Console) -> None:
    told: dict[str, int] = {}
    try:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            while digest.about.status in ("running", "open", "unknown"):
                if console.is_interactive:
                    live.update(_page(digest, keys, console), refresh=True)
                else:
                    _print_news(digest, told)
                time.sleep(_REFRESH_SECONDS)
                digest.update()
        digest.update()  # Some formats have their status in a file apart from the last values.
    except KeyboardInterrupt:
        console.print(_page(digest, keys, console))
        raise


def _print_news(digest: Digest, told: dict[str, int]) -> None:
    """A pipe cannot be drawn over, so it gets the latest value of each key that has new ones."""
    lines: dict[tuple[int, str], list[str]] = {}
    for key, curve in digest.curves.items():
        if told.get(key) != curve.count:
            told[key], last = curve.count, curve.last
            lines.setdefault((last.step, curve.axis), []).append(f"{key} {number(last.value)}")
    for (step, axis), values in sorted(lines.items()):
        print(text.printable(" | ".join([f"{axis} {step}", *values])), flush=True)


def _page(digest: Digest, keys: list[str] | None, console: Console) -> Group:
    about, ascii_only = digest.about, console.options.ascii_only
    curves = {key: curve.outline() for key, curve in digest.curves.items()}
    status = _STATUS_IN_WORDS.get(about.status, about.status) + remark_on(about.last_loss)
    headline = f"Run {about.name}: {status}"
    if steps := [curve.last.step for curve in curves.values() if curve.axis == "step"]:
        headline += f", at step {max(steps)}"
    parts: list[RenderableType] = [plain(headline, "bold")]
    if about.restart_note:
        parts.append(plain(about.restart_note))
    if about.goodput:
        parts.append(plain(str(about.goodput)))
    if about.config:
        parts.append(plain(text.config_line(about.config), "dim"))
    parts += ["", _summary(curves, ascii_only) if curves else "No scalars" + " match." * bool(keys)]

    typed = _typed_values(digest)
    if typed.row_count:
        parts += ["", typed]
    drawn = [key for key in curves if curves[key].count > 1]
    if keys is None:
        drawn = [key for key in drawn if is_a_loss(key)][:_CHARTS] or drawn[:1]
    for key in drawn:
        curve, width = curves[key], min(console.width, _WIDEST_CHART)
        lines = charts.chart(curve.stretches, curve.first_step, width, _CHART_HEIGHT, ascii_only)
        parts += ["", plain(key, "bold"), Text("\n".join(map(str.rstrip, lines)), "cyan")]
    return Group(*parts)


def _summary(curves: dict[str, ThinnedCurve], ascii_only: bool) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("key", overflow="fold")
    for title in ("last", "min", "max", "points"):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("trend", style="cyan", no_wrap=True, overflow="crop")
    for key, curve in curves.items():
        figures = (curve.last.value, curve.lowest, curve.highest)
        trend = charts.trend(curve.stretches, 20, ascii_only)
        table.add_row(plain(key), *map(number, figures), f"{curve.count:,}", Text(trend))
    return table


def _typed_values(digest: Digest) -> Table:
    table = Table("key", "kind", "values", "last step", box=None, pad_edge=False)
    for (key, kind), found in digest.typed.items():
        table.add_row(plain(key), plain(kind), f"{found.count:,}", f"{found.latest.step}")
    return table
