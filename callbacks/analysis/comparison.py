"""The table that ranks runs, or groups of runs."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..reading.key_choice import KeyChoice, no_such_key, usual_key
from ..reading.key_meanings import is_of_the_machine
from ..reading.reader import OPEN_STATUSES
from ..reading.stored_run import StoredRun, each_readable
from ..values.keys import is_evaluation_key
from ..values.spelling import nearest_names
from ..values.value import counted
from .conditions import Condition
from .digest import Digest
from .directions import is_lower_better
from .results import Result, all_of, result_of, spelling_in, tell_apart

Track = Callable[[Sequence[StoredRun]], Iterable[StoredRun]]
# They say where a run's files went, and so differ even between two seeds.
_LABEL = re.compile(
    r"(^|/)(run_?(name|id)|trial_(name|id|number)|"
    r"(out(put)?|log(ging)?|save|work|run|results?|ckpt|checkpoint|default_root)_?(dir|path))$"
)
_ABSENT = object()
_RUNS_NAMED = 10


@dataclass(frozen=True)
class Question:
    """The arguments of `compare`. `direction` is `"min"`, `"max"`, or None to go by the name."""

    best: str | None = None
    direction: str | None = None
    where: Sequence[str] = ()
    over: Sequence[str] = ()
    keys: Sequence[str] | None = None


class Column(NamedTuple):
    """`role` is `"run"`, `"metric"` or `"setting"`. Only merged metrics have `deviations`."""

    title: str
    role: str
    cells: list[Any]
    deviations: list[float | None] | None = None


@dataclass
class Comparison:
    """`groups` has the runs of each row, and `notes` sentences for the reader."""

    columns: list[Column]
    groups: list[list[Result]]
    notes: list[str] = field(default_factory=list)

    def flat(self) -> dict[str, list[Any]]:
        found = {}
        for title, _, cells, deviations in self.columns:
            found[title] = cells
            if deviations is not None:
                found[f"{title}_std"] = deviations
        return found

    def to_arrow(self) -> Any:
        arrays = {title: _array(cells) for title, cells in self.flat().items()}
        return pa.table(arrays, metadata={"notes": " ".join(self.notes)})


def compare_runs(
    runs: Sequence[StoredRun],
    question: Question,
    track: Track = iter,
    on_read: Callable[[Digest], None] | None = None,
) -> Comparison:
    """`on_read` sees each run's curves and typed values, which are not kept."""
    best, conditions = question.best, list(map(Condition.parse, question.where))
    if question.direction not in (None, "min", "max"):
        raise ValueError(f'direction={question.direction!r} is not "min" or "max".')
    lowest = question.direction == "min" if question.direction else is_lower_better(best or "")
    everything, shown = KeyChoice(None), KeyChoice(question.keys)

    def read(run: StoredRun) -> Result:
        digest = Digest(run, everything, with_typed=on_read is not None)
        for key in (*digest.curves, *(key for key, _ in digest.typed)):
            shown.may_mean(key)
        if on_read is not None:
            on_read(digest)
        return result_of(digest, best, bool(lowest))

    unread: list[StoredRun] = []
    results = list(each_readable(track(runs), read, unread.append))
    if not results:
        raise ValueError("None of the runs could be read.")
    tell_apart(results)
    shown.check()
    if best is not None:
        if not any(usual_key(best) in one.spellings for one in results):
            raise no_such_key(best, all_of(one.spellings.values() for one in results))
        if lowest is None:
            raise ValueError(
                f"The name {best!r} does not say whether lower or higher is better. Add --minimize "
                'or --maximize, or in Python direction="min" or "max".'
            )
    results = _filtered(results, conditions)
    over = [name for given in question.over for name in settings_named(given, results)]
    groups = grouped(results, over) if over else [[result] for result in results]
    if best is not None:
        groups.sort(key=lambda group: _rank(group, usual_key(best), bool(lowest)))
    columns = _columns(groups, best, over, shown)
    notes = _notes(columns, groups, best, bool(lowest), over)
    return Comparison(columns, groups, [*notes, *note_on_unread(unread)])


def note_on_unread(runs: Sequence[StoredRun]) -> list[str]:
    lacking = _listed([str(run.path) for run in runs])
    return [f"It lacks {counted(len(runs), 'run')} that could not be read: {lacking}."] * bool(runs)


def _listed(names: list[str]) -> str:
    more = f" and {rest} more" if (rest := len(names) - _RUNS_NAMED) > 0 else ""
    return ", ".join(names[:_RUNS_NAMED]) + more


def settings_named(name: str, results: Sequence[Result]) -> list[str]:
    """`lr` also means `optimizer/lr`, and so does `optimizer.lr`."""
    names = all_of(result.config for result in results)
    if found := _ending_in(name, names):
        return found
    raise ValueError(f"No run has the setting {name!r}.{nearest_names(name, names)}")


def grouped(results: Sequence[Result], over: Sequence[str]) -> list[list[Result]]:
    """Those that differ only in the given settings."""
    groups: dict[object, list[Result]] = {}
    for result in results:
        rest = [
            (n, v) for n, v in result.config.items() if n not in over and not _is_label(n, result)
        ]
        alike = frozenset((name, _identity(value)) for name, value in rest)
        has_it = any(name in result.config for name in over)
        groups.setdefault(alike if has_it else result.path, []).append(result)
    return list(groups.values())


def differing(configs: Sequence[dict[str, Any]]) -> list[str]:
    """The names whose values are not the same in all."""
    return [
        name
        for name in all_of(configs)
        if len({_identity(config.get(name, _ABSENT)) for config in configs}) > 1
    ]


def _is_label(name: str, result: Result) -> bool:
    """Ultralytics' `name` is that of the run's folder. Another `name` may be a model's."""
    is_its_name = name == "name" and result.config.get(name) == result.name.rpartition("/")[2]
    return is_its_name or bool(_LABEL.search(name))


def _ending_in(name: str, names: Sequence[str]) -> list[str]:
    ending = f"/{name}".replace(".", "/")
    return [one for one in names if f"/{one}".replace(".", "/").endswith(ending)]


def _identity(value: Any) -> object:
    """Some formats keep 8 as 8.0."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and value == value
    return value if is_number else repr(value)


def _filtered(results: list[Result], conditions: list[Condition]) -> list[Result]:
    kept = results
    for condition in conditions:
        value_of = _column_named(condition.name, results)
        if (condition.name, condition.text) == ("status", "open"):  # As in `StoredRun.status`.
            value_of = lambda one: "open" if one.status in OPEN_STATUSES.values() else one.status  # noqa: E731
        found = ((result, value_of(result)) for result in kept)
        kept = [one for one, value in found if value is not _ABSENT and condition.holds_for(value)]
        if not kept:
            values = dict.fromkeys(str(v) for v in map(value_of, results) if v is not _ABSENT)
            raise ValueError(
                f"No run is left after {''.join(condition)}. Among the values of {condition.name} "
                f"are: {', '.join(list(values)[:8])}."
            )
    return kept


def _column_named(name: str, results: Sequence[Result]) -> Callable[[Result], Any]:
    own = {"run": "name", "status": "status", "step": "step"}
    if name in own:
        return lambda result: getattr(result, own[name])
    settings = all_of(result.config for result in results)
    bare = name if name in settings else name.removeprefix("config/")
    if found := [bare] if bare in settings else _ending_in(bare, settings):
        for result in results:
            if len({_identity(result.config[n]) for n in found if n in result.config}) > 1:
                raise ValueError(f"{name!r} may be any of {', '.join(found)}. Give the whole name.")
        return lambda result: next((result.config[n] for n in found if n in result.config), _ABSENT)
    if any(usual_key(name) in result.spellings for result in results):
        return lambda result: result.metrics.get(usual_key(name), _ABSENT)
    names = [*own, *settings, *all_of(result.spellings.values() for result in results)]
    raise ValueError(f"No run has a setting or a key {name!r}.{nearest_names(name, names)}")


def _mean_and_deviation(values: Iterable[float | None]) -> tuple[float | None, float | None]:
    found = [value for value in values if value is not None]
    if len(found) < 2:
        return found[0] if found else None, None
    with np.errstate(all="ignore"):
        return float(np.mean(found)), float(np.std(found, ddof=1))


def _rank(group: list[Result], key: str, lowest: bool) -> float:
    mean, _ = _mean_and_deviation(result.metrics.get(key) for result in group)
    return math.inf if mean is None else mean if lowest else -mean


def _columns(
    groups: list[list[Result]], best: str | None, over: list[str], shown: KeyChoice
) -> list[Column]:
    results = [result for group in groups for result in group]
    columns = [
        Column("run", "run", [", ".join(one.name for one in group) for group in groups]),
        Column("status", "run", list(map(_status, groups))),
    ]
    if over:
        counts = [sum(one.step is not None for one in group) for group in groups]
        columns.append(Column("count", "run", counts))
    steps = [_mean_and_deviation(one.step for one in group)[0] for group in groups]
    columns.append(Column("step", "run", steps))

    ranked = None if best is None else usual_key(best)
    keys = all_of([filter(None, [ranked]), *(result.metrics for result in results)])
    chosen = set(shown.among(all_of(result.spellings.values() for result in results)))
    for key in sorted(
        keys,
        key=lambda key: (
            key != ranked,
            is_of_the_machine(key),
            not is_evaluation_key(usual_key(key)),
        ),
    ):
        spelt = {result.spellings[key] for result in results if key in result.spellings}
        if key == ranked or spelt & chosen:
            figures = [_mean_and_deviation(r.metrics.get(key) for r in group) for group in groups]
            means, deviations = map(list, zip(*figures, strict=True))
            title = _free(spelling_in(results, key), "logged/", columns)
            columns.append(Column(title, "metric", means, deviations if over else None))

    configs = [group[0].config for group in groups]
    for name in sorted(differing(configs), key=lambda name: bool(_LABEL.search(name))):
        if not (over and (name in over or all(_is_label(name, one) for one in results))):
            cells = [config.get(name) for config in configs]
            columns.append(Column(_free(name, "config/", columns), "setting", cells))
    return columns


def _free(title: str, prefix: str, columns: list[Column]) -> str:
    taken = any(
        title == column.title or (column.deviations is not None and title == f"{column.title}_std")
        for column in columns
    )
    return _free(prefix + title, prefix, columns) if taken else title


def _status(group: list[Result]) -> str:
    counts = Counter(result.status_text for result in group)
    return ", ".join(f"{n} {status}" if len(counts) > 1 else status for status, n in counts.items())


def _notes(
    columns: list[Column],
    groups: list[list[Result]],
    best: str | None,
    lowest: bool,
    over: list[str],
) -> list[str]:
    notes = ["Each metric has its last value."]
    if best is not None:
        title = next(column.title for column in columns if column.role == "metric")
        way = "lower" if lowest else "higher"
        notes = [f"Ranked by {title}, where {way} is better. The other metrics are at that step."]
        if lacking := [one.name for group in groups for one in group if one.step is None]:
            notes.append(f"{len(lacking)} of the runs had no finite {title}: {_listed(lacking)}.")
    if over:
        notes.append(f"A row has the mean and the sample deviation over {', '.join(over)}.")
        apart = [column.title for column in columns if column.role == "setting"]
        if apart and all(len(group) == 1 for group in groups):
            notes.append(f"No runs were merged, since they also differ in {', '.join(apart[:8])}.")
    restarts = [one.restart_note for group in groups for one in group if one.restart_note]
    more = [f"{len(restarts) - 1} more of the runs went back to earlier steps."] * (
        len(restarts) > 1
    )
    return [*notes, *restarts[:1], *more]


def _array(cells: list[Any]) -> Any:
    kinds = {type(cell) for cell in cells if cell is not None}
    if kinds <= {int, float} or kinds in ({bool}, {str}):
        return pa.array([c if c is None or kinds != {int, float} else float(c) for c in cells])
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
