"""`open_runs`, through which every run begins or resumes: it loads, plans and opens."""

import contextlib
import logging
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...runs.load import BusyRunError, History, Start, UnreadableRecordError, load_runs
from ...runs.plan import plan_run
from ...runs.run import Run
from ...runs.trial import Trial, current_trial
from ..progress import Progress, SharedFacts
from .handle import BackendHandle
from .pending import PendingMetrics
from .trial_runs import TrialRuns
from .worker import ExportWorker

# Training starts within 10 s, whatever a backend does.
OPEN_SECONDS = 9.5

# The runs of each model's last fit, by the places to which its destinations write.
_runs_of_models: weakref.WeakKeyDictionary[Any, dict[Hashable, list[Run]]]
_runs_of_models = weakref.WeakKeyDictionary()


class Subject(NamedTuple):
    """What the loop says of its run.

    Attributes:
        is_retry: Whether it starts its last fit over.
        gives_steps: Whether a script gives each value's step, and no batches are counted.
    """

    model: Any = None
    name: str | None = None
    is_retry: bool = False
    trial: Trial | None = None
    gives_steps: bool = False


def open_runs(
    handles: Sequence[BackendHandle],
    progress: Progress,
    shared: SharedFacts,
    subject: Subject,
    limit: str | None = None,
) -> list[tuple[ExportWorker, PendingMetrics]]:
    """An evaluation's `progress` is moved to the step at which it is written."""
    model, trial = subject.model, subject.trial
    trial_id, trial_runs = (trial.id, TrialRuns.of(trial, _reopen)) if trial else (None, None)
    start = Start(progress.training, progress.step, progress.epoch, subject.is_retry, trial_id)
    # Runs that wait for a trial's verdict are planned as if they had ended with their fits.
    waiting = (*handles, *(trial_runs.handles if trial_runs else ()))
    for handle in sorted(waiting, key=lambda one: one.backend.closes_last):
        handle.stop_waiting()

    # Load.
    histories = [handle.history(start.training, model, limit) for handle in handles]
    places = tuple((h.label, h.name, h.store and h.store.folder_of("run")) for h in histories)
    if start.training and (own := _runs_of(model).get(places)):
        histories = [_going_on(start, *pair) for pair in zip(histories, own, strict=True)]
    try:
        earlier, warnings = load_runs(start, histories, OPEN_SECONDS), []
    except (BusyRunError, UnreadableRecordError) as error:  # What is unknown is not written over.
        earlier, warnings = [None] * len(handles), [str(error)]
        # The name goes on meaning that run, and not this new one.
        histories = [
            replace(h, name=h.named, continue_run=None) if h.named else h for h in histories
        ]

    # Plan.
    fresh = Run.new(subject.name, trial_id)
    plan = plan_run(start, list(zip(histories, earlier, strict=True)), fresh)
    progress.move_to(plan.start.step, plan.start.epoch)
    if plan.remark is not None and not warnings:  # No `LoggingWarning`, which `strict` raises.
        logging.getLogger("callbacks").warning(plan.remark)
    warnings += plan.warnings

    # Open.
    opened = []
    with contextlib.ExitStack() as undo:  # If a backend cannot even make its writer.
        for history in histories:
            undo.callback(history.lock.release)
        for handle, history, run, found in zip(handles, histories, plan.runs, earlier, strict=True):
            expects_its_name = not warnings and (run is found or run.name == history.named)
            opened.append(
                handle.open(
                    run, progress, shared, model, limit, history.lock, expects_its_name, trial
                )
            )
            if not history.is_open:
                undo.push(lambda _, error, __, handle=handle: handle.close(error))
        undo.pop_all()
    workers = [worker for worker, _ in opened]
    if start.training:
        _runs_of(model)[places] = [worker.context.run for worker in workers]
    if trial_runs is not None:
        trial_runs.add(handles, workers)
    for warning in warnings:
        workers[0].context.warn_once(warning, warning)
    return opened


def open_on_demand(handle: BackendHandle) -> ExportWorker:
    """Opens the last run again, or else the one that the next fit will write."""
    if (worker := handle.worker) is None:
        worker = _reopen(handle, current_trial())
        worker.put_config(handle.options.config)
    return worker


def named_run(handle: BackendHandle) -> Run | None:
    """The one that `continue_run` names, as its record has it."""
    history = replace(handle.history(False, None, None), last=None, saved=None, is_open=False)
    with contextlib.suppress(UnreadableRecordError):  # The fit warns of it when it opens.
        return load_runs(Start(False), [history], OPEN_SECONDS)[0]
    return None


def _reopen(handle: BackendHandle, trial: Trial | None = None) -> ExportWorker:
    return open_runs([handle], Progress(), SharedFacts.of(trial), Subject(trial=trial))[0][0]


def _runs_of(model: Any) -> dict[Hashable, list[Run]]:
    try:
        return _runs_of_models.setdefault(model, {})
    except TypeError:  # There is no model, or it is a list or a dict.
        return {}


def _going_on(start: Start, history: History, own: Run) -> History:
    """A model that goes on where it stopped keeps its run, whichever callback objects it has."""
    if not 0 < start.step == own.step or history.is_shared or own.is_same(history.last):
        return history
    # A new object may have another experiment or server, where the backend's id means nothing.
    return replace(history, last=replace(own, backend_id=None), has_same_model=True, is_open=False)
