"""Tells when a fit must save, to be done before its time is up."""

from .._utils import clock

_MARGIN = 1.5


class TimeLimit:
    """It leaves room for the longest step so far, with any evaluation, and for the longest save."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._began: float | None = None
        self._last_step: float | None = None
        self._longest_step = self._longest_save = 0.0

    def begin(self) -> None:
        self._began = clock.now() if self._began is None else self._began
        self._last_step = None  # The first step warms up, and tells nothing of the others.

    def note_save(self, seconds: float) -> None:
        self._longest_save = max(self._longest_save, seconds)

    def is_near_after_a_step(self) -> bool:
        now, last = clock.now(), self._last_step
        self._longest_step = max(self._longest_step, 0.0 if last is None else now - last)
        self._last_step, room = now, _MARGIN * (self._longest_step + self._longest_save)
        return self._began is not None and now - self._began + room >= self._seconds
