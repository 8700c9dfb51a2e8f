"""What several subcommands need."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.text import Text

from .._utils.storage import replacing
from ..backends.stdout import text
from ..reading.finding import only_datatables_in, place_of
from ..reading.reader import Reader
from ..reading.stored_run import StoredRun, read_run, runs_at

# A pipe has no width, and rich would cut its lines at 80.
_PIPE_WIDTH = 200


def add_run(parser: argparse.ArgumentParser, **options: Any) -> None:
    about = "a run by any logger, such as runs/baseline, or a folder, a glob or a URL with several"
    parser.add_argument("run", metavar="PATH", help=about, **options)


def add_keys(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keys", action="append", metavar="GLOB", help="only the keys that match; may be repeated"
    )


def runs_meant(path: str) -> list[StoredRun]:
    """All under the path, unless `read_run` takes it for one run."""
    runs = runs_at(path)
    if len(runs) == 1 or only_datatables_in(place_of(path)) is None:
        return runs
    note = f"This is the one run with datatables. For all {len(runs)} runs, pass '{path}/*'."
    print(text.printable(note), file=sys.stderr)
    return [read_run(path)]


def tell_of_restarts(reader: Reader) -> None:
    if reader.steps_may_repeat and (note := reader.about().restart_note):
        print(text.printable(note), file=sys.stderr)


def plain(content: object, style: str = "") -> Text:
    """A user's text, which rich must not read as markup."""
    return Text(text.printable(str(content)), style)


def new_console() -> Console:
    console = Console(highlight=False)
    has_width = console.is_terminal or "COLUMNS" in os.environ
    return console if has_width else Console(highlight=False, width=_PIPE_WIDTH)


def progress_bar() -> Progress:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


@contextlib.contextmanager
def opened(path: Path | None, force: bool) -> Iterator[BinaryIO]:
    """The file appears only once it is whole. None is stdout."""
    if path is None:
        yield sys.stdout.buffer
        return
    if path.exists() and not (force and path.is_file()):
        raise FileExistsError(
            f"{path} exists. Choose another name, or replace a file with --force."
        )
    with replacing(path) as file:
        yield file
