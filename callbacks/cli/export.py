"""Writes runs' scalars as CSV or Parquet, and their media as plain files."""

import argparse
import contextlib
import functools
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from .._utils.storage import as_folder
from .._utils.text import encodable
from ..analysis.results import distinct_names
from ..backends.shared.encodings import spreadsheet_cell
from ..backends.shared.files import files_of
from ..backends.shared.names import Stems, safe_name
from ..backends.stdout.text import printable
from ..reading.key_choice import KeyChoice
from ..reading.stored_run import StoredRun, each_of, items_of, reader_of, scalars_of
from ..values.item import Item
from .common import add_keys, add_run, opened, progress_bar, runs_meant, tell_of_restarts

_ROWS_AT_ONCE = 1_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "-o", "--output", type=as_folder, help="a .csv or .parquet file; by default stdout"
    )
    parser.add_argument("--format", choices=["csv", "parquet"], help="by default the file's ending")
    parser.add_argument(
        "--media", type=as_folder, metavar="DIR", help="a folder for the typed values"
    )
    add_keys(parser)
    parser.add_argument("--force", action="store_true", help="replace files that exist")


def run(args: argparse.Namespace) -> None:
    runs, output, choice = runs_meant(args.run), args.output, KeyChoice(args.keys)
    kind = args.format or ("csv" if output is None else output.suffix.lower().removeprefix("."))
    if kind not in ("csv", "parquet"):
        raise ValueError(
            f"{output} ends in neither .csv nor .parquet. Pass --format csv or --format parquet."
        )
    if output is None and kind == "parquet":
        raise ValueError("Parquet needs a file. Name one with --output.")
    is_one, paths = len(runs) == 1, [str(stored.path) for stored in runs]
    names = dict(zip(runs, distinct_names([""] * len(runs), paths), strict=True))

    def scalars(stored: StoredRun) -> Any:
        table = scalars_of(reader := reader_of(stored, choice.may_mean), choice)
        tell_of_restarts(reader)
        if is_one:
            return table
        name = pa.repeat(pa.scalar(encodable(names[stored])), len(table)).dictionary_encode()
        return table.add_column(0, "run", name)

    def media(stored: StoredRun) -> None:
        folder = args.media if is_one else args.media / safe_name(names[stored])
        _write_media(items_of(stored, choice), folder, args.force)

    with contextlib.ExitStack() as files:  # The file appears only if the keys were right.
        if output is not None or args.media is None:
            file = files.enter_context(opened(output, args.force))
            _write_scalars(each_of(runs, scalars), kind, file)
        if args.media is not None:
            list(each_of(runs, media))
        choice.check()


def _write_scalars(tables: Iterator[Any], kind: str, file: BinaryIO) -> None:
    is_shown = file is sys.stdout.buffer and file.isatty()
    for_reading = functools.partial(_for_spreadsheets, is_shown=is_shown)
    prepared: Any = for_reading if kind == "csv" else lambda part: part
    new_writer = pyarrow.csv.CSVWriter if kind == "csv" else pyarrow.parquet.ParquetWriter
    if (first := next(tables, None)) is None:
        raise ValueError("None of the runs could be read.")
    with new_writer(file, prepared(first[:0]).schema) as writer, progress_bar() as bar:
        if is_shown:
            bar.stop()  # It would draw over the rows.
        task = bar.add_task("Scalars")
        for table in itertools.chain([first], tables):
            for start in bar.track(range(0, len(table), _ROWS_AT_ONCE), task_id=task):
                writer.write_table(prepared(table[start : start + _ROWS_AT_ONCE]))


def _for_spreadsheets(table: Any, is_shown: bool) -> Any:
    for column in {"run", "key"}.intersection(table.column_names):
        texts = table[column].combine_chunks()
        cells = map(spreadsheet_cell, texts.dictionary.to_pylist())
        names = pa.array(map(printable, cells) if is_shown else cells, pa.string())
        table = table.set_column(
            table.column_names.index(column), column, names.take(texts.indices)
        )
    return table.drop_columns("integer")


def _write_media(items: Iterator[Item], folder: Path, force: bool) -> None:
    stems = Stems()
    with progress_bar() as bar:
        for item in bar.track(items, description="Media"):
            for ending, content in files_of(item.value).items():
                with opened(folder / (stems.of(item.key, item.step) + ending), force) as file:
                    file.write(content)
            stems.use(item.key, item.step)
