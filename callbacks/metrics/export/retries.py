"""The one retry policy, for every message of every backend."""

import math
from collections.abc import Hashable
from typing import NamedTuple

from ..._utils.retrying import RefusedError, asked_wait, is_garbled_answer, may_be_refusal

_FIRST_PAUSE, LONGEST_PAUSE, _LONGEST_WHEN_AWAITED = 0.1, 10.0, 0.25
# How long anyone waits for a message whose failure is likely to be its own.
_SECONDS_FOR_A_STRAGGLER = 3.0


def patience_with(error: Exception | None) -> float:
    """The seconds for which a flush or the end waits for a retry, within `close_timeout`."""
    if isinstance(error, RefusedError):
        return 0.0
    is_likely_final = may_be_refusal(error) and not is_garbled_answer(error)
    return _SECONDS_FOR_A_STRAGGLER if is_likely_final else math.inf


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
        self._quiet_until = 0.0

    @property
    def errors(self) -> dict[Hashable, Exception]:
        """What each topic is failing with."""
        return {topic: failure.error for topic, failure in self._failures.items()}

    def seconds_of_quiet(self, now: float) -> float:
        """A service that has asked for a pause gets no message of any topic, whoever waits."""
        return self._quiet_until - now

    def note_failure(self, topic: Hashable, error: Exception, now: float) -> None:
        self._quiet_until = now + asked_wait(error)
        earlier = self._failures.get(topic)
        pause = min(earlier.pause * 2, LONGEST_PAUSE) if earlier else _FIRST_PAUSE
        is_same = earlier and patience_with(earlier.error) == patience_with(error)
        self._failures[topic] = _Failure(
            earlier.first if earlier and is_same else now, now, pause, error
        )

    def note_success(self, topic: Hashable, took_rows: bool, now: float) -> None:
        self._failures.pop(topic, None)
        if took_rows:
            self._rows_taken_at = now

    def waits(self, now: float, is_awaited: bool) -> dict[Hashable, float]:
        """The seconds until the next try, for each topic that has any left."""
        longest = _LONGEST_WHEN_AWAITED if is_awaited else LONGEST_PAUSE
        left = {t: f.last + min(f.pause, longest) - now for t, f in self._failures.items()}
        return {topic: seconds for topic, seconds in left.items() if seconds > 0}

    def has_used_up_patience(self, topic: Hashable, now: float) -> bool:
        failure = self._failures.get(topic)
        return failure is not None and now - failure.first >= patience_with(failure.error)

    def is_hopeless(self, topic: Hashable, seconds_since_the_end: float) -> bool:
        """Whether the fault is the message's own, since later rows got through."""
        is_overtaken = self._failures[topic].first < self._rows_taken_at
        return is_overtaken and seconds_since_the_end > _SECONDS_FOR_A_STRAGGLER
