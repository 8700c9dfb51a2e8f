"""Ranks runs by a key's best value, beside their other metrics and the settings that differ."""

import argparse
import functools

from ..analysis.comparison import compare_runs
from ..reading.stored_run import runs_at
from . import side_by_side, tables
from .common import new_console, progress_bar
from .ranking import add_ranking, question_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_ranking(parser)
    parser.add_argument("--format", choices=tables.FORMATS, help="by default table")


def run(args: argparse.Namespace) -> None:
    runs, console = runs_at(args.run), new_console()
    is_plain = not (args.best or args.where or args.over or args.format)
    with progress_bar() as bar:
        track = functools.partial(bar.track, description="Reading")
        if is_plain:
            found = side_by_side.tables_of(track(runs), args, console.width)
            show = functools.partial(console.print, found)
        else:
            comparison = compare_runs(runs, question_of(args), track)
            show = functools.partial(tables.FORMATS[args.format or "table"], comparison)
    show()
