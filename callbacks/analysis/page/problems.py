"""A run's failures, alerts and restarts: as entries to read, and as marks on its curves."""

import re
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

from ...reading.reader import About
from ...values.value import counted
from .contents import PageContents
from .plan import Survey
from .words import listed, shortened

_BYTES, _LONGEST_TEXT, _LONGEST_HEADLINE, _LONGEST_MARK = 400_000, 12_000, 300, 120
_MOST_REPORTS, _MOST_RESTARTS = 4, 100
_SECTION = re.compile(r"(?m)^(?=== .* ==$)")
# After the last frame, the first line that is not indented.
_ERROR_LINE = re.compile(r'(?s)== Traceback ==.*\n  File "[^\n]*(?:\n [^\n]*)*\n(\S[^\n]*)')
_HOW_IT_ENDED = {"failed": "failed", "killed": "was killed", "preempted": "was pre-empted"}


class Problem(NamedTuple):
    """`kind` is `"failure"`, `"alert"` or `"restart"`. With no `step`, it marks no curve."""

    kind: str
    step: int | None
    title: str
    headline: str
    text: str = ""

    @property
    def mark(self) -> dict[str, object]:
        text = shortened(self.headline, _LONGEST_MARK)
        return {"kind": self.kind, "step": self.step, "text": f"{self.title}: {text}".rstrip(": ")}


def problems_of(survey: Survey, contents: PageContents) -> list[Problem]:
    found = list(_failures(survey))
    for key, step, text in contents.alerts:
        found.append(Problem("alert", step, f"{key} at step {step}", _first_line(text), text))
    if contents.alerts_left_out:
        later = f"{counted(contents.alerts_left_out, 'later alert')} that this page leaves out"
        found.append(Problem("alert", None, later, ""))
    steps = _restarts(survey.about)[:_MOST_RESTARTS]
    return found + [Problem("restart", s, _restart_title(survey.about, [s]), "") for s in steps]


def problems_html(runs: Sequence[tuple[str, About, list[Problem]]]) -> Iterator[str]:
    """Failures come first, and so keep their texts if there is no room for all."""
    entries = [(n, one) for n, _, found in runs for one in found if one.kind != "restart"]
    entries.sort(key=lambda entry: entry[1].kind != "failure")
    for name, about, _ in runs:
        if steps := _restarts(about):
            title = _restart_title(about, steps)
            entries.append((name, Problem("restart", None, title, str(about.goodput or ""))))
    if not entries:
        return
    yield '<h2>Failures, alerts and restarts</h2><div id="problems" class="scroll" tabindex="0">'
    longest, size = min(max(_BYTES // 2 // len(entries), 400), _LONGEST_TEXT), 0
    for number, (name, problem) in enumerate(entries):
        html = _entry(name, problem, longest)
        if (size := size + len(html.encode(errors="replace"))) > _BYTES:
            names = listed(list(dict.fromkeys(name for name, _ in entries[number:])))
            yield f"<p>This page leaves out {len(entries) - number:,} more, of {escape(names)}.</p>"
            break
        yield html
    yield "</div>"


def _entry(name: str, problem: Problem, longest: int) -> str:
    line = f"<b>{escape(name)}</b>, {escape(problem.title)}"
    if problem.headline:
        line += ". " if problem.kind == "restart" else ": "
        line += escape(shortened(problem.headline, _LONGEST_HEADLINE))
    if problem.text.strip() in ("", problem.headline) and len(problem.text) <= _LONGEST_HEADLINE:
        return f'<p class="{problem.kind}">{line}</p>'
    # Each part of a report keeps its end, where a traceback has its error.
    parts = _SECTION.split(problem.text) if problem.kind == "failure" else [problem.text]
    share = longest if len(problem.text) <= longest else longest // len(parts)
    text = escape("".join(shortened(part, share) for part in parts))
    return f'<details class="{problem.kind}"><summary>{line}</summary><pre>{text}</pre></details>'


def _failures(survey: Survey) -> Iterator[Problem]:
    about, record = survey.about, survey.about.record
    paths = {name: path for name, path in survey.files.items() if name.startswith("failure")}
    names = sorted(paths, key=lambda name: name != "failure.txt")
    reports = {name: _text_of(paths[name]) for name in names[:_MOST_REPORTS]}
    ended = _HOW_IT_ENDED.get(about.status)
    if ended or about.status_text != about.status:
        error = (record and record.error) or ""
        # The report may be of an earlier attempt, or of a NaN before the error.
        own = next((n for n, text in reports.items() if _tells_of(text, error, about.status)), None)
        text = error if own is None else reports.pop(own)
        headline = _first_line(error) or _error_line(text)
        if not headline and about.status == "failed":
            headline = "Its log does not say why."
        step = max(filter(None, [survey.last_step, record.step if record else 0]), default=None)
        title = (ended or about.status_text) + f" after step {step}" * (step is not None)
        yield Problem("failure", step if ended else None, title, headline, text)
    for name, text in reports.items():
        headline = f"{_first_line(text)} {_error_line(text)}".strip()
        yield Problem("failure", None, name, headline, text)
    if names[_MOST_REPORTS:]:
        yield Problem("failure", None, "reports that are left out", listed(names[_MOST_REPORTS:]))


def _tells_of(report: str, error: str, status: str) -> bool:
    line = _error_line(report)
    return status == "failed" and bool(line) and _first_line(error).rstrip(".") in line


def _restarts(about: About) -> list[int]:
    if about.record is None:
        return about.steps_logged_again
    firsts: dict[int, int] = {}
    for attempt, step in about.record.starts:
        firsts.setdefault(attempt, step)
    return [step for attempt, step in firsts.items() if attempt > 1]


def _restart_title(about: About, steps: list[int]) -> str:
    """Another logger's file shows only that its steps went back."""
    what = "logged again" if about.record is None else "restarted"
    return f"{what} from step{'s' * (len(steps) > 1)} {listed(list(map(str, steps)))}"


def _text_of(path: Path) -> str:
    return path.read_text("utf-8", errors="replace")


def _error_line(report: str) -> str:
    return match[1] if (match := _ERROR_LINE.search(report)) else ""


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0]
