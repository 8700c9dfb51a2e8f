"""The meaning of `every=`: a number of steps, or a duration."""

import datetime
import numbers
import re
from abc import ABC, abstractmethod

_DURATION = re.compile(r"\s*(\d+(?:\.\d*)?|\.\d+)\s*(ms|s|m|min|h)\s*")
_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}


class Trigger(ABC):
    """Decides at which steps something is due. The time is passed in, so tests never sleep."""

    @abstractmethod
    def fires(self, step: int, now: float) -> bool:
        """Called for each step in order, and again for the last step while no other comes."""

    @staticmethod
    def parse(every: int | str) -> "Trigger":
        expected = 'a number of steps, such as every=50, or a duration, such as every="30s"'
        if isinstance(every, str):
            match = _DURATION.fullmatch(every)
            if match is None or float(match[1]) == 0:
                raise ValueError(
                    f"every={every!r} is not a duration above zero in ms, s, m or h. "
                    f"Pass {expected}."
                )
            return TimeTrigger(float(match[1]) * _SECONDS[match[2]])
        if isinstance(every, bool) or not isinstance(every, numbers.Integral):
            raise TypeError(f"every={every!r} is a {type(every).__name__}. Pass {expected}.")
        if every < 1:
            raise ValueError(f"every={every} is below 1. Pass {expected}.")
        return StepTrigger(int(every))


def seconds_of(argument: str, duration: object) -> float:
    if isinstance(duration, datetime.timedelta) and duration.total_seconds() > 0:
        return duration.total_seconds()
    match = _DURATION.fullmatch(duration) if isinstance(duration, str) else None
    if match is None or float(match[1]) == 0:
        raise ValueError(f'{argument}={duration!r} is not a duration, such as "10m".')
    return float(match[1]) * _SECONDS[match[2]]


class StepTrigger(Trigger):
    """Fires at multiples of `steps`, so a resumed run keeps the same windows.

    Where a loop skips a multiple, it fires at the next step that comes.
    """

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self._last: int | None = None

    def fires(self, step: int, now: float) -> bool:
        before = step - 1 if self._last is None or self._last >= step else self._last
        self._last = step
        return step // self.steps > before // self.steps

    def is_far(self, steps: int, seconds: float) -> bool:
        """Whether this distance from the last firing is enough."""
        return abs(steps) >= self.steps


class TimeTrigger(Trigger):
    """Fires once `seconds` have passed since it last fired, or since its first step."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._since: float | None = None

    def fires(self, step: int, now: float) -> bool:
        if self._since is None:
            self._since = now
        if not self.is_far(0, now - self._since):
            return False
        self._since = now
        return True

    def is_far(self, steps: int, seconds: float) -> bool:
        # abs(): a wall clock that is set back must not hold a window open for that long.
        return abs(seconds) >= self.seconds

    def restart(self, now: float) -> None:
        self._since = now
