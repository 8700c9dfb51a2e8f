"""The first part of a resume: finds each destination's earlier run, and reads its record."""

import re
import time
from collections.abc import Sequence
from concurrent import futures
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from .._utils.background import in_background
from .._utils.problems import describe
from .lock import RunLock
from .run import Run
from .store import RunStore, read_record
from .trial import TrialId

_SECONDS_BEFORE_A_RETRY = (0.1, 0.4, 1.5)
_SO = "Logging goes to a new run, and the old one is left as it is."


class Start(NamedTuple):
    """What begins: a fit, or else an evaluation.

    Attributes:
        is_retry: Whether the loop starts its last fit over, as after running out of memory.
        trial: The trial of a sweep in which it begins, if any.
    """

    training: bool
    step: int = 0
    epoch: int = 0
    is_retry: bool = False
    trial: TrialId | None = None


@dataclass(frozen=True)
class History:
    """What one destination knows.

    Attributes:
        name, continue_run: Its options.
        last: The run that it wrote last.
        saved: The run that its loaded state names.
        store: Its runs' records, if it keeps any.
        lock: A fit locks a record's folder first, so that what is read stays true.
        is_open, is_shared: Whether `last` is still open, and whether something is writing to it.
        has_same_model: Whether `last` may be a run of the model that now begins.
        has_undelivered: Whether its loaded state holds rows that the run never got.
    """

    label: str = "the destination"
    name: str | None = None
    continue_run: str | bool | None = None
    last: Run | None = None
    saved: Run | None = None
    store: RunStore | None = None
    lock: RunLock = field(default_factory=RunLock)
    is_open: bool = False
    is_shared: bool = False
    has_same_model: bool = True
    has_global_names: bool = True
    has_undelivered: bool = False

    @property
    def named(self) -> str | None:
        return self.continue_run if isinstance(self.continue_run, str) else None


class UnreadableRecordError(Exception):
    """A record that is slow or damaged is never taken as absent."""


class BusyRunError(Exception):
    """Another fit is writing to the run."""


def load_runs(start: Start, histories: Sequence[History], seconds: float) -> list[Run | None]:
    """Each destination's earlier run, with the latest that is known of it. It raises the above."""
    pairs = [(history, _asked_for(start, history)) for history in histories]
    records: list[Run | None] = [None] * len(pairs)
    if unread := [(history, asked) for history, asked in pairs if _has_a_record(history, asked)]:
        reading = in_background(lambda: [_record_of(start, *pair) for pair in pairs])
        try:
            if not futures.wait([reading], seconds).done:
                raise _too_slow(unread, seconds)
            records = reading.result()
        except UnreadableRecordError:
            if not all(history.last and history.last.is_same(asked) for history, asked in unread):
                raise  # Otherwise this process has written them all, and remembers enough.
    return [_latest(*pair, record) for pair, record in zip(pairs, records, strict=True)]


def is_called(run: Run, name: str) -> bool:
    """A name that was taken has got a suffix."""
    return re.fullmatch(rf"{re.escape(name)}(-\d+)?", run.name) is not None


def _asked_for(start: Start, history: History) -> Run | None:
    """The checkpoint's run, or else the last one, or else the one that `continue_run` names."""
    last, named = history.last, history.named
    if start.is_retry or (history.is_open and (history.is_shared or not start.training)):
        return last
    known = [] if history.continue_run is False else [history.saved]
    # Another model object may have been loaded from a checkpoint of that run, to train it on.
    if last and (history.has_same_model or (start.training and start.step <= last.step)):
        known.append(last)
    if start.training and (not start.step or history.continue_run is False):
        known = []
    for run in filter(None, known):
        if named is None or is_called(run, named):
            return run
    return None if named is None else Run.named(named)


def _has_a_record(history: History, asked: Run | None) -> bool:
    """An open run's record knows less than this process does."""
    return bool(history.store and asked and not (history.is_open and asked.is_same(history.last)))


def _is_only_named(history: History, asked: Run) -> bool:
    return asked is not history.last and asked is not history.saved


def _record_of(start: Start, history: History, asked: Run | None) -> Run | None:
    """Destinations are locked in order, so that one of several jobs gets all the folders."""
    if not _has_a_record(history, asked):
        return None
    assert history.store is not None and asked is not None
    store, name = history.store, asked.name
    for pause in (*_SECONDS_BEFORE_A_RETRY, 0):
        try:
            name = store.newest_of(asked.name) if _is_only_named(history, asked) else name
            if start.training:
                _lock(history, store.folder_of(name), name)
            record = read_record(store.path_of(name))
            return record and replace(record, name=name)  # A copied folder's has the old name.
        except BusyRunError:
            raise
        except Exception as error:  # An object store's client has errors of its own.
            cause = describe(error)
            time.sleep(pause)
    raise UnreadableRecordError(
        f"{store.path_of(name)} cannot be read ({cause}), so it is not known how far its run came. "
        f"{_SO} To continue that run, restore the file, or upgrade fit-callbacks if a newer one "
        "wrote it."
    )


def _lock(history: History, folder: Path, name: str) -> None:
    would_be_claimed = name == (history.named or history.name) or folder.exists()
    if would_be_claimed and not history.lock.take(folder):
        raise BusyRunError(
            f"Another fit is writing to the run in {folder}. {_SO} To continue that run, end the "
            "other fit first."
        )


def _too_slow(unread: Sequence[tuple[History, Run | None]], seconds: float) -> Exception:
    paths = (h.store.path_of(run.name) for h, run in unread if h.store and run)
    return UnreadableRecordError(
        f"{' or '.join(map(str, paths))} was not read within {seconds:g} s, so it is not known how "
        f"far its run came. {_SO} To continue that run, start again once its disk answers."
    )


def _latest(history: History, asked: Run | None, record: Run | None) -> Run | None:
    if asked is None:
        return None
    if _is_only_named(history, asked):
        return record or (asked if history.has_global_names else None)
    remembered = history.last if asked.is_same(history.last) else None
    if record is None or record.id != asked.id:
        return remembered or asked
    if remembered and (remembered.attempt, remembered.step) > (record.attempt, record.step):
        return remembered  # Its record could not be saved.
    backend_id, attempt = record.backend_id or asked.backend_id, record.attempt or asked.attempt
    return replace(record, backend_id=backend_id, attempt=attempt)
