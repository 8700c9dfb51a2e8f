"""One fit's or evaluation's recorder, aggregator and workers."""

import contextlib
import copy
import functools
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._utils.background import in_background
from .._utils.config import Config
from .._utils.problems import Reporter, warn
from ..runs.preemption import Preempted, before_the_kill
from ..values.keys import ON_EVAL_BATCH_CLOCK, Scope, curve_key
from .aggregation.aggregator import Aggregator, Feed
from .aggregation.backend_stream import BackendStream
from .aggregation.curve_ends import CurveEnds
from .aggregation.observer import Observer, Observers
from .export import planning
from .export.backend import Writer
from .export.handle import BackendHandle, save_record
from .export.pending import PendingMetrics
from .progress import Location, Progress, SharedFacts
from .ranks.exchange import Receiver, Sender
from .ranks.transport import Transport
from .recording.recorder import Recorder

_DEFAULT_TIMEOUT = 60.0
# What a healthy backend needs to write a second's values. The rest goes into the checkpoint.
_SECONDS_AT_A_CHECKPOINT = 0.5
_EPOCHS_FOR_EVERY_KEY = 2


class MetricsPipeline:
    """Off rank 0 it opens no run, and sends its values through `transport`.

    Args:
        subject: None where no loop counts the steps. Then each is written, as the caller gives it.
        mode: A limit on the destinations' own modes.
    """

    def __init__(
        self,
        handles: Sequence[BackendHandle],
        progress: Progress,
        subject: planning.Subject | None = None,
        *,
        observers: Sequence[Observer] = (),
        transport: Transport | None = None,
        is_first_rank: bool = True,
        mode: str | None = None,
    ) -> None:
        self._began = time.monotonic()
        self.reporter = reporter = Reporter(strict=any(h.options.strict for h in handles))
        self.shared = SharedFacts.of(subject.trial if subject else None)
        self._timeout = max((h.options.close_timeout for h in handles), default=_DEFAULT_TIMEOUT)
        self._progress = progress
        self._saving: dict[BackendHandle, PendingMetrics] | None = None
        handles = handles if is_first_rank else ()
        opened = planning.open_runs(
            handles, progress, self.shared, subject or planning.Subject(), mode
        )
        is_given = subject is None or subject.gives_steps
        first = progress.step if progress.training else 0
        self._streams = {
            handle: BackendStream(
                worker,
                handle.options.keys,
                handle.options.every or _default_window(subject, worker.writer),
                progress.step,
                held,
                None if is_given else CurveEnds(worker.context.run.curve_ends, reporter, first),
            )
            for handle, (worker, held) in zip(handles, opened, strict=True)
        }
        self._eval_batches: Counter[str] = Counter()
        for worker, _ in opened:
            self._eval_batches |= Counter(worker.context.run.eval_batches)
        self._has_eval_batch_axis = bool(self._eval_batches)
        self._epochs = 0
        self._workers = {handle: stream.worker for handle, stream in self._streams.items()}
        self._sources = {handle: functools.partial(self._pending, handle) for handle in handles}
        for handle, source in self._sources.items():
            handle.add_source(source)
        self.recorder = recorder = Recorder(progress, reporter, takes_typed=is_first_rank)
        self.observers = Observers(observers, recorder, progress, reporter)
        self._ranks: Sender | Receiver | None = None
        if transport is not None and is_first_rank:
            self._ranks = Receiver(transport, progress, reporter, recorder)
        elif transport is not None:
            self._ranks = Sender(transport, progress.step)
        streams = list(self._streams.values())
        self._aggregator = Aggregator(
            recorder, streams, self.observers, self._ranks, progress.step, reporter
        )

    def feed_from(self, feed: Feed, interval: float) -> None:
        """Before `start`. The aggregator calls `feed` each `interval` seconds, and to flush."""
        self._aggregator.feed_from(feed, interval)

    def start(self, host_config: Config) -> None:
        """Waits for the runs, so that the user's own calls to a backend work at once."""
        self._aggregator.start()
        for worker in self._workers.values():
            deadline = max(self._began + planning.OPEN_SECONDS, time.monotonic() + 0.01)
            if not worker.wait_until_tried(deadline):
                warn(
                    f"{worker.label} is slow to open the run. Training starts anyway, and the "
                    "values are kept in memory until it is open."
                )
        for handle, worker in self._workers.items():
            # What the run has from before stays, unless this fit says otherwise.
            known = {} if self._progress.training else worker.context.run.config
            message = worker.put_config({**host_config, **handle.options.config, **known})
            worker.wait_until_tried(self._began + planning.OPEN_SECONDS, message)
            worker.context.reporter.forward_to(self.reporter)

    def log_config(self, config: Config) -> None:
        for worker in self._workers.values():
            worker.put_config(config)

    @property
    def locations(self) -> dict[Location, str]:
        """Each with the name that the run has there."""
        workers = self._workers.values()
        return {w.writer.location: w.context.run.name for w in workers if w.writer.location}

    @property
    def run_name(self) -> str | None:
        return next((worker.context.run.name for worker in self._workers.values()), None)

    @property
    def files_folder(self) -> str | None:
        """A folder of the run's own is better than one inside a backend's."""
        folders = filter(None, (worker.writer.files_folder for worker in self._workers.values()))
        return min(folders, key=lambda folder: not folder.endswith("artifacts"), default=None)

    def count_eval_batch(self, scope: Scope) -> None:
        self._eval_batches[scope.label] += 1

    def log_eval_batch(self, values: Mapping[str, Any], scope: Scope) -> None:
        """For the batch that was counted last, on an axis of such batches. Rank 0's are written."""
        if self._workers:
            self._has_eval_batch_axis = True
            named = {f"{curve_key(name, scope)}_step": value for name, value in values.items()}
            self.recorder.post(named, self._eval_batches[scope.label], ON_EVAL_BATCH_CLOCK)

    def end_epoch(self) -> None:
        self.recorder.mark_epoch_end()
        self._epochs += 1
        if self._epochs == _EPOCHS_FOR_EVERY_KEY:
            self._aggregator.after_step(self._progress.step, self._report_misspelt_patterns)
        for handle, worker in self._workers.items():
            if isinstance(handle.options.continue_run, str):
                worker.context.run.end_epoch(self._progress.step, self._progress.epoch)
                worker.save_record()

    def settle(self, timeout: float | None = None) -> None:
        """Waits until the monitors have seen all that was logged, and closes no window."""
        self._aggregator.flush(before_the_kill(timeout or self._timeout), closes_windows=False)

    @contextlib.contextmanager
    def saving(self) -> Iterator[dict[BackendHandle, PendingMetrics]]:
        """Meanwhile all the destinations' states are of one moment, for one wait."""
        if self._saving is not None:
            yield self._saving
            return
        if self._ranks is not None:
            self.recorder.mark_checkpoint()
        self.settle()
        for worker in self._workers.values() if self._has_eval_batch_axis else ():
            worker.context.run.note_eval_batches(self._eval_batches)
            worker.save_record()
        step, deadline = self._progress.step, time.monotonic() + _SECONDS_AT_A_CHECKPOINT
        self._saving = {h: stream.pending(step, deadline) for h, stream in self._streams.items()}
        try:
            yield self._saving
        finally:
            self._saving = None

    def flush(
        self, closes_windows: bool = True, awaits_retries: bool = True, ends_the_step: bool = True
    ) -> bool:
        """Waits for at most `close_timeout`. Returns whether all that was logged is delivered.

        Without `awaits_retries`, what has failed once and is being retried counts as done.
        """
        started = time.monotonic()
        done = [self._aggregator.flush(self._timeout, closes_windows, ends_the_step)]
        for worker, message in [(worker, worker.flush()) for worker in self._workers.values()]:
            wait = worker.wait if awaits_retries else worker.wait_for_first_tries
            done.append(wait(message, started + worker.context.close_timeout))
        return all(done)

    def record_a_preemption(self) -> None:
        """From any thread, for a fit that may be killed before it can close, or may yet go on."""
        for worker in self._workers.values():
            (run := copy.copy(worker.context.run)).fail(Preempted())
            in_background(functools.partial(worker.context.save_record, run))

    def close(self, error: BaseException | None, finished: bool) -> BaseException | None:
        """Returns what the run has ended with."""
        started, progress = time.monotonic(), self._progress
        if finished and (count := progress.batches_without_update):
            warn(
                f"The last {count} training batches made no optimizer update, so their values "
                "have no step and were not written. End the fit on a batch that makes an update."
            )
        error = self._aggregate_the_rest(error)
        for handle, stream in self._streams.items():
            stream.note_curve_ends()
            if progress.training and len(windows := stream.last_windows):
                handle.note_end(PendingMetrics(open_windows=windows, step=progress.step))
            if self._has_eval_batch_axis:
                stream.worker.context.run.note_eval_batches(self._eval_batches)
        if finished:
            self._report_misspelt_patterns()
        training = progress.training
        progress.end()
        first = [handle for handle in self._workers if not handle.backend.closes_last]
        last = [handle for handle in self._workers if handle.backend.closes_last]
        try:
            self._release(first, error, started)
        except KeyboardInterrupt:
            started = self._with_a_second_left()
            raise
        finally:
            # Only now, so that after a kill in the final drain the run is resumed, not branched.
            for worker in self._workers.values():
                worker.context.run.end(
                    progress.step, progress.epoch, training, finished and not error
                )
            self.shared.locations.update(self.locations)
            # Another backend may have used up the time, and the summary needs only a moment.
            self._release(last, error, max(started, self._with_a_second_left()))
            for worker in self._workers.values():
                save_record(worker, started)
        return error

    def _report_misspelt_patterns(self) -> None:
        for stream in self._streams.values():
            stream.report_misspelt_patterns()

    def _aggregate_the_rest(self, error: BaseException | None) -> BaseException | None:
        """Returns what the run ends with, which may be another rank's error."""
        self.recorder.finish()
        if isinstance(self._ranks, Sender):
            self._ranks.end_with(error)
        if not self._aggregator.finish(before_the_kill(self._timeout), failed=error is not None):
            self.reporter.report(
                "device",
                "The last logged values could not be copied from the device within "
                f"close_timeout={self._timeout:g} s, and were not written. Check for a hung GPU "
                "kernel or collective, or raise close_timeout.",
            )
        for key, rank in self._aggregator.typed_keys_of_other_ranks().items():
            self.reporter.report(
                ("value", key),
                f"{key!r} was not logged: only rank {rank} had it, and images, histograms and "
                "other non-scalar values are taken from rank 0 alone. Log it on rank 0.",
            )
        return self._ranks.outcome(error) if isinstance(self._ranks, Receiver) else error

    def _release(
        self, handles: list[BackendHandle], error: BaseException | None, started: float
    ) -> None:
        """After Ctrl-C the others are not waited for, but each still says what it lacks."""
        waits = deque(handle.release(self._sources[handle], error) for handle in handles)
        try:
            while waits:
                waits.popleft()(started)
        finally:
            started = self._with_a_second_left()
            for wait in waits:
                wait(started)

    def _with_a_second_left(self) -> float:
        return time.monotonic() + 1 - self._timeout

    def _pending(self, handle: BackendHandle) -> PendingMetrics | None:
        if not self._progress.training:
            return None
        with self.saving() as pending:
            return pending[handle]


def _default_window(subject: planning.Subject | None, writer: Writer) -> int | None:
    """Steps that the caller gives are each written. A script's are too many for a screen."""
    return 1 if subject is None or (subject.gives_steps and writer.keeps_rows) else None
