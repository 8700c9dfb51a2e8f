"""Owns one fit from its beginning to its end: opens its parts, records values, and closes."""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from .._utils import shutdown
from .._utils.config import Config, flatten_config
from .._utils.problems import Reporter
from .._utils.tensors import private as torch_private
from .._utils.tensors.passes import is_recomputing
from ..metrics.aggregation.observer import Observer
from ..metrics.export.planning import Subject
from ..metrics.metrics_pipeline import MetricsPipeline
from ..metrics.progress import Progress
from ..metrics.ranks.layout import Layout
from ..metrics.ranks.transport import Transport, open_transport
from ..metrics.recording.recorder import Recorder
from ..metrics.recording.sources import LOG_CALL, MONITOR, Source
from ..runs.trial import Trial, current_trial
from ..values.keys import AT_GIVEN_STEP, ON_EPISODE_CLOCK
from . import current_fit
from .actions import Actions
from .callback import Callback
from .evaluation import Evaluations
from .gate import has_own
from .learning_rates import LearningRates
from .meshes import layout_of
from .misspelt_hooks import misspelt_hooks
from .preemption import Preemption
from .runner import HookRunner
from .saved_state import saved_state
from .timeline import CALLBACKS, Timeline
from .training_loop import TrainingLoop

_CUT_SHORT = (
    "The job was pre-empted at step {}, and had to stop before that step's evaluation ended, so "
    "its results are missing unless the resumed loop repeats it. If your launcher allows more "
    "time, pass it to CheckpointSaver as grace_time."
)


class AbandonedFitError(RuntimeError):
    """What a fit's run ends with when its loop has died without a word."""


class RetriedFitError(RuntimeError):
    """What `on_failure` gets when the loop starts the fit over by itself."""


class Fit:
    """One fit, or one evaluation outside any, from its beginning to its end.

    It is a monitor's `self.running_fit`. docs/own-monitor.md lists its public parts.

    Attributes:
        layout: How the job's work is split over its ranks.
        pipeline, recorder: None while nothing would look at the values.
        next_optimizer: In `on_gradients`, the one that steps next, where the loop has said.
        outcome: Once it is closed, the error with which it ended, on any rank.
        is_idle: Whether no callback has any work, so that a step is only counted.
        on_episode: Each is called with the number of an episode that the loop has ended, and
            returns further values for it.
    """

    def __init__(self, runner: HookRunner, host: TrainingLoop, progress: Progress) -> None:
        self.runner, self.host, self.progress = runner, host, progress
        self.rank, self.world_size = host.ranks()
        self.layout = Layout(self.world_size)
        self.thread = threading.current_thread()
        self.timeline = Timeline()
        self.reporter = Reporter()
        self.evaluations = Evaluations(progress, None)
        self.actions = Actions(None, self._stop, host.step_goes_on)
        self.pipeline: MetricsPipeline | None = None
        self.recorder: Recorder | None = None
        self.rates: LearningRates | None = None
        self.next_optimizer: Any = None
        self.outcome: BaseException | None = None
        self.logged_config: Config = {}
        self.on_episode: list[Callable[[int], Mapping[str, Any]]] = []
        self._on_close: list[Callable[[], None]] = []
        self.is_idle = self.is_abandoned = self.is_retry = False
        self._transport: Transport | None = None
        self._preemption: Preemption | None = None
        self._trial: Trial | None = None
        self._is_finished = False
        self._run_name: str | None = None
        self._closing = threading.Lock()

    @property
    def is_open(self) -> bool:
        return not self._closing.locked()

    @property
    def writes(self) -> bool:
        """Whether any destination is not disabled."""
        return bool(self.runner.backends)

    @property
    def merges_ranks(self) -> bool:
        """Whether other ranks' values are merged with this one's."""
        return self._transport is not None

    @property
    def files_folder(self) -> str | None:
        """Where the run's files are, if a destination in this process keeps any."""
        return None if self.pipeline is None else self.pipeline.files_folder

    @property
    def run_name(self) -> str | None:
        """As the first destination in this process has it."""
        return self._run_name if self.pipeline is None else self.pipeline.run_name

    @property
    def preemption(self) -> Preemption:
        """It is made at its first use, since a fit with no work leaves the signals alone."""
        if self._preemption is None:
            self._preemption = Preemption(self.actions, self.host, self.progress, self._trial)
        return self._preemption

    def open(self, is_retry: bool = False) -> None:
        self.is_retry = is_retry
        runner, progress, is_first_rank = self.runner, self.progress, self.rank == 0
        config = {} if self.host.config is None else flatten_config(self.host.config)
        self.is_idle = not (runner.active or any(runner.listeners.values()))
        if runner.active:
            torch_private.check_version()
            self._trial = current_trial()
            self.layout = layout_of(self.host.mesh, self.host.model, self.rank, self.world_size)
            self._transport = open_transport(
                self.rank, self.layout, progress.training, progress.step
            )
        if self._transport is not None and progress.training:
            self.actions = Actions(self._transport.agreement, self._stop, self.host.step_goes_on)
        monitors = [one for one in runner.active if isinstance(one, Observer)]
        for monitor in monitors:
            monitor.begin_observing()
        observers = [monitor for monitor in monitors if monitor.observes_rows]
        if observers or (runner.backends and (is_first_rank or self._transport is not None)):
            self._open_pipeline(observers)
        shutdown.close_at_exit(self._close_at_exit)
        if self._trial is not None:
            self._trial.call_at_end(self._close_with_its_trial)
        if self.pipeline is not None:
            self.pipeline.start(config)
        if progress.training and is_first_rank:
            self._report_unserved_callbacks()

    def record(
        self, values: Mapping[str, Any], reduce: str, weight: Any, source: Source = LOG_CALL
    ) -> None:
        if self.evaluations.stack:
            values = self.evaluations.stack[-1].without_metrics(values)
        if (recorder := self.recorder) is None or is_recomputing():
            return
        if (
            self.timeline.is_on
            and not self.runner.depth
            and threading.current_thread() is self.thread
        ):
            with self.timeline.doing(CALLBACKS):
                recorder.log(values, source, reduce, weight)
        else:
            recorder.log(values, source, reduce, weight)
        if self.reporter.errors and threading.current_thread() is self.thread:
            self.reporter.raise_pending()

    def log(self, values: Mapping[str, Any], reduce: str = "mean", weight: Any = None) -> None:
        """As `callbacks.log`, in a monitor's name."""
        self.record(values, reduce, weight, MONITOR)

    def log_later(
        self, names: Sequence[str], reduce: str, compute: Callable[[], Sequence[float]]
    ) -> None:
        """`compute` runs in the background, where it may wait, as for a CUDA event's time."""
        if self.recorder is not None:
            self.recorder.log_later(names, reduce, compute)

    def log_row(self, values: Mapping[str, Any], step: int | None = None) -> None:
        """On rank 0, with names as keys, at the step under way or at one of the caller's own."""
        if (recorder := self.recorder) is not None:
            if step is None:
                now = self.progress.step if self.evaluations.stack else recorder.open_step
                recorder.post(values, now, self.progress.epoch)
            else:
                recorder.post(values, step, AT_GIVEN_STEP)

    def log_episode(self, episode: int, values: Mapping[str, Any]) -> None:
        """On rank 0, as `episode/<name>` on the axis of episodes."""
        if self.recorder is not None and not self.rank:
            named = {f"episode/{name}": value for name, value in values.items()}
            self.recorder.post(named, episode, ON_EPISODE_CLOCK)

    def log_config(self, config: Config) -> None:
        self.logged_config |= config
        if self.pipeline is not None and config:
            self.pipeline.log_config(config)

    def expect_step_of(self, optimizer: Any) -> None:
        self.next_optimizer = optimizer

    def has_reached_multiple(self, every: int) -> bool:
        """In `on_update`: whether the step has reached a multiple. A host may skip steps."""
        return self.progress.step // every > self.progress.previous_step // every

    def warn_once(self, topic: Hashable, message: str) -> None:
        """On rank 0 alone."""
        if self.rank == 0:
            self.reporter.report(topic, message)

    def add_to_summary(self, line: str) -> None:
        if self.pipeline is not None:
            self.pipeline.shared.findings.append(line)

    def settle(self, timeout: float | None = None) -> None:
        """Waits until the monitors have seen all that was logged."""
        if self.pipeline is not None:
            self.pipeline.settle(timeout)

    def remove_listener(self, callback: Callback, *hooks: str) -> None:
        """For the rest of this fit, since a hook that nobody hears costs nothing."""
        for hook in hooks:
            self.runner.remove_listener(callback, hook)

    def request_stop(self) -> None:
        self.actions.request_stop()

    def state_dict(self) -> dict[str, Any]:
        self.timeline.note_save()
        pipeline, progress = self.pipeline, self.progress
        with pipeline.saving() if pipeline and progress.training else contextlib.nullcontext():
            return saved_state(self.runner.callbacks, progress.step, progress.epoch, self.rank)

    def gather(self, own: Any) -> list[Any]:
        """For a checkpoint: on rank 0, each rank's JSON value. It uses no collective."""
        transport = self._transport
        return [own] if transport is None else transport.gather(own, self.progress.step)

    def call_at_close(self, ending: Callable[[], None]) -> None:
        """Once everything is delivered."""
        self._on_close.append(ending)

    def forget_at_close(self, ending: Callable[[], None]) -> None:
        self._on_close = [other for other in self._on_close if other != ending]

    def finish(self) -> None:
        """Training has ended well."""
        self._is_finished = True

    def fail(self, error: BaseException) -> None:
        try:
            if self.is_open and self._preemption is not None:
                self._preemption.save_in_spite_of(error)
            if self.is_open:
                self.runner.call(
                    self.runner.listeners["on_failure"], [self._judged(error) or error]
                )
        finally:
            self.close(error)

    def end_for_retry(self, cause: str) -> None:
        """The callbacks hear of the failure, but the run has not failed."""
        try:
            self.runner.call(self.runner.listeners["on_failure"], [RetriedFitError(cause)])
        finally:
            self.close()

    def abandon(self, error: BaseException) -> None:
        """For a fit whose loop will call no more."""
        self.is_abandoned = isinstance(error, AbandonedFitError)
        try:
            self.host.catch_up()
        finally:
            self.fail(error)

    def close(self, error: BaseException | None = None) -> None:
        """Delivers everything, and lets go of the callbacks."""
        if not self._closing.acquire(blocking=False):
            return
        progress, preemption = self.progress, self._preemption
        outcome = self._judged(error)
        finished = outcome is None and (self._is_finished or error is not None)
        with contextlib.ExitStack() as stack:  # Last first, whatever the others raise.
            if preemption is not None:
                preemption.begin_closing(error)
                stack.callback(preemption.remove)
                if preemption.has_cut_an_evaluation:
                    self.warn_once("cut", _CUT_SHORT.format(progress.step))
                is_complete = finished and progress.step >= (progress.total_steps or float("inf"))
                if preemption.has_stopped_the_fit and not is_complete:
                    outcome, finished = preemption.outcome(), False
            if self._transport is not None:
                stack.callback(
                    self._transport.close, bool(preemption and preemption.ends_every_rank)
                )
            for ending in (*self._on_close, progress.end, self._forget_parts):
                stack.callback(ending)
            shutdown.forget(self._close_at_exit)
            current_fit.remove(self)
            self.evaluations.cut_short()
            self.outcome = outcome
            if self.pipeline is not None:
                self.outcome = self.pipeline.close(outcome, finished)
        self.reporter.end(may_raise=error is None)

    def _open_pipeline(self, observers: Sequence[Observer]) -> None:
        host, progress = self.host, self.progress
        self.pipeline = pipeline = MetricsPipeline(
            self.runner.backends,
            progress,
            Subject(host.model, host.run_name, self.is_retry, self._trial, host.gives_steps),
            observers=observers,
            transport=self._transport,
            is_first_rank=self.rank == 0,
        )
        self.recorder, self.reporter = pipeline.recorder, pipeline.reporter
        self.evaluations = Evaluations(progress, pipeline.recorder)
        self.rates = (
            LearningRates(host.optimizers) if progress.training and host.optimizers else None
        )
        self.preemption.flush = functools.partial(pipeline.flush, closes_windows=False)
        self.preemption.last_words.append(pipeline.record_a_preemption)

    def _forget_parts(self) -> None:
        self._run_name, self.pipeline, self.recorder = self.run_name, None, None
        if self.rates is not None:
            self.rates.close()

    def _stop(self) -> None:
        self.progress.stop()
        self.host.request_stop()

    def _close_at_exit(self, error: BaseException | None) -> None:
        if error is None and self._preemption is not None and self._preemption.has_stopped_the_fit:
            error = self._preemption.outcome()
        if error is None and self.progress.training and self.host.always_ends:
            error = AbandonedFitError(f"the process ended before {self.host.label}'s fit had")
        self.close() if error is None else self.abandon(error)

    def _judged(self, error: BaseException | None) -> BaseException | None:
        """A sweep may end a trial with any exception, or with none."""
        is_complete = self.progress.step >= (self.progress.total_steps or float("inf"))
        return error if self._trial is None else self._trial.outcome(error, is_complete)

    def _close_with_its_trial(self, error: BaseException | None) -> None:
        """Few loops tell us of an exception, such as the one that prunes."""
        has_returned = self._trial is not None and self._trial.has_returned
        if self.is_open and (has_returned or not self.host.is_alive()):
            if error is None and self.host.always_ends:
                error = AbandonedFitError(f"the trial ended before {self.host.label}'s fit had")
            self.close() if error is None else self.abandon(error)
        workers = [handle.worker for handle in self.runner.backends if handle.worker]
        if has_returned and workers and (config := current_fit.take_waiting_config()):
            for worker in workers:  # Or it would go to the next trial's run.
                worker.put_config(config)

    def _report_unserved_callbacks(self) -> None:
        for callback in self.runner.callbacks:
            for problem in misspelt_hooks(callback, self.host):
                self.warn_once(problem, problem)
        for hook, why in self.host.lacks.items():
            needy = (
                one for one in self.runner.active if hook not in getattr(one, "optional_hooks", ())
            )
            for name in (type(one).__name__ for one in needy if has_own(one, hook)):
                self.warn_once(
                    (name, hook), f"{name}.{hook} is never called in {self.host.label}: {why}."
                )
        if not self.runner.has_destination and (idle := self.runner.idle):
            self.warn_once(
                "idle",
                f"Nothing from {', '.join(type(one).__name__ for one in idle)} is logged, because "
                "none of the callbacks writes logs anywhere. Add one that does, such as "
                "TensorBoardCallback().",
            )
