"""Opens, flushes and closes the run of a writer that has no fit loop."""

from __future__ import annotations

import operator
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._utils import clock, shutdown
from .._utils.config import Config
from .._utils.problems import warn
from .._utils.ranks import may_be_rank_zero
from .._utils.threads import reset_after_fork
from ..backends.destination import Destination, handle_of
from ..backends.tensorboard.backend import TensorBoardBackend
from ..hooks.loop import check_log_arguments
from ..metrics.metrics_pipeline import MetricsPipeline
from ..metrics.progress import Location, Progress
from ..metrics.recording.snapshot import Part
from ..values.scalars.points import FIRST_EVALUATION

_TOO_LATE = (
    "Values that were logged while Python was shutting down, as from a __del__ method, are not "
    "written. Log them before the script ends, or from an atexit handler."
)

_runs: weakref.WeakSet[DirectRun] = weakref.WeakSet()


class DirectRun:
    """Opens at its first use, with most backends on rank 0 alone. Safe across threads.

    Args:
        is_new: Whether it counts as a fit from step 0. Otherwise it adds to what the run holds.
        on_open: Gets each new pipeline, before it starts.
    """

    def __init__(
        self,
        destinations: Iterable[Destination],
        is_new: bool,
        has_epochs: bool = False,
        mode: str | None = None,
        on_open: Callable[[MetricsPipeline], None] = lambda pipeline: None,
    ) -> None:
        self._handles = list(map(handle_of, destinations))
        self._is_new = is_new
        self._mode = mode
        self._has_epochs = has_epochs
        self._on_open = on_open
        self.is_open = self._is_forked = self._has_warned = False
        self._pipeline: MetricsPipeline | None = None
        self._lock = threading.RLock()
        _runs.add(self)

    def __getstate__(self) -> dict[str, Any]:
        return {"_handles": self._handles, "_is_new": self._is_new, "_mode": self._mode}

    def __setstate__(self, state: dict[str, Any]) -> None:
        DirectRun.__init__(self, (), state["_is_new"])
        vars(self).update(state)

    @property
    def locations(self) -> list[Location]:
        return [] if (pipeline := self._opened()) is None else list(pipeline.locations)

    def open(self) -> None:
        self._opened()

    def snapshot(self, values: Mapping[str, Any], reduce: str = "mean") -> list[Part]:
        check_log_arguments(values, reduce)
        if (pipeline := self._opened()) is None:
            return []
        with self._lock:
            return pipeline.recorder.snapshot(values, reduce)

    def write(
        self, step: int, parts: list[Part], epoch: int = 0, when: float | None = None
    ) -> None:
        with self._lock:  # Or another thread's `close` could come in between.
            if (pipeline := self._opened()) is not None:
                if parts:
                    pipeline.recorder.write_at(
                        step, epoch, clock.now() if when is None else when, parts
                    )
                pipeline.reporter.raise_pending()

    def share_charts(self, lines: Mapping[str, tuple[str, str]]) -> None:
        """In TensorBoard, each of these keys gets the given tag, in the given folder of its own."""
        for handle in self._handles:
            if isinstance(handle.backend, TensorBoardBackend):
                handle.backend.lines.update(lines)

    def write_config(self, config: Config) -> None:
        with self._lock:
            if (pipeline := self._opened()) is not None:
                pipeline.log_config(config)

    def flush(self, awaits_retries: bool = True) -> bool:
        """Whether all was delivered in time."""
        self._abandon_if_python_has_ended()
        with self._lock:  # It waits for another thread's `close`, but holds up no write.
            pipeline = self._pipeline if self.is_open else None
        if pipeline is None:
            return True
        delivered = pipeline.flush(awaits_retries=awaits_retries)
        pipeline.reporter.raise_pending()
        return delivered

    def close(self, error: BaseException | None = None) -> None:
        """A later write opens the run again."""
        self._abandon_if_python_has_ended()
        with self._lock:
            if not self.is_open:
                return
            pipeline, self._pipeline, self.is_open = self._pipeline, None, False
            shutdown.forget(self.close)
            if pipeline is not None:
                pipeline.close(error, finished=error is None)
                pipeline.reporter.end(may_raise=error is None)

    def leave_to_the_parent(self) -> None:
        """For a forked child, which has none of the threads, not even one that held the lock."""
        self._is_forked |= self._pipeline is not None
        self.is_open, self._lock = False, threading.RLock()

    def _abandon_if_python_has_ended(self) -> None:
        """As in a `__del__` at exit. No other thread runs any more, so none may be waited for."""
        if sys.is_finalizing():
            if self._pipeline is not None:
                warn(_TOO_LATE)
            self._pipeline, self._lock = None, threading.RLock()

    def _opened(self) -> MetricsPipeline | None:
        if not self.is_open:
            with self._lock:
                if not self.is_open:
                    self._open()
        return self._pipeline

    def _open(self) -> None:
        enabled = [one for one in self._handles if one.mode_under(self._mode) != "disabled"]
        is_first = may_be_rank_zero() and not self._is_forked
        handles = [one for one in enabled if is_first or one.backend.writes_in_every_process]
        if self._is_forked and handles != enabled and not self._has_warned:
            self._has_warned = True
            fate = f"reach only {handles[0].backend.label}" if handles else "are dropped"
            warn(
                f"Values logged in this forked process {fate}, because the writer belongs to its "
                "parent. Create a writer in each process."
            )
        self._pipeline = None
        if handles and sys.is_finalizing():  # A new thread would never start.
            warn(_TOO_LATE)
        elif handles:
            progress = Progress(training=self._is_new, has_epochs=self._has_epochs)
            self._pipeline = MetricsPipeline(handles, progress, mode=self._mode)
            self._on_open(self._pipeline)
            shutdown.close_at_exit(self.close)
            self._pipeline.start({})
        self.is_open = True


def checked_step(step: Any) -> int:
    try:
        number = operator.index(step)
    except TypeError:
        raise TypeError(
            f"step={step!r} is not a whole number. Pass the step first, as an int."
        ) from None
    if not 0 <= number < FIRST_EVALUATION:
        raise ValueError(f"step={number} is not from 0 to {FIRST_EVALUATION - 1:,}.")
    return number


def as_destinations(argument: str, given: object) -> list[Destination]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    found: list[Any] = list(given) if several else [given]  # type: ignore[call-overload]
    for item in found:
        if not isinstance(item, Destination):
            raise TypeError(
                f"{argument} holds {item!r}, which is not a logging destination. Pass what "
                "build_writer() returns, or objects such as WandbCallback()."
            )
    return list({id(item): item for item in found}.values())


def _leave_all_to_the_parent() -> None:
    for run in _runs:
        run.leave_to_the_parent()


reset_after_fork(_leave_all_to_the_parent)
