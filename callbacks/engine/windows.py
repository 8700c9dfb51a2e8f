"""Windows: several steps become one point, which stands for all of them."""

import numpy as np
from numpy.typing import NDArray

from ..rules.keys import ON_EPISODE_CLOCK
from ..rules.triggers import Trigger
from .points import KEEPS_OWN_STEP, NO_POINTS, Points, in_step_order, join, split
from .reduction import merge_steps

# A finished step, and its time.
Tick = tuple[int, float]


class Windows:
    """Closes a window at each step at which the trigger fires."""

    def __init__(self, trigger: Trigger, step: int, carried: Points = NO_POINTS) -> None:
        self._trigger = trigger
        self._open = carried
        self._last_step = self._last_end = step

    @property
    def open_points(self) -> Points:
        return self._open

    def add(self, points: Points, ticks: list[Tick], now: float, last: bool) -> Points:
        """Returns the points that are ready to be written."""
        ends = [self._last_end]
        fires = self._trigger.fires
        ends += [step for step, when in ticks if fires(step, when)]
        if ticks:
            self._last_step = ticks[-1][0]
        if self._last_step > ends[-1] and (last or (not ticks and fires(self._last_step, now))):
            ends.append(self._last_step)
        self._last_end = ends[-1]
        if not len(points) and len(ends) == 1 and not (last and len(self._open)):
            return NO_POINTS

        is_late = points["step"] <= ends[0]  # Its window has closed, so it stays as it is.
        results, steps = split(points, _are_results(points) | is_late)
        steps = join(self._open, steps)
        merged = merge_steps(steps, np.searchsorted(ends, steps["step"]).clip(1))
        # What was carried over a resume waits for the next window, like the steps it came from.
        is_closed = (merged["step"] <= self._last_end) & (len(ends) > 1 or last)
        closed, self._open = split(merged, is_closed)
        if (several := closed["steps"] > 1).any():
            closed = closed.copy()
            at_end = np.take(
                ends, np.searchsorted(ends, closed["step"][several]).clip(1), mode="clip"
            )
            closed["step"][several] = closed["group"][several] = at_end
        return in_step_order(join(closed, results))


def widen(points: Points, limit: int) -> Points:
    """Merges neighbouring steps until at most `limit` points are left, or one for each key."""
    results, steps = split(points, _are_results(points))
    steps = _widen(steps, max(limit - len(results), limit // 2))
    return in_step_order(join(steps, _widen(results, limit - len(steps))))


def _are_results(points: Points) -> NDArray[np.bool_]:
    return np.asarray(KEEPS_OWN_STEP[points["key"]] | (points["epoch"] == ON_EPISODE_CLOCK))


def _widen(points: Points, limit: int) -> Points:
    if len(points) <= limit:
        return points
    width, last_step = 1, int(points["step"].max())
    while len(points) > limit and width <= last_step:
        width *= 2
        points = merge_steps(points, (points["step"] + width - 1) // width)
    return points
