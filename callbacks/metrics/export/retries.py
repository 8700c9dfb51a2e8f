"""The one retry policy, for every message of every backend."""

from collections.abc import Hashable
from typing import NamedTuple

_FIRST_PAUSE, LONGEST_PAUSE, _LONGEST_WHEN_AWAITED = 0.1, 10.0, 0.25
# At the end, for a message that fails though the backend takes rows.
_SECONDS_FOR_A_STRAGGLER = 3.0


class _Failure(NamedTuple):
    first: float
    last: float
    pause: float
    error: Exception


class Retries:
    """Pauses double. Only the wait at the end of a fit limits the number of tries."""

    def __init__(self) -> None:
        self._failures: dict[Hashable, _Failure] = {}
        self._rows_taken_at = -1.0

    @property
    def errors(self) -> dict[Hashable, Exception]:
        """What each topic is failing with."""
        return {topic: failure.error for topic, failure in self._failures.items()}

    def note_failure(self, topic: Hashable, error: Exception, now: float) -> None:
        earlier = self._failures.get(topic)
        pause = min(earlier.pause * 2, LONGEST_PAUSE) if earlier else _FIRST_PAUSE
        self._failures[topic] = _Failure(earlier.first if earlier else now, now, pause, error)

    def note_success(self, topic: Hashable, took_rows: bool, now: float) -> None:
        self._failures.pop(topic, None)
        if took_rows:
            self._rows_taken_at = now

    def waits(self, now: float, is_awaited: bool) -> dict[Hashable, float]:
        """The seconds until the next try, for each topic that has any left."""
        longest = _LONGEST_WHEN_AWAITED if is_awaited else LONGEST_PAUSE
        left = {t: f.last + min(f.pause, longest) - now for t, f in self._failures.items()}
        return {topic: seconds for topic, seconds in left.items() if seconds > 0}

    def is_hopeless(self, topic: Hashable, seconds_since_the_end: float) -> bool:
        """Whether the fault is the message's own, since later rows got through."""
        is_overtaken = self._failures[topic].first < self._rows_taken_at
        return is_overtaken and seconds_since_the_end > _SECONDS_FOR_A_STRAGGLER
