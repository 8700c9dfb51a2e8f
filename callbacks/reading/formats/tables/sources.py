"""Which files are tables of metrics, and which of them make up one run."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ....runs.store import RECORD_FILES
from . import csv_file, json_file, names
from .shared_file import Owner

_HEAD, _LONGEST_HEAD = 2**14, 2**20
_OF_CSV, _OF_JSON_LINES = (".csv", ".tsv"), (".jsonl", ".ndjson")
_ENDINGS = (*_OF_CSV, *_OF_JSON_LINES, ".json", ".log")
_A_LOG = r"(?:metric|result|log|scalar|stat)s?|progress|history|monitor"
_PHASE = r"train(?:ing)?|val(?:id(?:ation)?)?|eval|test"
# A file with such a name says nothing of its run, which is then named by its folder.
_PLAIN_NAME = re.compile(rf"(?i)(?:({_PHASE})[_.-]?)?({_A_LOG}|summary)?")
_MENTIONS_A_LOG = re.compile(rf"(?i){_A_LOG}|{_PHASE}")
_HAS_A_LOSS = re.compile(
    rb'(?im)\A(.*[\r\n]){0,5}.*(loss"?[ \t]*[,;\t|:]|[,;\t|][^\s,;|]*loss"?\r?$)'
)
_NAMED_AS_A_LOG = re.compile(rf"(?i)(^|[_.-])({_A_LOG})$|-tag-|^wandb_export")
_A_ROW_AN_EXAMPLE = re.compile(
    rf"(?i)(({_PHASE})[_.-])?(predictions|preds|submission|per[_-](sample|example))([_.-].*)?"
)
_A_METRIC = re.compile(r"(?i)loss|acc(uracy)?(?![a-z])|reward|^(train|val|eval|test|lr)(?![a-z])")
_TENSORBOARDS_NAME = re.compile(r"run[-_](.*?)-tag-(.+)")
_OF_KERAS = re.compile(r"(?:(.*)_)?(train|validation)")
_OF_MMENGINE = re.compile(r"\d{8}_\d{6}\.json")


class Source(NamedTuple):
    """A file, or one run's columns in it.

    Attributes:
        run: The name that a downloaded chart gives its run.
        keys: A chart's columns, each with its key.
        phase: For a run with a file for each phase, this one's.
        is_doubtful: Whether it only looks like a log, and must not spoil another file's run.
        owner: In a table of several runs, the cells that this one's rows have.
    """

    path: Path
    run: str = ""
    keys: tuple[tuple[str, str], ...] = ()
    phase: str = ""
    is_doubtful: bool = False
    owner: Owner = ()


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        head = file.read(_HEAD)
        if head.count(b"\n") < 3:  # Thousands of keys make long lines.
            head += file.read(_LONGEST_HEAD)
    return head


def logs_among(
    folder: Path, files: list[str], is_a_runs: bool, is_of_data: bool
) -> tuple[list[Source], list[Source]]:
    """The tables of metrics, and the files that only look like them.

    In the folder of a run, a name such as `monitor.csv` is not enough for that. In a folder of
    data, a column such as `step` is not enough either.
    """
    tables, with_a_loss, named_so = [], [], []
    for name in filter(_may_be_a_log, files):
        if "scalars.json" in files and _OF_MMENGINE.fullmatch(name):  # It is a copy of that.
            continue
        try:
            head = head_of(path := folder / name)
        except FileNotFoundError:  # A dead link.
            continue
        except OSError:
            head = None
        if head is not None and (columns := _columns(path, head)) is not None:
            found = [] if names.is_our_output(columns) else _sources(path, columns)
            is_a_log = _NAMED_AS_A_LOG.search(path.stem) or any(map(_A_METRIC.search, columns))
            tables += [one for one in found if is_a_log or one.keys or not is_of_data]
        elif path.suffix.lower() in (*_OF_CSV, *_OF_JSON_LINES):
            if head is None or _HAS_A_LOSS.match(head[:2000].replace(b"\0", b"")):
                with_a_loss.append(Source(path, is_doubtful=True))
            elif _NAMED_AS_A_LOG.search(path.stem):
                named_so.append(Source(path, is_doubtful=True))
    is_a_runs |= any(has_a_plain_name(one.path) for one in tables)
    return tables, with_a_loss + named_so * (not (is_a_runs or is_of_data))


def sources_in(path: Path) -> list[Source]:
    """For a file that was given by its name, and so is read whatever it looks like."""
    return _sources(path, _columns(path, head_of(path)) or [])


def runs_of(sources: Iterable[Source]) -> Iterator[tuple[Path, tuple[Source, ...]]]:
    """Each run's path and sources. A run that is no file or folder has a path inside its own."""
    families: dict[object, dict[object, Source]] = {}
    sources = list(sources)
    by_phase = _folders_with_a_file_a_phase(sources)
    for one in sources:
        plain = _PLAIN_NAME.fullmatch(one.path.stem)
        family, role = one.path.stem, (plain and plain[1]) or ""
        if one.keys:
            family, role = f"/{one.run}", one.path.name
        elif one.is_doubtful or one.owner:
            family = f"{one.path.name}/{one.run}"
        elif role and one.path.parent in by_phase:
            family = "/"
        elif plain:
            family = "result" if one.path.stem == "progress" else (plain[2] or "")
        members = families.setdefault((one.path.parent.resolve(), family), {})
        # Ray Tune's progress.csv has only the keys of a trial's first result.
        if role not in members or one.path.name == "result.json":
            members[role] = one._replace(phase="" if one.keys or one.owner else role)
    for members in families.values():
        first, *others = found = tuple(members.values())
        if first.owner or (first.keys and first.keys[0][0].startswith(f"{first.run} - ")):
            yield first.path / first.run, found
        elif not others:
            yield first.path, (first._replace(phase=""),)
        else:
            yield first.path.parent / (f"run-{first.run}" if first.keys else ""), found


def _folders_with_a_file_a_phase(sources: list[Source]) -> set[Path]:
    """There `train_log.csv` and `val_metrics.csv` belong together, though their names differ."""
    phases: dict[Path, dict[str, str | None]] = {}
    for one in sources:
        if plain := _PLAIN_NAME.fullmatch(one.path.stem):
            phases.setdefault(one.path.parent, {})[one.path.stem] = plain[1]
    return {folder for folder, own in phases.items() if len({*own.values()} - {None}) == len(own)}


def has_a_plain_name(path: Path) -> bool:
    return bool(_PLAIN_NAME.fullmatch(path.stem))


def may_be_a_copy(sources: tuple[Source, ...]) -> bool:
    """Whether it may be one more format of another log in its folder."""
    return not sources[0].keys and bool(_MENTIONS_A_LOG.search(sources[0].path.stem))


def _columns(path: Path, head: bytes) -> list[str] | None:
    if not json_file.is_json(head):
        header = None if path.suffix.lower() == ".json" else csv_file.header_in(head)
        # The text log of a program may show a table's header among its other lines.
        is_a_table = header and (path.suffix.lower() in _OF_CSV or _is_all_rows(header, head))
        return header.names if header and is_a_table else None
    if json_file.is_a_list(head) and _TENSORBOARDS_NAME.fullmatch(path.stem):
        return ["Wall time", "Step", "Value"]
    if json_file.is_a_history(head) and _MENTIONS_A_LOG.search(path.stem):
        return ["epoch", "loss"]
    columns = json_file.names_in(head)
    # One object alone is more often a summary, or the settings.
    may_be_short = path.suffix.lower() in _OF_JSON_LINES or path.name == "result.json"
    has_rows = json_file.rows_in(head) > (not may_be_short)
    is_a_list = json_file.is_a_list(head) and _MENTIONS_A_LOG.search(path.stem)
    return columns if (has_rows or is_a_list) and names.axes_among(columns) else None


def _is_all_rows(header: csv_file.Header, head: bytes) -> bool:
    lines = head[header.end :].splitlines()[:-1]
    return header.row <= 6 and all(header.separator.encode() in line for line in lines if line)


def _sources(path: Path, columns: list[str]) -> list[Source]:
    if lines := names.wandb_lines(columns):
        return [Source(path, run, tuple(keys.items())) for run, keys in lines.items()]
    if [names.plain(name) for name in columns if name] != ["wall_time", "step", "value"]:
        return [Source(path)]
    match = _TENSORBOARDS_NAME.fullmatch(path.stem)
    run, key = match.groups() if match else (path.stem, "value")
    if key.startswith("epoch_") and (of_keras := _OF_KERAS.fullmatch(run)):
        run, key = of_keras[1] or ".", f"{of_keras[2]}/{key}"
    return [Source(path, run, ((names.among(columns, ["value"])[0], key),))]


def _may_be_a_log(name: str) -> bool:
    """A data set may have a text file for each example."""
    stem, ending = os.path.splitext(name.lower())
    is_text = ending == ".txt" and bool(_MENTIONS_A_LOG.search(stem))
    is_hidden = name.startswith((".", "~")) or name in RECORD_FILES
    return (ending in _ENDINGS or is_text) and not (is_hidden or _A_ROW_AN_EXAMPLE.fullmatch(stem))
