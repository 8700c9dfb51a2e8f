"""How often lines are printed, unless the user has set `every=`."""

from collections import defaultdict
from collections.abc import Callable

from ...metrics.triggers import TimeTrigger, Trigger

FRAME_SECONDS = 0.5
_SHORTEST_GAP, LONGEST_GAP = 2.0, 30.0
_STEPS_IN_A_ROW = 10


class ReadableTrigger(Trigger):
    """The first step at once. Then twice a second in the live view, or lines that grow rarer."""

    def __init__(self, is_live: Callable[[], bool]) -> None:
        self._is_live = is_live
        self._clock = TimeTrigger(0.0)
        self._began: float | None = None

    def fires(self, step: int, now: float) -> bool:
        if not self._clock.fires(step, now):
            return False
        if self._began is None:
            self._began = now
        gap = min(max((now - self._began) / 4, _SHORTEST_GAP), LONGEST_GAP)
        self._clock.seconds = FRAME_SECONDS if self._is_live() else gap
        return True


class ResultPace:
    """Each result prints, unless its key gets one at step after step, as at each boosting round."""

    def __init__(self) -> None:
        self._streaks: dict[str, tuple[int, int]] = {}  # The first step and the last.
        self._triggers: dict[str, Trigger] = defaultdict(lambda: ReadableTrigger(lambda: False))

    def shows(self, key: str, step: int, now: float) -> bool:
        first, last = self._streaks.get(key, (step, step))
        first = first if step == last + 1 else step
        self._streaks[key] = (first, step)
        return step - first < _STEPS_IN_A_ROW or self._triggers[key].fires(step, now)
