"""The data from which the page's scripts draw, in compressed script tags."""

import base64
import gzip
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...reading.key_choice import spellings_of
from ...reading.key_meanings import is_of_the_machine
from ..comparison import Comparison, Question, grouped
from ..results import Result, all_of, spelling_in
from .contents import EPOCH_KEY, PageContents
from .media import Name
from .plan import Plan, Survey
from .problems import Problem


class ShownRun(NamedTuple):
    result: Result
    survey: Survey
    contents: PageContents
    problems: list[Problem]
    typed: dict[Name, int]


def bands_of(table: Comparison, question: Question) -> list[list[Result]]:
    """The runs of each band, if any band has several."""
    results = [result for group in table.groups for result in group]
    names = all_of(result.config for result in results)
    seeds = [name for name in names if name.rpartition("/")[2] == "seed"]
    groups = table.groups if question.over else grouped(results, seeds)
    return groups if any(len(group) > 1 for group in groups) else []


def axis_titles(shown: Sequence[ShownRun], plan: Plan) -> dict[str, str]:
    """Those that any run has."""
    results = [one.result for one in shown]
    titles = {"step": "step", "epoch": "epochs", "time": "minutes"}
    titles |= {f"key:{key}": spelling_in(results, key) for key in plan.axes if key != EPOCH_KEY}
    known = {"step"} | {
        name for one in shown for own in one.contents.axes.values() for name in own if own[name]
    }
    return {name: title for name, title in titles.items() if name in known}


def runs_tag(shown: Sequence[ShownRun], table: Comparison, bands: list[list[Result]]) -> str:
    rows = {one.path: row for row, group in enumerate(table.groups) for one in group}
    band_of = {one.path: band for band, group in enumerate(bands) for one in group}
    runs = [
        {
            "name": one.result.name,
            "row": rows[one.result.path],
            "band": band_of.get(one.result.path),
            "axes": one.contents.axes,
            "marks": [problem.mark for problem in one.problems if problem.step is not None],
        }
        for one in shown
    ]
    return _packed("runs", json.dumps(runs, separators=(",", ":")))


def chart_tags(shown: Sequence[ShownRun], key: str, is_ranked: bool) -> Iterator[str]:
    """One, unless the steps of some runs count something else, such as episodes."""
    having = [(number, one) for number, one in enumerate(shown) if key in one.contents.lines]
    title = spelling_in((one.result for _, one in having), key)
    spellings = all_of([spellings_of(title), (o.survey.curves[key].key.lower() for _, o in having)])
    for axis in dict.fromkeys(one.survey.curves[key].axis for _, one in having):
        lines = ",".join(
            f"[{number},{line}]"
            for number, one in having
            if one.survey.curves[key].axis == axis
            for line in one.contents.lines[key]
        )
        place = "machine" if is_of_the_machine(key) and not is_ranked else "charts"
        about = json.dumps({"key": title, "spellings": spellings, "axis": axis, "place": place})
        yield _packed("chart", f'{about[:-1]},"lines":[{lines}]}}')


def media_tag(shown: Sequence[ShownRun]) -> str:
    galleries = []
    for name in dict.fromkeys(name for one in shown for name in one.contents.media):
        series = [
            {"run": number, "count": one.typed[name], "items": one.contents.media.get(name, [])}
            for number, one in enumerate(shown)
            if name in one.typed
        ]
        galleries.append({"key": name[0], "spellings": spellings_of(name[0]), "series": series})
    return _packed("media", json.dumps(galleries, separators=(",", ":")))


def _packed(name: str, text: str) -> str:
    """Base64 also keeps users' text from closing the tag."""
    content = base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()
    return f'<script data-part="{name}" type="application/gzip">{content}</script>'
