"""Writes a run's scalars as CSV or Parquet, and its media as plain files."""

import argparse
import contextlib
import functools
import secrets
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from .._utils.keys import KeyFilter
from ..backends.shared.encodings import spreadsheet_cell
from ..backends.shared.files import files_of
from ..backends.shared.names import Stems
from ..backends.stdout.text import printable
from ..runs.stored_run import StoredRun, read_run
from .common import add_keys, add_run, progress_bar

_ROWS_AT_ONCE = 1_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "-o", "--output", type=Path, help="a .csv or .parquet file; by default stdout"
    )
    parser.add_argument("--format", choices=["csv", "parquet"], help="by default the file's ending")
    parser.add_argument("--media", type=Path, metavar="DIR", help="a folder for the typed values")
    add_keys(parser)
    parser.add_argument("--force", action="store_true", help="replace files that exist")


def run(args: argparse.Namespace) -> None:
    stored, output = read_run(args.run), args.output
    kind = args.format or ("csv" if output is None else output.suffix.lower().removeprefix("."))
    if kind not in ("csv", "parquet"):
        raise ValueError(f"{output} ends in neither .csv nor .parquet. Say which with --format.")
    if output is None and kind == "parquet":
        raise ValueError("Parquet needs a file. Name one with --output.")
    if output is not None or args.media is None:
        with _opened(output, args.force) as file:
            _write_scalars(_chosen(stored.scalars(integers=True), args.keys), kind, file)
    if args.media is not None:
        _write_media(stored, args.keys, args.media, args.force)


def _chosen(table: Any, keys: list[str] | None) -> Any:
    if keys is None:
        return table
    names = filter(KeyFilter(keys, None).passes, pc.unique(table["key"]).to_pylist())
    return table.filter(pc.is_in(table["key"], pa.array(names, pa.string())))


def _write_scalars(table: Any, kind: str, file: BinaryIO) -> None:
    is_shown = file is sys.stdout.buffer and file.isatty()
    for_reading = functools.partial(_for_spreadsheets, is_shown=is_shown)
    prepared: Any = for_reading if kind == "csv" else lambda part: part
    new_writer = pyarrow.csv.CSVWriter if kind == "csv" else pyarrow.parquet.ParquetWriter
    with new_writer(file, prepared(table[:0]).schema) as writer, progress_bar() as bar:
        if is_shown:
            bar.stop()  # It would draw over the rows.
        for start in bar.track(range(0, len(table), _ROWS_AT_ONCE), description="Scalars"):
            writer.write_table(prepared(table[start : start + _ROWS_AT_ONCE]))


def _for_spreadsheets(table: Any, is_shown: bool) -> Any:
    keys = table["key"].combine_chunks()
    cells = map(spreadsheet_cell, keys.dictionary.to_pylist())
    names = pa.array(map(printable, cells) if is_shown else cells, pa.string())
    table = table.set_column(3, "key", names.take(keys.indices))
    return table.drop_columns("integer")


def _write_media(stored: StoredRun, keys: list[str] | None, folder: Path, force: bool) -> None:
    stems = Stems()
    with progress_bar() as bar:
        for item in bar.track(stored.items(keys), description="Media"):
            for ending, content in files_of(item.value).items():
                with _opened(folder / (stems.of(item.key, item.step) + ending), force) as file:
                    file.write(content)
            stems.use(item.key, item.step)


@contextlib.contextmanager
def _opened(path: Path | None, force: bool) -> Iterator[BinaryIO]:
    """The file appears only once it is whole."""
    if path is None:
        yield sys.stdout.buffer
        return
    if path.exists() and not (force and path.is_file()):
        raise FileExistsError(
            f"{path} exists. Choose another name, or replace a file with --force."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{secrets.token_hex(4)}")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
