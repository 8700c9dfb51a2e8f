"""A destination's life across fits: its options, the run it wrote last, and the one it has open."""

import contextlib
import copy
import os
import time
import weakref
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from ..._utils import shutdown
from ..._utils.background import in_background
from ..._utils.config import Config
from ..._utils.modes import Mode, effective_mode
from ..._utils.problems import Reporter, describe, warn
from ...runs.load import History
from ...runs.lock import RunLock
from ...runs.preemption import before_the_kill
from ...runs.run import Run
from ...runs.store import RunStore
from ...runs.trial import Trial
from ...values.keys import KeyFilter
from ..progress import Progress, SharedFacts
from .backend import Backend, writer_of
from .context import RunContext
from .pending import PendingMetrics, SavedRun
from .worker import ExportWorker

_LEAST_SECONDS_FOR_THE_RECORD = 1.0

# Stands for something that writes to the open run, and gives what a checkpoint must carry of it.
Source = Callable[[], PendingMetrics | None]


@dataclass(frozen=True)
class Settings:
    every: int | str | None
    keys: KeyFilter
    config: Config
    mode: str | None
    continue_run: str | bool | None
    strict: bool
    close_timeout: float


class BackendHandle:
    def __init__(self, backend: Backend, options: Settings) -> None:
        self.backend = backend
        self.options = options
        self._last: Run | None = None
        self._saved: SavedRun | None = None
        self._has_evaluated_saved = False
        self._at_the_end: PendingMetrics | None = None  # Of the last fit.
        self._model: weakref.ref[Any] | None = None
        self._workers: dict[int, ExportWorker] = {}  # By process: a forked child has no thread.
        self._sources: list[Source] = []  # A fit and a `MetricWriter`, say, may share the run.
        self._holds = 0
        self._trial: Trial | None = None  # That of the last fit or evaluation.
        self._awaits_verdict = False
        self._error: BaseException | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the same options and the same state, but has nothing open."""
        idle = vars(BackendHandle(self.backend, self.options))
        saved = self._saved_now() if self._sources and self.worker else self._saved
        known = {"_last": copy.deepcopy(self._last), "_saved": saved}
        return {**idle, **known, "_has_evaluated_saved": self._has_evaluated_saved}

    @property
    def mode(self) -> Mode:
        return self.mode_under(None)

    def mode_under(self, limit: str | None) -> Mode:
        mode = effective_mode(limit, effective_mode(self.options.mode, self.backend.mode()))
        return "disabled" if mode == "offline" and self.backend.needs_network else mode

    @property
    def worker(self) -> ExportWorker | None:
        """That of the open run."""
        worker = self._workers.get(os.getpid())
        return None if worker is None or worker.is_closing else worker

    @property
    def last_run(self) -> Run | None:
        """The open one, or else the one that it wrote last."""
        return self._last

    def is_idle_with(self, worker: ExportWorker) -> bool:
        """Whether that worker's run is open or still closing, and nothing writes to it."""
        return self._workers.get(os.getpid()) is worker and not self._sources

    def store(self, mode: Mode) -> RunStore | None:
        backend = self.backend
        if backend.folder_of("run", mode) is None:
            return None
        folder_of = cast(Callable[[str], Path], lambda name: backend.folder_of(name, mode))
        return RunStore(folder_of, backend.record_file, backend.holds_logs)

    def state_dict(self) -> dict[str, Any]:
        saved = self._saved_now()
        return {} if saved is None else saved.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            self._saved, self._has_evaluated_saved = SavedRun.from_state(state), False

    def history(self, training: bool, model: Any, limit: str | None) -> History:
        """Loaded state serves the next evaluation, and still the next fit."""
        saved = self._saved if training or not self._has_evaluated_saved else None
        backend, is_open = self.backend, self.worker is not None
        return History(
            backend.label,
            backend.name,
            self.options.continue_run,
            self._last,
            saved and saved.run,
            self.store(self.mode_under(limit)),
            is_open=is_open,
            is_shared=is_open and bool(self._sources),
            has_same_model=model is None or self._model is None or self._model() is model,
            has_global_names=backend.has_global_names,
            has_undelivered=bool(saved and saved.pending and len(saved.pending.undelivered)),
        )

    def open(
        self,
        run: Run,
        progress: Progress,
        shared: SharedFacts,
        model: Any,
        limit: str | None,
        lock: RunLock,
        expects_its_name: bool,
        trial: Trial | None,
    ) -> tuple[ExportWorker, PendingMetrics]:
        """Opens `run`, unless it is open at a step that `progress` can go on from.

        Returns its worker, and what the loaded state holds for it.
        """
        training, step, worker = progress.training, progress.step, self.worker
        saved, mode = self._saved, self.mode_under(limit)
        is_resumed = training and saved is not None and saved.run.id == run.id
        pending = saved.pending_for(run, step) if saved and is_resumed else PendingMetrics()
        self._saved, self._has_evaluated_saved = None if training else self._saved, True
        is_shared, is_the_last = worker is not None and bool(self._sources), run.is_same(self._last)
        if not (is_shared or (worker and run is self._last and (step >= run.step or not training))):
            self.close()
            worker, self._last = None, copy.deepcopy(run)
        run = cast(Run, self._last)
        self._at_the_end = self._at_the_end if is_the_last and not training else None
        run.begin(step, training)
        self._trial = trial
        if trial is not None:
            run.join_trial(trial.id)
        self._error = self._error if run.failed else None
        with contextlib.suppress(TypeError):
            self._model = self._model if model is None else weakref.ref(model)
        if worker is not None:
            lock.release()
            if training or not is_shared:
                worker.context.follow(progress, shared)
            return worker, pending
        first_step = step if training else None
        context = RunContext(
            run,
            progress,
            shared,
            mode,
            close_timeout=self.options.close_timeout,
            first_step=first_step,
            keeps_through=first_step if pending.keeps_through is None else pending.keeps_through,
            reporter=Reporter(self.options.strict),
            _store=self.store(mode),
            _lock=lock,
            _expects_its_name=expects_its_name,
        )
        writer = writer_of(self.backend, context)
        try:
            writer.prepare()
        except Exception as error:
            message = (
                f"Setting up {self.backend.label} failed ({describe(error)}). Training goes on, "
                "but check that its values arrive."
            )
            context.warn_once("fault", message, error)
        worker = ExportWorker(self.backend.label, writer, self.options.keys)
        self._workers, self._sources = {os.getpid(): worker}, []
        shutdown.close_at_exit(self.close)
        return worker, pending

    def note_end(self, pending: PendingMetrics) -> None:
        """What a checkpoint carries that is saved after the fit."""
        self._at_the_end = pending

    def add_source(self, source: Source) -> None:
        self._sources.append(source)

    def keep_open(self) -> None:
        self._holds += 1

    def stop_keeping_open(self) -> bool:
        """Ends one `with` block. Returns whether that was the last."""
        self._holds -= 1
        return not self._holds

    def release(
        self, source: Source | None, error: BaseException | None
    ) -> Callable[[float], None]:
        """Starts to deliver all, and to finish the run if nothing else uses or holds it.

        A trial's run stays open for its verdict, since a finished run cannot be marked pruned.
        With no `source`, it is finished in any case. Returns the wait, which takes its start.
        """
        self._sources = [other for other in self._sources if source and other is not source]
        if (worker := self._workers.get(os.getpid())) is None:
            return lambda started: None
        self._error = error or self._error
        if self._error is not None:
            worker.context.run.fail(self._error)
        is_unused = not (self._holds or self._sources)
        is_held = bool(self._trial and self._trial.holds_runs_open and not self._error)
        self._awaits_verdict = source is not None and is_unused and is_held
        closes = source is None or (is_unused and not is_held)
        message = worker.close(self._error) if closes else worker.flush()

        def wait(started: float) -> None:
            try:
                worker.wait(message, started + self.options.close_timeout)
            finally:
                if closes:
                    self._workers, self._error, self._trial = {}, None, None
                    shutdown.forget(self.close)
                    worker.give_up()

        return wait

    def stop_waiting(self) -> None:
        """Finishes a run that is open only for its trial's verdict."""
        if self._awaits_verdict:
            self.close()

    def close(self, error: BaseException | None = None) -> None:
        """Finishes the open run, held or not."""
        if (worker := self._workers.get(os.getpid())) is not None:
            try:
                self.release(None, error)(started := time.monotonic())
                save_record(worker, started)
            finally:
                worker.context.unlock()
            worker.context.reporter.end(may_raise=error is None)

    def _saved_now(self) -> SavedRun | None:
        if self._saved is not None or self._last is None:
            return self._saved
        sources = self._sources if self.worker else []
        pending = next(filter(None, (source() for source in sources)), self._at_the_end)
        return SavedRun.of(self._last, pending)


def save_record(worker: ExportWorker, started: float) -> None:
    """Within what is left of `close_timeout`. A run that has ended is then free for other fits."""
    context = worker.context
    seconds = max(started + context.close_timeout - time.monotonic(), _LEAST_SECONDS_FOR_THE_RECORD)
    saving = in_background(context.save_record)
    futures.wait([saving], before_the_kill(seconds))
    if problem := saving.exception() if saving.done() else TimeoutError("its disk does not answer"):
        warn(
            f"The status and last step of run {context.run.name!r} could not be saved "
            f"({describe(problem)}), so it may show as unfinished. Check the disk of its folder."
        )
    if worker.is_closing:
        context.unlock()
