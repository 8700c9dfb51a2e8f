"""One run that `MetricWriter`, `global_stats` or `replay` writes to."""

import operator
import os
import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any

from .._utils import clock, shutdown
from .._utils.config import Config
from .._utils.problems import warn
from .._utils.ranks import may_be_rank_zero
from ..backends.destination import Destination
from ..hooks.loop import check_log_arguments
from ..pipeline.metrics_pipeline import Session
from ..pipeline.progress import Location, Progress
from ..pipeline.recording.snapshot import Part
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
        self._outlets = [destination._outlet for destination in destinations]
        self._is_new = is_new
        self._mode = mode
        self._has_warned = False
        self._has_epochs = has_epochs
        self._session: Session | None = None
        self._pid: int | None = None
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return {"_outlets": self._outlets, "_is_new": self._is_new, "_mode": self._mode}

    def __setstate__(self, state: dict[str, Any]) -> None:
        DirectRun.__init__(self, (), state["_is_new"])
        vars(self).update(state)

    @property
    def is_open(self) -> bool:
        return self._pid is not None

    @property
    def locations(self) -> list[Location]:
        return [] if (session := self._opened()) is None else session.locations

    def snapshot(self, values: Mapping[str, Any], reduce: str = "mean") -> list[Part]:
        check_log_arguments(values, reduce)
        if (session := self._opened()) is None:
            return []
        with self._lock:
            return session.recorder.snapshot(values, reduce)

    def write(
        self, step: int, parts: list[Part], epoch: int = 0, when: float | None = None
    ) -> None:
        if (session := self._opened()) is not None:
            if parts:
                session.recorder.write_at(step, epoch, clock.now() if when is None else when, parts)
            session.reporter.raise_pending()

    def write_config(self, config: Config) -> None:
        if (session := self._opened()) is not None:
            session.log_config(config)

    def flush(self) -> bool:
        """Whether all was delivered in time."""
        if not self.is_open or (session := self._opened()) is None:
            return True
        delivered = session.flush()
        session.reporter.raise_pending()
        return delivered

    def close(self, error: BaseException | None = None) -> None:
        """A later write opens the run again."""
        if self._pid != os.getpid():
            return
        with self._lock:
            session, self._session, self._pid = self._session, None, None
            shutdown.forget(self.close)
            if session is not None:
                session.close(error, finished=error is None)
                if error is None:
                    session.reporter.raise_pending()
                session.reporter.warn_pending()

    def _opened(self) -> Session | None:
        if self._pid is None:
            with self._lock:
                if self._pid is None:
                    self._open()
        if self._pid == os.getpid():
            return self._session
        if self._session is not None and not self._has_warned:  # It has none of the threads.
            self._has_warned = True
            warn("A forked process cannot write to its parent's writer. Give it one of its own.")
        return None

    def _open(self) -> None:
        outlets = [
            outlet for outlet in self._outlets if outlet.mode_under(self._mode) != "disabled"
        ]
        if outlets and may_be_rank_zero():
            started, progress = (
                time.monotonic(),
                Progress(training=self._is_new, has_epochs=self._has_epochs),
            )
            self._session = Session(outlets, progress, default_every=1, mode=self._mode)
            shutdown.close_at_exit(self.close)
            self._session.wait_until_open(started)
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
                f"{argument} holds {item!r}, which is no destination. Pass what build_writer() "
                "returns, or objects such as WandbCallback()."
            )
    return list({id(item): item for item in found}.values())
