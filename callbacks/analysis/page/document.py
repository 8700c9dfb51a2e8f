"""Puts the page together, within its size. The tables can be read where scripts do not run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape
from importlib import resources

from ..._utils.text import encodable
from ...reading.key_choice import KeyChoice, usual_key
from ...reading.stored_run import StoredRun
from ...values.value import counted
from ..comparison import Question, Track, compare_runs
from ..digest import Digest
from ..results import Result, spelling_in
from . import packing
from .contents import ALERTS, contents_of
from .media import USUAL_BYTES, Name
from .packing import ShownRun
from .plan import Plan, Survey, plan_for
from .problems import problems_html, problems_of
from .tables import runs_table, shared_settings
from .words import listed

PAGE_START = (
    '<!doctype html><html lang="en"><head><meta charset="utf-8">'
    '<meta name="generator" content="fit-callbacks">'
)
_BYTES = 5_900_000
# Media have at most this much. The scripts, the problems and the marks are expected to take that.
_BYTES_OF_MEDIA, _BYTES_OF_THE_REST = 1_500_000, 250_000
# If that is too little for all runs, the best ones still get this much each.
_FEWEST_BYTES_OF_A_RUNS_MEDIA = 50_000
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"
_STYLES = ("page", "tables", "controls", "charts", "media", "print")
_SCRIPTS = (
    *("elements", "scales", "lines", "bands", "series", "state"),
    *(
        "table",
        "controls",
        "drawing",
        "cursor",
        "zoom",
        "gestures",
        "chart",
        "media",
        "print",
        "page",
    ),
)


def page_of(runs: Sequence[StoredRun], question: Question, track: Track = iter) -> str:
    surveys: dict[str, Survey] = {}
    choice = KeyChoice(question.keys and [*question.keys, *filter(None, [question.best])])

    def survey(digest: Digest) -> None:
        surveys[str(digest.run.path)] = Survey.of(digest, choice)

    table = compare_runs(runs, question, track, survey)
    results = [result for group in table.groups for result in group]
    ranked = [surveys[result.path] for result in results]
    runs_part = runs_table(table, {path: one.about.goodput for path, one in surveys.items()})
    settings = shared_settings(table)
    typed = [_typed_values(one, choice) for one in ranked]
    has_media = any(kind in USUAL_BYTES for counts in typed for _, kind in counts)
    room = _BYTES - _BYTES_OF_THE_REST - _BYTES_OF_MEDIA * has_media
    plan = plan_for(ranked, question.best, room - _size([runs_part.html, settings.html]))
    shown = list(_read_again(results, ranked, typed, plan, track))

    bands, title = packing.bands_of(table, question), f"Report on {counted(len(shown), 'run')}"
    start = [
        PAGE_START,
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_assets('styles', _STYLES, 'css')}</style></head>",
        f'<body><main><h1>{title}</h1><p class="note">{escape(" ".join(table.notes))}</p>',
        runs_part.html,
        settings.html,
        *problems_html([(one.result.name, one.survey.about, one.problems) for one in shown]),
        _charts_html(packing.axis_titles(shown, plan), bool(bands), question.over),
    ]
    data = [packing.runs_tag(shown, table, bands), packing.media_tag(shown)]
    script = f"<script>{_assets('scripts', _SCRIPTS, 'js')}</script></body></html>"
    # The plan went by estimates. This makes sure.
    size, charts_left_out = _size([*start, *data, script]), []
    for key in plan.charts:
        tags = list(packing.chart_tags(shown, key, key == usual_key(question.best or "")))
        if size + _size(tags) <= _BYTES:
            size, data = size + _size(tags), data + tags
        else:
            charts_left_out.append(key)
    charts_left_out += plan.charts_left_out
    left_out = {
        "The charts of": [spelling_in(results, key) for key in charts_left_out],
        "All but the extremes and the largest jumps of the long curves of": [
            spelling_in(results, key)
            for key in plan.charts
            if any(key in s.charted and not plan.keeps_whole(key, s.curves[key]) for s in ranked)
        ],
        "The table's columns": runs_part.left_out,
        "The shared settings": settings.left_out,
        "The x axes": plan.axes_left_out,
        **_media_left_out(shown),
    }
    return encodable("\n".join([*start, *_left_out_html(left_out), "</main>", *data, script]))


def _typed_values(survey: Survey, choice: KeyChoice) -> dict[Name, int]:
    return {
        (key, kind): count
        for (key, kind), count in survey.typed.items()
        if choice.may_mean(key) and not (key.startswith(ALERTS) and kind == "text")
    }


def _read_again(
    results: list[Result],
    surveys: list[Survey],
    typed: list[dict[Name, int]],
    plan: Plan,
    track: Track,
) -> Iterator[ShownRun]:
    room, waiting = _BYTES_OF_MEDIA, sum(map(bool, typed))
    runs = track([survey.run for survey in surveys])
    for _, result, survey, counts in zip(runs, results, surveys, typed, strict=True):
        share = min(max(room // max(waiting, 1), _FEWEST_BYTES_OF_A_RUNS_MEDIA), room)
        contents = contents_of(survey, plan, counts, share)
        room, waiting = room - contents.media_size, waiting - bool(counts)
        yield ShownRun(result, survey, contents, problems_of(survey, contents), counts)


def _charts_html(axes: dict[str, str], has_bands: bool, over: Sequence[str]) -> str:
    options = (f'<option value="{escape(n)}">{escape(title)}</option>' for n, title in axes.items())
    bands = (
        f'<label><input id="bands" type="checkbox"{" checked" * bool(over)}> '
        f"Mean and deviation over {escape(', '.join(over)) or 'seeds'}</label>"
    )
    template = resources.files(__package__).joinpath("charts.html").read_text("utf-8")
    return template.format(axes="".join(options), bands=bands * has_bands)


def _media_left_out(shown: Sequence[ShownRun]) -> dict[str, list[str]]:
    logged: Counter[Name] = Counter()
    kept: Counter[Name] = Counter()
    for one in shown:
        logged.update(one.typed)
        kept.update({name: len(items) for name, items in one.contents.media.items()})
    return {
        "Some values of": [
            f"{name[0]} ({count - kept[name]:,} of {count:,})"
            for name, count in logged.items()
            if name[1] in USUAL_BYTES and kept[name] < count
        ],
        "Kinds of value that it cannot show:": [
            f"{key} ({kind})" for key, kind in logged if kind not in USUAL_BYTES
        ],
    }


def _left_out_html(left_out: dict[str, list[str]]) -> Iterator[str]:
    if any(left_out.values()):
        yield '<section id="left-out"><h2>What this page leaves out</h2><ul>'
        for what, names in left_out.items():
            if names:
                yield f"<li>{what} {escape(listed(names))}.</li>"
        yield (
            '</ul><p class="note">It stays under 6 MB. A report on fewer runs or with '
            "<code>--keys</code> has room for more, and <code>export</code> writes everything.</p>"
            "</section>"
        )


def _assets(folder: str, names: Sequence[str], suffix: str) -> str:
    root = resources.files(__package__).joinpath(folder)
    return "\n".join(root.joinpath(f"{name}.{suffix}").read_text("utf-8") for name in names)


def _size(parts: Sequence[str]) -> int:
    return sum(len(encodable(part).encode()) + 1 for part in parts)
