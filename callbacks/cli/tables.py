"""Prints the table of `compare` for a terminal, a spreadsheet, a Markdown page or a program."""

import json
import math
import re
import sys
from collections.abc import Callable
from typing import Any

from rich.cells import cell_len, set_cell_size

from ..analysis.cells import cell_texts, is_numeric
from ..analysis.comparison import Column, Comparison
from ..backends.shared.encodings import csv_bytes
from ..backends.stdout.text import printable
from .common import new_console, plain

_GAP = "  "
_WIDEST, _NARROWEST = 40, 12
_NAMES_LISTED = 8


def print_table(comparison: Comparison) -> None:
    console = new_console()
    columns, mark = comparison.columns, "~" if console.options.ascii_only else "…"
    texts = [list(map(printable, [column.title, *cell_texts(column)])) for column in columns]
    if console.options.ascii_only:
        texts = [[text.replace("±", "+-") for text in column] for column in texts]
    widths = _widths(columns, texts, console.width)
    for row in range(len(texts[0])):
        cells = [
            _fitted(texts[at][row], widths[at], is_numeric(columns[at]), mark)
            for at in sorted(widths)
        ]
        line = plain(_GAP.join(cells).rstrip(), "" if row else "bold")
        console.print(line, no_wrap=True, crop=False, overflow="ignore")

    notes = list(comparison.notes)
    if left_out := [column.title for at, column in enumerate(columns) if at not in widths]:
        more = f" and {rest} more" if (rest := len(left_out) - _NAMES_LISTED) > 0 else ""
        notes.append(
            f"Left out for want of room: {', '.join(left_out[:_NAMES_LISTED])}{more}. "
            "Choose metrics with --keys, or get all with --format csv."
        )
    console.print(plain(" ".join(notes), "dim"))


def print_csv(comparison: Comparison) -> None:
    flat = comparison.flat()
    rows: list[Any] = [list(flat), *zip(*flat.values(), strict=True)]
    if sys.stdout.isatty():
        rows = [[printable(c) if isinstance(c, str) else c for c in row] for row in rows]
    sys.stdout.buffer.write(csv_bytes(rows))
    _print_notes(comparison)


def print_markdown(comparison: Comparison) -> None:
    texts = [
        list(map(_escaped, [column.title, *cell_texts(column)])) for column in comparison.columns
    ]
    header, *rows = zip(*texts, strict=True)
    rule = ["--:" if is_numeric(column) else "---" for column in comparison.columns]
    for cells in (header, rule, *rows):
        print(f"| {' | '.join(cells)} |")
    print(f"\n{_escaped(' '.join(comparison.notes))}")


def print_json(comparison: Comparison) -> None:
    flat = comparison.flat()
    rows = [
        dict(zip(flat, map(_for_json, row), strict=True))
        for row in zip(*flat.values(), strict=True)
    ]
    print(json.dumps(rows, indent=1))
    _print_notes(comparison)


FORMATS: dict[str, Callable[[Comparison], None]] = {
    "table": print_table,
    "csv": print_csv,
    "markdown": print_markdown,
    "json": print_json,
}


def _widths(columns: list[Column], texts: list[list[str]], room: int) -> dict[int, int]:
    """Of the columns that fit. What ranks the runs comes first, and then the settings."""
    widths = [max(map(cell_len, column)) for column in texts]
    for at, column in enumerate(columns):
        fewest = max(map(cell_len, texts[at][1:])) if is_numeric(column) else 0
        widths[at] = max(min(widths[at], _WIDEST, max(room // 4, _NARROWEST)), fewest)
    roles = [column.role for column in columns]
    metrics, settings, about = (
        [at for at, own in enumerate(roles) if own == role] for role in ("metric", "setting", "run")
    )
    by_need = [about[0], *metrics[:1], *about[:0:-1], *settings[:6], *metrics[1:], *settings[6:]]
    chosen: dict[int, int] = {}
    for at in by_need:
        if not chosen or sum(chosen.values()) + len(_GAP) * len(chosen) + widths[at] <= room:
            chosen[at] = widths[at]
    # Text that was cut gets what is left.
    for at in chosen:
        spare = room - sum(chosen.values()) - len(_GAP) * (len(chosen) - 1)
        chosen[at] = min(max(map(cell_len, texts[at])), chosen[at] + max(spare, 0))
    return chosen


def _fitted(text: str, width: int, to_the_right: bool, mark: str) -> str:
    """Long names tend to differ at their ends, so the middle goes."""
    if cell_len(text) > width:
        start = set_cell_size(text, (width - 1) // 2)
        text = start + mark + set_cell_size(text[::-1], width // 2)[::-1]
    padding = " " * (width - cell_len(text))
    return padding + text if to_the_right else text + padding


def _escaped(text: str) -> str:
    """An underscore inside a word is no emphasis."""
    return re.sub(
        r"[\\`*|<>\[\]&~$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", printable(text)
    )


def _for_json(cell: Any) -> Any:
    """JSON has no NaN or inf, so they become text."""
    if isinstance(cell, list):
        return list(map(_for_json, cell))
    return str(cell) if isinstance(cell, float) and not math.isfinite(cell) else cell


def _print_notes(comparison: Comparison) -> None:
    sys.stdout.flush()
    print(printable(" ".join(comparison.notes)), file=sys.stderr)
