"""Times a step's work without waiting for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._utils import clock
from .._utils.tensors import cuda

if TYPE_CHECKING:
    import torch

Spans = tuple[tuple[Any, Any], ...]


@dataclass(slots=True)
class Lap:
    """One object, since the garbage collector counts each one that waits in the queue."""

    before_pauses: Spans
    start: Any
    end: Any
    split: Spans | None
    as_values: Callable[[float, float], list[float]]

    def __call__(self) -> list[float]:
        whole = _seconds((*self.before_pauses, (self.start, self.end)))
        return self.as_values(whole, whole if self.split is None else _seconds(self.split))


class Stopwatch:
    """On a CUDA device its marks are events, so it measures finished work and not launches."""

    def __init__(self, device: torch.device | None) -> None:
        self._device = device
        self._spans: Spans = ()
        self._start = self._mark()
        self._split: Spans | None = None

    @property
    def has_paused(self) -> bool:
        """In the lap under way."""
        return bool(self._spans)

    def set_paused(self, is_paused: bool) -> None:
        if is_paused:
            self._spans += ((self._start, self._mark()),)
        self._start = None if is_paused else self._mark()

    def split(self) -> None:
        """Notes that this rank's own work on the step is done."""
        if self._start is not None:
            self._split = (*self._spans, (self._start, self._mark()))

    @property
    def has_to_wait(self) -> bool:
        """Whether a lap does, when it is called."""
        return self._device is not None

    def lap(self, as_values: Callable[[float, float], list[float]]) -> Lap:
        """`as_values` is given the lap's seconds, and those up to its split."""
        start = end = False
        if self._start is not None:
            start, end = self._start, self._mark()
            self._start = end
        lap = Lap(self._spans, start, end, self._split, as_values)
        self._spans, self._split = (), None
        return lap

    def _mark(self) -> Any:
        if self._device is None:
            return clock.now()
        return False if cuda.capturing() else cuda.timed_event(self._device)


def _seconds(spans: Spans) -> float:
    return sum(
        max(end - start, 0.0) if isinstance(end, float | int) else cuda.seconds_between(start, end)
        for start, end in spans
        if start is not False and end is not False
    )
