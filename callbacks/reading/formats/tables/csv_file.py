"""Finds a CSV file's header, below any title, and has Arrow parse its rows."""

import codecs
import re
from collections import Counter
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.csv

from . import names

_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_SEPARATORS = b",;\t|"
_COMMENT = re.compile(rb"[ \t]*(#+|//|```)[ \t]*")
_MAY_BE_A_HEADER = re.compile(rb"(?i)step|iter|epoch|loss|__MIN")
_LINES_SEARCHED = 100


class Header(NamedTuple):
    """`end` is the place in the file where its rows begin, and `row` the number of the first."""

    line: bytes
    separator: str
    names: list[str]
    end: int
    row: int


def header_in(head: bytes) -> Header | None:
    """The first line with a column for the steps. NumPy writes it as a comment."""
    found = None
    for row, match in zip(range(_LINES_SEARCHED), _LINE.finditer(head), strict=False):
        line = match[0].removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")
        comment = _COMMENT.match(line)
        if cells := _as_header(line := line[comment.end() if comment else 0 :]):
            found = Header(line + b"\n", *cells, match.end(), row + 2)
        if found and line.strip() and not comment:
            break
    return found


def _as_header(line: bytes) -> tuple[str, list[str]] | None:
    if not _MAY_BE_A_HEADER.search(line):  # A searched folder may hold many files of data.
        return None
    options = []
    for separator in (chr(one) for one in _SEPARATORS if one in line):
        try:
            source = pa.BufferReader(line + b"\n")
            cells = _parsed(source, len(line), delimiter=separator).column_names
        except ValueError:  # A title need not be a sound row.
            continue
        cells = [cell.strip().strip('"') for cell in cells]
        # A line such as `epoch,1,loss,0.5` is no header.
        axes = map(cells.index, names.axes_among(cells))
        is_named = any(not "".join(cells[at + 1 : at + 2]).isdigit() for at in axes)
        if (is_named or names.wandb_lines(cells)) and sum(map(bool, cells)) + (not cells[0]) > 1:
            options.append((separator, cells))
    return max(options, key=lambda option: len(option[1]), default=None)


def table_of(header: Header, lines: bytes) -> Any:
    """Every cell as text, so that a wrong one can be named."""
    if twice := [name for name, count in Counter(header.names).items() if name and count > 1]:
        raise ValueError(f"it has two columns named {twice[0]!r}")

    def on_wrong_row(row: Any) -> str:
        text = row.text.encode()
        is_cut_off = row.actual_columns < row.expected_columns and lines.endswith(text)
        is_empty = not row.text.replace(header.separator, "").strip()
        return "skip" if is_cut_off or is_empty or _COMMENT.match(text) else "error"

    numbers = list(map(str, range(len(header.names))))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content := header.line + lines),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(content) + 1, skip_rows=1, column_names=numbers
        ),
        pyarrow.csv.ParseOptions(delimiter=header.separator, invalid_row_handler=on_wrong_row),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(numbers, pa.string())),
    )
    return table.rename_columns(header.names)


def _parsed(source: Any, size: int, delimiter: str) -> Any:
    reading = pyarrow.csv.ReadOptions(use_threads=False, block_size=size + 2)
    return pyarrow.csv.read_csv(source, reading, pyarrow.csv.ParseOptions(delimiter=delimiter))
