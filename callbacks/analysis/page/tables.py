"""The table of runs, and the settings that they share, as HTML."""

import re
from collections.abc import Mapping
from html import escape
from typing import NamedTuple

from ...reading.goodput import GoodputReport
from ...runs.run import NON_FINITE_LOSS
from ...values.value import counted
from ..cells import cell_texts, is_numeric
from ..comparison import Column, Comparison, differing
from .words import shortened

_BYTES_OF_RUNS, _BYTES_OF_SETTINGS = 600_000, 100_000
_LONGEST_CELL, _SETTINGS_SHOWN_AT_ONCE = 300, 16
_BAD_END = re.compile(f"failed|killed|{NON_FINITE_LOSS}")


class Section(NamedTuple):
    html: str
    left_out: list[str]


class _Cells(NamedTuple):
    head: str
    rows: list[str]


def runs_table(table: Comparison, goodputs: Mapping[str, GoodputReport | None]) -> Section:
    """`goodputs` are by the runs' paths."""
    # The settings come right after the first metric, since a run may have very many of those.
    others = set([column.title for column in table.columns if column.role == "metric"][1:])
    kept, left_out, size = [], [], 0
    for column in sorted(table.columns, key=lambda column: column.title in others):
        if size <= _BYTES_OF_RUNS or column.role == "run":
            kept.append(cells := _cells(column))
            size += len("".join([cells.head, *cells.rows]).encode(errors="replace"))
        else:
            left_out.append(column.title)
    reports = [[goodputs[one.path] for one in group] for group in table.groups]
    if any(map(any, reports)):
        first_metric = sum(column.role == "run" for column in table.columns)
        kept.insert(first_metric + 1, _goodput_cells(reports))

    heads = "".join(cells.head for cells in kept)
    parts = [
        '<div class="scroll" role="region" aria-label="Runs" tabindex="0"><table id="runs">',
        f"<thead><tr><th>{_box('all runs')}</th>{heads}</tr></thead><tbody>",
    ]
    for row, name in enumerate(table.columns[0].cells):
        own = "".join(cells.rows[row] for cells in kept)
        parts.append(f'<tr data-row="{row}"><td>{_box(name)}</td>{own}</tr>')
    return Section("\n".join([*parts, "</tbody></table></div>"]), left_out)


def shared_settings(table: Comparison) -> Section:
    configs = [result.config for group in table.groups for result in group]
    apart = set(differing(configs))
    items, left_out, size = [], [], 0
    for name, value in configs[0].items():
        if name not in apart:
            item = f"<div><dt>{_text(name)}</dt><dd>{_text(str(value))}</dd></div>"
            if (size := size + len(item.encode(errors="replace"))) <= _BYTES_OF_SETTINGS:
                items.append(item)
            else:
                left_out.append(name)
    if not items:
        return Section("", left_out)
    title = counted(len(items), "setting") + " that all runs share" * (len(configs) > 1)
    start = f'<details id="shared"{" open" * (len(items) <= _SETTINGS_SHOWN_AT_ONCE)}>'
    return Section(
        f"{start}<summary>{title}</summary><dl>{''.join(items)}</dl></details>", left_out
    )


def _cells(column: Column) -> _Cells:
    texts = cell_texts(column)
    if is_numeric(column):
        rows = [
            f'<td class="number" data-value="{cell}">{text}</td>'
            for cell, text in zip(column.cells, texts, strict=True)
        ]
        return _Cells(_head(column.title, f"number {column.role}"), rows)
    rows = []
    for text in texts:
        is_bad = column.title == "status" and _BAD_END.search(text)
        start = '<td class="bad-end">' if is_bad else "<td>"
        rows.append(
            f"{start}<span>{escape(text) if column.role == 'run' else _text(text)}</span></td>"
        )
    return _Cells(_head(column.title, column.role), rows)


def _goodput_cells(groups: list[list[GoodputReport | None]]) -> _Cells:
    rows = []
    for group in groups:
        known = [report for report in group if report is not None]
        mean = sum(report.fraction for report in known) / len(known) if known else None
        text = ", ".join(f"{r.fraction:.0%}" if r else "unknown" for r in group) if known else ""
        about = escape("\n".join(map(str, known)))
        rows.append(f'<td class="number" data-value="{mean}" title="{about}">{text}</td>')
    return _Cells(_head("goodput", "number run"), rows)


def _head(title: str, classes: str) -> str:
    return f'<th scope="col" class="{classes}"><button type="button">{_text(title)}</button></th>'


def _box(name: str) -> str:
    return f'<input type="checkbox" checked autocomplete="off" aria-label="Draw {escape(name)}">'


def _text(text: str) -> str:
    return escape(shortened(text, _LONGEST_CELL))
