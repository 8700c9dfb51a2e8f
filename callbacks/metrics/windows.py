"""Windows: several steps become one point, which stands for all of them."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.gil import sharing_the_gil
from ..values.scalars.points import (
    KEEPS_OWN_STEP,
    NO_POINTS,
    Integers,
    Points,
    in_step_order,
    join,
    split,
)
from ..values.scalars.reduction import merge_steps
from .triggers import StepTrigger, Trigger


class Ticks(NamedTuple):
    """Steps in rising order, each with the time of its last value."""

    steps: Integers = np.empty(0, np.int64)
    times: NDArray[np.float64] = np.empty(0)

    def with_later(self, steps: Integers, times: NDArray[np.float64]) -> "Ticks":
        steps, times = np.append(self.steps, steps)[::-1], np.append(self.times, times)[::-1]
        distinct, latest = np.unique(steps, return_index=True)
        return Ticks(distinct, times[latest])

    def between(self, after: int, through: float) -> "Ticks":
        chosen = slice(*np.searchsorted(self.steps, (after, through), side="right"))
        return Ticks(self.steps[chosen], self.times[chosen])


class Windows:
    """Closes a window at each step at which the trigger fires."""

    def __init__(self, trigger: Trigger, step: int, carried: Points = NO_POINTS) -> None:
        self._trigger = trigger
        self._open = carried
        self._last_step = self._last_end = step

    @property
    def open_points(self) -> Points:
        return self._open

    def close_if_overdue(self) -> Points:
        """For a resume: the checkpoint may lack the window's last step, if a rank was late."""
        trigger, steps = self._trigger, self._open["step"]
        if not (isinstance(trigger, StepTrigger) and len(steps)):
            return NO_POINTS
        last_end = self._last_step // trigger.steps * trigger.steps
        return self.close() if last_end >= steps.max() > 0 else NO_POINTS

    def close(self) -> Points:
        """Returns the open window's points, as at the end of a fit."""
        return self.add(NO_POINTS, Ticks(), 0.0, last=True)

    def add(self, points: Points, ticks: Ticks, now: float, last: bool = False) -> Points:
        """Returns the points that are ready to be written."""
        ends = [self._last_end]
        fires = self._trigger.fires
        steps_done = ticks.steps.tolist()
        are_due = sharing_the_gil(map(fires, steps_done, ticks.times.tolist()))
        ends += itertools.compress(steps_done, are_due)
        if steps_done:
            self._last_step = steps_done[-1]
        if self._last_step > ends[-1] and (
            last or (not steps_done and fires(self._last_step, now))
        ):
            ends.append(self._last_step)
        self._last_end = ends[-1]
        if not len(points) and len(ends) == 1 and not (last and len(self._open)):
            return NO_POINTS
        if 0 < len(steps_done) == len(ends) - 1 == ends[-1] - ends[0] and not len(self._open):
            return points  # Each window is one step.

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
    return np.asarray(KEEPS_OWN_STEP[points["key"]] | (points["epoch"] < 0))


def _widen(points: Points, limit: int) -> Points:
    if len(points) <= limit:
        return points
    width, last_step = 1, int(points["step"].max())
    while len(points) > limit and width <= last_step:
        width *= 2
        points = merge_steps(points, (points["step"] + width - 1) // width)
    return points
