"""The runs of one trial of a sweep, whose verdict may come after their fits have ended."""

import contextlib
import time
import weakref

from ...runs.trial import Trial, is_pruning
from .handle import BackendHandle, save_record
from .worker import ExportWorker


class TrialRuns:
    def __init__(self) -> None:
        self._workers: dict[tuple[BackendHandle, str], ExportWorker] = {}

    @classmethod
    def of(cls, trial: Trial) -> "TrialRuns":
        if trial not in _of_trial:
            runs = _of_trial[trial] = cls()
            trial.call_at_end(lambda error: runs._end(trial, error))
        return _of_trial[trial]

    @property
    def handles(self) -> list[BackendHandle]:
        return [handle for handle, _ in self._workers]

    def add(self, handle: BackendHandle, worker: ExportWorker) -> None:
        self._workers[handle, worker.context.run.id] = worker

    def _end(self, trial: Trial, error: BaseException | None) -> None:
        """An objective that fails after its fit does not undo the fit, but pruning marks it."""
        pruning, workers, self._workers = error if is_pruning(error) else None, self._workers, {}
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
        handle.close(pruning)
    elif worker.is_closing and pruning is not None and not (run.pruned or run.failed):
        # It had to make way for a later fit, and only its record can still change.
        run.fail(pruning)
        save_record(worker, time.monotonic())
