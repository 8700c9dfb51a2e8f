"""One run that `MetricWriter`, `global_stats` or `replay` writes to."""

from __future__ import annotations

import operator
import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from .._utils import clock, shutdown
from .._utils.config import Config
from .._utils.problems import warn
from .._utils.ranks import may_be_rank_zero
from ..backends.destination import Destination, handle_of
from ..backends.tensorboard.backend import TensorBoardBackend
from ..hooks.loop import check_log_arguments
from ..metrics.metrics_pipeline import MetricsPipeline
from ..metrics.progress import Location, Progress
from ..metrics.recording.snapshot import Part
from ..values.scalars.points import FIRST_EVALUATION


class DirectRun:
    """Opens at its first use, on rank 0 alone. Safe across threads.

    Args:
        is_new: Whether it counts as a fit from step 0. Otherwise it adds to what the run holds.
    """

    def __init__(
        self,
        destinations: Iterable[Destination],
        is_new: bool,
        has_epochs: bool = False,
        mode: str | None = None,
    ) -> None:
        self._handles = list(map(handle_of, destinations))
        self._is_new = is_new
        self._mode = mode
        self._has_warned = False
        self._has_epochs = has_epochs
        self._pipeline: MetricsPipeline | None = None
        self._pid: int | None = None
        self._locks: dict[int, threading.RLock] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"_handles": self._handles, "_is_new": self._is_new, "_mode": self._mode}

    def __setstate__(self, state: dict[str, Any]) -> None:
        DirectRun.__init__(self, (), state["_is_new"])
        vars(self).update(state)

    @property
    def _lock(self) -> threading.RLock:
        """One for each process, since a fork may come while another thread holds it."""
        return self._locks.get(pid := os.getpid()) or self._locks.setdefault(pid, threading.RLock())

    @property
    def is_open(self) -> bool:
        return self._pid is not None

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

    def flush(self) -> bool:
        """Whether all was delivered in time."""
        with self._lock:  # It waits for another thread's `close`, but holds up no write.
            pipeline = self._opened() if self.is_open else None
        if pipeline is None:
            return True
        delivered = pipeline.flush()
        pipeline.reporter.raise_pending()
        return delivered

    def close(self, error: BaseException | None = None) -> None:
        """A later write opens the run again."""
        with self._lock:
            if self._pid != os.getpid():
                return
            pipeline, self._pipeline, self._pid = self._pipeline, None, None
            shutdown.forget(self.close)
            if pipeline is not None:
                pipeline.close(error, finished=error is None)
                pipeline.reporter.end(may_raise=error is None)

    def _opened(self) -> MetricsPipeline | None:
        if self._pid is None:
            with self._lock:
                if self._pid is None:
                    self._open()
        if self._pid == os.getpid():
            return self._pipeline
        if self._pipeline is not None and not self._has_warned:  # It has none of the threads.
            self._has_warned = True
            warn(
                "Values logged in this forked process are dropped, because the writer belongs to "
                "its parent. Create a writer in each process."
            )
        return None

    def _open(self) -> None:
        handles = [one for one in self._handles if one.mode_under(self._mode) != "disabled"]
        if handles and may_be_rank_zero():
            progress = Progress(training=self._is_new, has_epochs=self._has_epochs)
            self._pipeline = MetricsPipeline(handles, progress, mode=self._mode)
            shutdown.close_at_exit(self.close)
            self._pipeline.start({})
        self._pid = os.getpid()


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
