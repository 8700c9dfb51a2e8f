"""The runs of one trial of a sweep, whose verdict and result come after their fits have ended."""

import contextlib
import time
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from ..._utils import clock
from ...runs.trial import Trial, is_pruning
from ...values.scalars.points import KEYS, POINT, USUAL, new_group
from .handle import BackendHandle, save_record
from .worker import ExportWorker

Reopen = Callable[[BackendHandle], ExportWorker]


class TrialRuns:
    def __init__(self, reopen: Reopen) -> None:
        self._reopen = reopen
        self._workers: dict[tuple[BackendHandle, str], ExportWorker] = {}
        self._last: list[tuple[BackendHandle, ExportWorker]] = []

    @classmethod
    def of(cls, trial: Trial, reopen: Reopen) -> "TrialRuns":
        if trial not in _of_trial:
            runs = _of_trial[trial] = cls(reopen)
            trial.call_at_end(lambda error: runs._end(trial, error))
        return _of_trial[trial]

    @property
    def handles(self) -> list[BackendHandle]:
        return [handle for handle, _ in self._workers]

    def add(self, handles: Sequence[BackendHandle], workers: Sequence[ExportWorker]) -> None:
        self._last = list(zip(handles, workers, strict=True))
        for handle, worker in self._last:
            self._workers[handle, worker.context.run.id] = worker

    def _end(self, trial: Trial, error: BaseException | None) -> None:
        """An objective that fails after its fit does not undo the fit, but pruning marks it."""
        pruning, workers, self._workers = error if is_pruning(error) else None, self._workers, {}
        for handle, worker in self._last if trial.results else ():
            # As after `with destination:`, which has finished the run.
            if handle.worker is None and handle.last_run is (run := worker.context.run):
                workers[handle, run.id] = self._reopen(handle)
        with contextlib.ExitStack() as stack:  # Last first, whatever the others raise.
            for handle, run_id in sorted(workers, key=lambda key: not key[0].backend.closes_last):
                stack.callback(_finish, handle, workers[handle, run_id], trial, pruning)


_of_trial: weakref.WeakKeyDictionary[Trial, TrialRuns] = weakref.WeakKeyDictionary()


def _finish(
    handle: BackendHandle, worker: ExportWorker, trial: Trial, pruning: BaseException | None
) -> None:
    run = worker.context.run
    if handle.is_idle_with(worker):
        if not (params := trial.params()).items() <= run.config.items():
            worker.put_config(params)
        _write_results(handle, worker, trial)
        handle.close(pruning)
    elif worker.is_closing and pruning is not None and not (run.pruned or run.failed):
        # It had to make way for a later fit, and only its record can still change.
        run.fail(pruning)
        save_record(worker, time.monotonic())


def _write_results(handle: BackendHandle, worker: ExportWorker, trial: Trial) -> None:
    """As one row at the run's last step, like an evaluation's."""
    results = {key: v for key, v in trial.results.items() if handle.options.keys.passes(key)}
    if not results:
        return
    run, points = worker.context.run, np.zeros(len(results), POINT)
    points[["group", "step", "epoch", "time"]] = (new_group(), run.step, run.epoch, clock.now())
    points[["weight", "steps", "priority"]] = (1, 1, USUAL)
    points["key"] = [KEYS.id_of(key, "last") for key in results]
    points["value"] = points["low"] = points["high"] = list(results.values())
    if worker.writer.wants_totals:
        worker.context.add_to_totals(points)
    worker.put_rows(points)
