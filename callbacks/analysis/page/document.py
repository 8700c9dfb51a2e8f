"""Puts the page together. All but the charts can be read where scripts do not run."""

import base64
import gzip
import json
from collections.abc import Iterator, Sequence
from html import escape
from importlib import resources

from ..._utils.text import encodable
from ...reading.key_choice import KeyChoice, usual_key
from ...reading.stored_run import StoredRun
from ...values.value import counted
from ..cells import cell_texts, is_numeric
from ..comparison import Comparison, Question, Track, compare_runs, grouped
from ..digest import Digest, in_reading_order
from ..results import Result, all_of, spelling_in
from .contents import PageContents, contents_of

PAGE_START = (
    '<!doctype html><html lang="en"><head><meta charset="utf-8">'
    '<meta name="generator" content="fit-callbacks">'
)
_PICTURE_BYTES = 1_200_000
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"
_CONTROLS = """
<form id="controls">
<label>Keys <input id="filter" type="search" placeholder="loss"></label>
<label>X axis <select id="axis"><option value="step">Step</option>
<option value="epoch">Epoch</option><option value="time">Minutes</option></select></label>
<label>Smoothing <input id="smoothing" type="range" min="0" max="0.99" step="0.01" value="0">
<output for="smoothing">0</output></label>
<label><input id="log" type="checkbox"> Log scale</label>{bands}
</form>
<p class="note">Drag in a chart to zoom, and double-click to go back. By keyboard, + and - zoom, the
left and right arrows move, down and up lower and raise the top, and 0 goes back.
A long curve shows the min and max of each stretch of steps. A cross
marks NaN or inf.</p>
<noscript><p>The charts need JavaScript. Open this file in a browser.</p></noscript>
<div id="charts"></div>
"""


def page_of(runs: Sequence[StoredRun], question: Question, track: Track = iter) -> str:
    contents: dict[str, PageContents] = {}
    choice = KeyChoice(question.keys and [*question.keys, *filter(None, [question.best])])

    def keep(digest: Digest) -> None:
        contents[str(digest.run.path)] = contents_of(digest, choice, len(runs))

    table = compare_runs(runs, question, track, keep)
    shown = [(result, contents[result.path]) for group in table.groups for result in group]
    bands = _bands(table, question)
    option = '<label><input id="bands" type="checkbox"{}> Mean and deviation over {}</label>'
    option = option.format(
        " checked" * bool(question.over), escape(", ".join(question.over)) or "seeds"
    )
    title = f"Report on {counted(len(shown), 'run')}"
    parts = [
        PAGE_START,
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_asset('page.css')}</style></head><body><main>",
        f'<h1>{title}</h1><p class="note">{escape(" ".join(table.notes))}</p>',
        *_table(table),
        *_problems(shown),
        "<h2>Charts</h2>",
        _CONTROLS.format(bands=option if bands else ""),
        *_pictures(shown),
        "</main>",
        _packed(
            "library",
            resources.files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8"),
        ),
        _packed("data", _chart_data(table, shown, bands, question.best)),
        f"<script>{_asset('lines.js')}{_asset('page.js')}</script></body></html>",
    ]
    return encodable("\n".join(parts))


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _packed(name: str, text: str) -> str:
    """Base64 also keeps users' text from closing the tag."""
    content = base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()
    return f'<script id="{name}" type="application/gzip">{content}</script>'


def _bands(table: Comparison, question: Question) -> list[list[Result]]:
    results = [result for group in table.groups for result in group]
    names = all_of(result.config for result in results)
    seeds = [name for name in names if name.rpartition("/")[2] == "seed"]
    groups = table.groups if question.over else grouped(results, seeds)
    return groups if any(len(group) > 1 for group in groups) else []


def _chart_data(
    table: Comparison,
    shown: list[tuple[Result, PageContents]],
    bands: list[list[Result]],
    best: str | None,
) -> str:
    rows = {one.path: row for row, group in enumerate(table.groups) for one in group}
    band_of = {one.path: band for band, group in enumerate(bands) for one in group}
    runs = [{"name": r.name, "row": rows[r.path], "band": band_of.get(r.path)} for r, _ in shown]
    charts = []
    keys = in_reading_order(all_of(contents.curves for _, contents in shown))
    for key in sorted(keys, key=lambda key: best is None or key != usual_key(best)):
        having = [(n, r, c) for n, (r, c) in enumerate(shown) if key in c.curves]
        lines = ",".join(f"[{number},{contents.curves[key]}]" for number, _, contents in having)
        title = json.dumps(spelling_in((result for _, result, _ in having), key))
        charts.append(f'{{"key":{title},"lines":[{lines}]}}')
    return f'{{"runs":{json.dumps(runs)},"charts":[{",".join(charts)}]}}'


def _table(table: Comparison) -> Iterator[str]:
    yield '<div class="scroll" role="region" aria-label="Runs" tabindex="0"><table id="runs">'
    yield '<thead><tr><th><input type="checkbox" checked aria-label="Draw all runs"></th>'
    # The settings come right after the first metric, since a run may have very many of those.
    others = [column.title for column in table.columns if column.role == "metric"][1:]
    columns = sorted(table.columns, key=lambda column: column.title in others)
    kinds = ["number" if is_numeric(column) else "text" for column in columns]
    for column, kind in zip(columns, kinds, strict=True):
        button = f'<button type="button">{escape(column.title)}</button>'
        yield f'<th scope="col" class="{kind} {column.role}">{button}</th>'
    yield "</tr></thead><tbody>"
    texts = list(map(cell_texts, columns))
    for row in range(len(table.groups)):
        box = f'<input type="checkbox" checked aria-label="Draw {escape(texts[0][row])}">'
        cells = [
            f'<td class="number" data-value="{column.cells[row]}">{escape(own[row])}</td>'
            if kind == "number"
            else f"<td>{escape(own[row])}</td>"
            for column, kind, own in zip(columns, kinds, texts, strict=True)
        ]
        yield f'<tr data-row="{row}"><td>{box}</td>{"".join(cells)}</tr>'
    yield "</tbody></table></div>"


def _problems(shown: list[tuple[Result, PageContents]]) -> Iterator[str]:
    found = []
    for result, contents in shown:
        is_broken = result.status == "failed" or result.status_text != result.status
        problems = contents.problems or [(result.status_text, "It left no report.")] * is_broken
        found += [(result.name, *problem) for problem in problems]
    if found:
        yield "<h2>Alerts and failures</h2>"
    for name, title, text in found:
        headline = escape(text.partition("\n")[0][:200])
        yield f"<details><summary><b>{escape(name)}</b>, {escape(title)}: {headline}</summary>"
        yield f"<pre>{escape(text)}</pre></details>"


def _pictures(shown: list[tuple[Result, PageContents]]) -> Iterator[str]:
    figures: dict[str, list[str]] = {}
    size, left_out = 0, sum(contents.pictures_left_out for _, contents in shown)
    for result, contents in shown:  # The best runs come first.
        for key, step, address in contents.pictures:
            if (size := size + len(address)) > _PICTURE_BYTES:
                left_out += 1
                continue
            caption = f"{escape(result.name)}, step {step}"
            image = f'<img src="{address}" alt="{escape(key)} of {caption}">'
            figures.setdefault(key, []).append(
                f"<figure>{image}<figcaption>{caption}</figcaption></figure>"
            )
    if figures:
        yield "<h2>Latest images</h2>"
    for key, found in figures.items():
        yield f'<h3>{escape(key)}</h3><div class="images">{"".join(found)}</div>'
    if left_out:
        yield f'<p class="note">To keep this file small, it lacks {counted(left_out, "image")}.</p>'
