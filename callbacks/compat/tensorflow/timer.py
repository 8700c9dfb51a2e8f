"""Tells when so many steps or seconds have passed, as TensorFlow's hooks ask it."""

from typing import Any

from ..._utils import clock
from ..._utils.arguments import checked_amount, checked_steps
from ...metrics.triggers import StepTrigger, TimeTrigger


class SecondOrStepTimer:
    """Is due at the first query, then by distance from its last firing, and never twice a step.

    Clocks differ across ranks, so `every_secs` must not decide a collective.
    """

    def __init__(self, every_secs: float | None = None, every_steps: int | None = None) -> None:
        self._trigger = trigger_of(every_secs=every_secs, every_steps=every_steps)
        self._last: tuple[int, float] | None = None

    def should_trigger_for_step(self, step: int) -> bool:
        if self._last is None:
            return True
        last_step, last_time = self._last
        return step != last_step and self._trigger.is_far(step - last_step, clock.now() - last_time)

    def update_last_triggered_step(self, step: int) -> tuple[float | None, int | None]:
        """Returns the seconds and the steps since the last time, or `(None, None)`."""
        last, now = self._last, clock.now()
        self._last = (step, now)
        return (None, None) if last is None else (now - last[1], step - last[0])

    def last_triggered_step(self) -> int | None:
        return None if self._last is None else self._last[0]

    def reset(self) -> None:
        self._last = None


def trigger_of(**pair: Any) -> StepTrigger | TimeTrigger:
    """Takes an argument in seconds and one in steps, in this order and under their own names."""
    (seconds_name, seconds), (steps_name, steps) = pair.items()
    if (seconds is None) == (steps is None):
        problem = "Neither is set" if steps is None else "Both are set"
        raise ValueError(f"Set exactly one of {steps_name} and {seconds_name}. {problem}.")
    if steps is None:
        return TimeTrigger(checked_amount(seconds_name, seconds))
    return StepTrigger(checked_steps(steps_name, steps))


def timer_of(**pair: Any) -> SecondOrStepTimer:
    """As `trigger_of`, so that an error names the caller's own arguments."""
    trigger_of(**pair)
    return SecondOrStepTimer(*pair.values())


def fire_if_due(timer: SecondOrStepTimer, step: int) -> bool:
    if is_due := timer.should_trigger_for_step(step):
        timer.update_last_triggered_step(step)
    return is_due
