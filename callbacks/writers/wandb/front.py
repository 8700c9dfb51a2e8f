"""Takes a script's calls to the real run, TensorBoard and the datatables, in the background."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._utils import clock, shutdown
from ..._utils.config import flatten_config
from ..._utils.problems import describe
from ..._utils.wrapping import wrap_method
from ...backends.datatable.callback import DatatableCallback
from ...backends.destination import Destination, handle_of
from ...backends.shared.names import safe_name
from ...backends.tensorboard.callback import TensorBoardCallback
from ...hooks.callback import Callback
from ...hooks.fit import Fit
from ...hooks.hooks import Hooks
from ...metrics.aggregation.aggregator import INTERVAL
from ...metrics.export.messages import Message
from ...metrics.export.worker import ExportWorker
from ...metrics.recording.captures import Capture, QueuedItem
from ...metrics.recording.recorder import Recorder
from ..script_run import ScriptRun, StepCursor, given_step
from .calls import CallQueue
from .local_values import LocalValues
from .private import ALL_LOGS
from .real_run import TIMEOUT, RealRun
from .sending import Calls, RealRunBackend

if TYPE_CHECKING:
    from wandb.sdk.wandb_run import Run

_SECONDS_FOR_MEDIA = 10.0


class _Aside(Hooks):
    def _become_current(self, fit: Fit) -> None:
        """`callbacks.log` is for the script's training loops, and would not reach W&B here."""


class _LocalRun(ScriptRun):
    hooks_type = _Aside


class Front:
    """One run of a script. Each call waits in one queue, also from code that imports W&B itself."""

    def __init__(self, run: RealRun, monitors: Sequence[Callback]) -> None:
        self.run, self._reporter = run, run.reporter
        self.is_finished = False
        self._calls, self._local_values = CallQueue(run.reporter), LocalValues()
        self._cursor = StepCursor(run.next_step())
        self._sender = Destination(RealRunBackend(run), exclude="*", close_timeout=TIMEOUT)
        self._local = _LocalRun([self._sender, *_local_copies(run.real), *monitors], "wandb.log")
        self._fit: Fit | None = None
        self._has_unsent = False
        self._flush: Message | None = None  # The last that was waited for.
        self._lock = threading.RLock()
        run.on_start = self._stand_before
        self._stand_before(run.real)
        self.note_config()
        self._local.open()
        if self._local.has_begun:
            self._begin(None)
        shutdown.close_at_exit(self._close_at_exit)

    @property
    def is_passing(self) -> bool:
        """Whether calls go straight to W&B, which then does with them what it always does."""
        return self.is_finished or not self.run.is_called_by_the_script

    def log(self, data: Mapping[str, Any], step: Any = None, commit: bool | None = None) -> None:
        if self.is_passing or not (type(data) is dict or isinstance(data, Mapping)):
            self.run.real.log(data, step, commit)  # type: ignore[arg-type]
        else:
            self._add(data, given_step(step, self._reporter), commit, time.time())

    def update_summary(self, data: Mapping[str, Any]) -> None:
        if self.is_passing:
            self.run.real.summary.update(data)  # type: ignore[arg-type]
        else:
            self._add(data, None, None, None)

    def note_config(self, keys: Iterable[str] | None = None) -> None:
        """Copies those of W&B's settings, or all."""
        if not self.is_passing:
            config = self.run.real.config
            chosen = config.keys() if keys is None else filter(config.__contains__, keys)
            self._local.log_config(flatten_config({key: config[key] for key in chosen}))

    def in_order(self, work: Callable[[Run], Any]) -> Any:
        """Does it on the real run, once that has had every earlier call."""
        self.catch_up()
        return self.guarded(work)

    def guarded(self, work: Callable[[Run], Any]) -> Any:
        """If W&B's service has failed, it is done on the reopened run."""
        for is_last_try in (False, True):
            try:
                return work(self.run.real)
            except Exception as error:
                if self.is_passing or not self.run.note_fault(error):
                    raise
                if is_last_try:
                    self._reporter.report(
                        "skipped",
                        f"A call to W&B was skipped, because its service fails ({describe(error)})."
                        " Training goes on, and TensorBoard and the datatables get every step.",
                    )
                else:
                    self.update_summary({})  # The worker reopens the run at its next call.
                    self.catch_up()
        return None

    def catch_up(self, seconds: float = TIMEOUT) -> bool:
        """Waits until W&B has had each call so far, or is failing. False if the time is up."""
        if self.is_passing:
            return True
        with self._lock:
            worker = handle_of(self._sender).worker
            if not self._has_unsent or self._fit is None or worker is None:
                return True
            self._has_unsent = False
            self._fit.settle()
            self._flush = worker.flush()
            return worker.wait_for_first_tries(self._flush, time.monotonic() + seconds)

    def finish(self, finish: Callable[[], object], error: BaseException | None) -> None:
        """`finish` ends the real run, after all that was logged."""
        if self.is_passing:
            finish()
            return
        real = self.run.real
        try:
            self.guarded(lambda real: real.status())  # A dead service has lost the last rows.
            self.close(error)
        finally:
            is_same = real is self.run.real  # Or the last calls have found it broken.
            reopened = functools.partial(self.run.real.finish, int(error is not None))
            self.run.finish(finish if is_same else reopened)

    def _add(
        self, data: Mapping[str, Any], step: int | None, commit: bool | None, when: float | None
    ) -> None:
        if self._fit is None or not self._fit.is_open:
            self._begin(step)
        has_media = self._calls.add(data, step, commit, when)
        self._has_unsent = True
        if has_media:
            self._await_media()

    def _await_media(self) -> None:
        """The script may change it, or its file, at once. An outage costs only one wait."""
        is_stuck = self._flush is not None and not self._flush.done.is_set()
        if is_stuck or not self.catch_up(_SECONDS_FOR_MEDIA):
            self._has_unsent = True
            self._reporter.report(
                "media",
                "W&B is not taking calls, so wandb.log no longer waits for it to read images and "
                "other media. Until it has caught up, change none that you have logged, nor their "
                "files.",
            )

    def _begin(self, step: int | None) -> None:
        with self._lock:
            fit = self._local.fit_from(self._cursor.step if step is None else step)
            if (pipeline := fit.pipeline) is not None and (
                worker := handle_of(self._sender).worker
            ):
                pipeline.feed_from(
                    functools.partial(self._feed, worker, pipeline.recorder), INTERVAL
                )
            self._fit = fit
            shutdown.close_at_exit(self._close_at_exit)

    def _feed(self, worker: ExportWorker, recorder: Recorder) -> Iterator[None]:
        """On the aggregator's thread."""
        for number, calls in enumerate(self._calls.take()):
            if number:
                yield
            steps: list[int] = []
            for call in calls:
                if call.time is None:
                    steps.append(self._cursor.step)
                    continue
                steps.append(step := self._cursor.place(call.step, call.commit))
                # Before W&B has it, since that moves the files of its media.
                parts = recorder.snapshot(self._local_values.of(call.values), "mean")
                recorder.write_at(step, 0, call.time, parts)
            capture = Capture(Calls.kind, Calls(steps, calls), self._reporter)
            worker.put_item(QueuedItem(0, steps[0], 0, clock.now(), capture))

    def _stand_before(self, real: Run) -> None:
        wrap_method(real, "finish", self._finish_of_others)
        if ALL_LOGS.verify(real):
            wrap_method(real, ALL_LOGS.names[0], self._log_of_others)

    def _log_of_others(
        self, original: Callable[..., None], data: Any, step: Any = None, commit: Any = None
    ) -> None:
        if self.is_passing or not isinstance(data, Mapping):
            original(data, step, commit)
        else:
            self.log(data, step, commit)

    def _finish_of_others(self, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        code = args[0] if args else kwargs.get("exit_code")
        self.finish(
            functools.partial(original, *args, **kwargs), SystemExit(code) if code else None
        )

    def close(self, error: BaseException | None) -> None:
        """Delivers what waits. Later calls go straight to W&B."""
        shutdown.forget(self._close_at_exit)
        try:
            self.note_config()  # Other code may have changed it through the real module.
            self._local.finish(error)
        finally:
            self.is_finished = True

    def _close_at_exit(self, error: BaseException | None) -> None:
        """W&B's own exit handler comes next, and knows the exit code."""
        self.close(error)
        self.run.uploads.wait(self.run.real)


def _local_copies(real: Run) -> list[Callback]:
    """In `runs`, beside W&B's folder, under a name that a resumed run finds again."""
    root = Path(real.settings.root_dir, "runs")
    name = safe_name(f"{real.name}-{real.id}" if real.name else real.id, r"[^\w .=,+@-]")
    naming: dict[str, Any] = {"continue_run" if (root / name).exists() else "name": name}
    return [TensorBoardCallback(root, **naming), DatatableCallback(root, **naming)]
