"""The default windows: just wide enough for the limits that W&B asks its users to keep."""

import math

from ...metrics.export.context import RunContext
from ...metrics.triggers import TimeTrigger, Trigger
from ...values.keys import keeps_own_step

STEPS_ONE_BY_ONE = 1_000
ROWS_A_MINUTE = 1_000
VALUES_A_MINUTE = 100_000
# W&B's figure is 500,000. The rest is for evaluations and the user's own rows.
TRAINING_ROWS = 480_000


class GuidanceTrigger(Trigger):
    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._clock = TimeTrigger(60 / ROWS_A_MINUTE)
        self._key_count = 0
        self._last_end = context.progress.step

    def fires(self, step: int, now: float) -> bool:
        if step <= STEPS_ONE_BY_ONE:
            self._clock.restart(now)
        elif step - self._last_end < self._fewest_steps(step) or not self._is_time(step, now):
            return False
        self._last_end = step
        return True

    def _is_time(self, step: int, now: float) -> bool:
        totals = self._context.totals
        if len(totals) != self._key_count:
            self._key_count = len(totals)
            # Each key may bring its min and max, and a row has its step and epoch.
            values = 3 * sum(not keeps_own_step(key) for key in totals) + 2
            self._clock.seconds = 60 * max(1 / ROWS_A_MINUTE, values / VALUES_A_MINUTE)
        return self._clock.fires(step, now)

    def _fewest_steps(self, step: int) -> int:
        total = self._context.progress.total_steps
        if total is not None and step <= total:
            return math.ceil(total / TRAINING_ROWS)
        # Widths that grow with the square of the step give a bounded number of rows for any length.
        return math.ceil((2 * step / TRAINING_ROWS) ** 2)
