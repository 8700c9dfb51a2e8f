"""Gathers what `plan_run` needs from the destinations, and opens the runs that it chooses."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...runs.lock import RunLock
from ...runs.lookup import Wanted, look_up
from ...runs.plan import History, Start, plan_run, run_in_question
from ...runs.run import Run
from ...runs.store import RunStore
from ...runs.trial import Trial, current_trial
from ..progress import Progress, SharedFacts
from .handle import BackendHandle
from .pending import PendingMetrics
from .trial_runs import TrialRuns
from .worker import ExportWorker

# Training starts within 10 s, whatever a backend does.
OPEN_SECONDS = 9.5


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
    trial_id, of_the_trial = (trial.id, TrialRuns.of(trial)) if trial else (None, TrialRuns())
    start = Start(progress.training, progress.step, progress.epoch, subject.is_retry, trial_id)
    # They are planned as if they had ended with their fits.
    for handle in sorted((*handles, *of_the_trial.handles), key=lambda h: h.backend.closes_last):
        handle.stop_waiting()
    modes, locks = [handle.mode_under(limit) for handle in handles], [RunLock() for _ in handles]
    known = [h.history(start.training, model, mode) for h, mode in zip(handles, modes, strict=True)]
    stores = map(BackendHandle.store, handles, modes)
    wanted = [_wanted(start, *each) for each in zip(known, stores, locks, strict=True)]
    stored = look_up(wanted, OPEN_SECONDS)
    for history, run in zip(known, stored, strict=True):
        if isinstance(run, Run) and (asked := run_in_question(start, history)) is not None:
            run.rename(asked.name)  # The record of a folder that was copied has the old name.
    known = [replace(history, stored=run) for history, run in zip(known, stored, strict=True)]

    plan = plan_run(start, known, Run.new(subject.name, trial_id))
    progress.move_to(plan.start.step, plan.start.epoch)
    opened = []
    with contextlib.ExitStack() as undo:  # If a backend cannot even make its writer.
        for lock in locks:
            undo.callback(lock.release)
        for i, (handle, run) in enumerate(zip(handles, plan.runs, strict=True)):
            expects_its_name = not plan.warnings and (
                not plan.is_new[i] or run.name == known[i].named
            )
            opened.append(
                handle.open(
                    run, progress, shared, model, modes[i], locks[i], expects_its_name, trial
                )
            )
            of_the_trial.add(handle, opened[-1][0])
            if not known[i].is_open:
                undo.push(lambda _, error, __, handle=handle: handle.close(error))
        undo.pop_all()
    for warning in plan.warnings:
        opened[0][0].context.warn_once(warning, warning)
    return opened


def open_on_demand(handle: BackendHandle) -> ExportWorker:
    """Opens the last run again, or else the one that the next fit will write."""
    if (worker := handle.worker) is None:
        trial = current_trial()
        ((worker, _),) = open_runs(
            [handle], Progress(), SharedFacts.of(trial), Subject(trial=trial)
        )
        worker.put_config(handle.options.config)
    return worker


def last_epoch_end(handle: BackendHandle) -> tuple[int, int] | None:
    """Where the run that `continue_run` names goes on, for a host that has no counter."""
    name, store = handle.options.continue_run, handle.store(handle.mode)
    if store is None or not isinstance(name, str):
        return None
    (run,) = look_up([Wanted(store.path_of(name))], OPEN_SECONDS)
    return run.next_epoch if isinstance(run, Run) else None


def _wanted(start: Start, history: History, store: RunStore | None, lock: RunLock) -> Wanted | None:
    run = run_in_question(start, history)
    if store is None or run is None or (history.is_open and run.is_same(history.last)):
        return None
    is_new_runs_name = run.name == (history.name or history.named)
    return Wanted(store.path_of(run.name), lock if start.training else None, is_new_runs_name)
