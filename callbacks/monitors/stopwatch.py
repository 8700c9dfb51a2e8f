"""Times a step's work without waiting for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._utils import clock
from .._utils.tensors import cuda

if TYPE_CHECKING:
    import torch


class Stopwatch:
    """On a CUDA device its marks are events, so it measures finished work and not launches."""

    def __init__(self, device: torch.device | None) -> None:
        self._device = device
        self._spans: list[tuple[Any, Any]] = []
        self._start = self._mark()
        self._split: list[tuple[Any, Any]] | None = None

    @property
    def has_paused(self) -> bool:
        """In the lap under way."""
        return bool(self._spans)

    def set_paused(self, is_paused: bool) -> None:
        if is_paused:
            self._spans.append((self._start, self._mark()))
        self._start = None if is_paused else self._mark()

    def split(self) -> None:
        """Notes that this rank's own work on the step is done."""
        if self._start is not None:
            self._split = [*self._spans, (self._start, self._mark())]

    def lap(self) -> Callable[[], tuple[float, float]]:
        """Returns what gives the lap's seconds, and those up to its split. Only that waits."""
        spans, split, self._spans, self._split = self._spans, self._split, [], None
        if self._start is not None:
            spans.append((self._start, end := self._mark()))
            self._start = end
        return lambda: (whole := _seconds(spans), whole if split is None else _seconds(split))

    def _mark(self) -> Any:
        if self._device is None:
            return clock.now()
        return False if cuda.capturing() else cuda.timed_event(self._device)


def _seconds(spans: list[tuple[Any, Any]]) -> float:
    return sum(
        max(end - start, 0.0) if isinstance(end, float | int) else cuda.seconds_between(start, end)
        for start, end in spans
        if start is not False and end is not False
    )
