"""Writes runs' scalars as CSV or Parquet, and their media as plain files."""

import argparse
import contextlib
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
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
from ..reading.columns import table_of
from ..reading.key_choice import KeyChoice
from ..reading.stored_run import ScalarStream, StoredRun, each_of, items_of
from ..values.item import Item
from .common import add_keys, add_run, opened, progress_bar, runs_meant, tell_of_restarts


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

    def scalars(stored: StoredRun) -> tuple[str | None, ScalarStream]:
        stream = ScalarStream(stored, choice)
        tell_of_restarts(stream.reader)
        return None if is_one else encodable(names[stored]), stream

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


def _write_scalars(
    streams: Iterator[tuple[str | None, ScalarStream]], kind: str, file: BinaryIO
) -> None:
    is_shown = file is sys.stdout.buffer and file.isatty()

    def prepared(batches: list[Any], name: str | None) -> Any:
        table = table_of(batches)
        if name is not None:
            names = pa.DictionaryArray.from_arrays(np.zeros(len(table), np.int32), [name])
            table = table.add_column(0, "run", names)
        return _for_spreadsheets(table, is_shown) if kind == "csv" else table

    new_writer = pyarrow.csv.CSVWriter if kind == "csv" else pyarrow.parquet.ParquetWriter
    if (first := next(streams, None)) is None:
        raise ValueError("None of the runs could be read.")
    with new_writer(file, prepared([], first[0]).schema) as writer, progress_bar() as bar:
        if is_shown:
            bar.stop()  # It would draw over the rows.
        task = bar.add_task("Scalars")
        for name, stream in itertools.chain([first], streams):
            bar.reset(task, total=stream.count)
            for batch in stream:
                writer.write_table(prepared([batch], name))
                bar.advance(task, len(batch))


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
