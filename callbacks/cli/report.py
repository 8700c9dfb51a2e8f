"""Writes one HTML file with the table of `compare`, the charts, media, alerts and failures."""

import argparse
import functools
from pathlib import Path

from .._utils.storage import as_folder
from ..analysis.page.document import PAGE_START, page_of
from ..backends.stdout.text import printable
from ..reading.stored_run import runs_at
from .common import opened, progress_bar
from .ranking import add_ranking, question_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_ranking(parser)
    parser.add_argument(
        "-o", "--output", type=as_folder, default="report.html", help="by default report.html"
    )
    parser.add_argument("--force", action="store_true", help="replace a file that is no report")


def run(args: argparse.Namespace) -> None:
    runs, question = runs_at(args.run), question_of(args)
    with (
        opened(args.output, args.force or _is_a_report(args.output)) as file,
        progress_bar() as bar,
    ):
        page = page_of(runs, question, functools.partial(bar.track, description="Reading"))
        size = file.write(page.encode())
    print(printable(f"{args.output} ({size / 1e6:.1f} MB)"))


def _is_a_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(PAGE_START)) == PAGE_START.encode()
