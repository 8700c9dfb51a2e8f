"""Enters one fit's timeline into its run's ledger."""

from dataclasses import replace
from typing import NamedTuple

from ..hooks.timeline import CALLBACKS, COMPUTE, DATA, EVAL, SAVING, Timeline
from ..runs import time_ledger
from ..runs.time_ledger import TimeLedger


class _Corrections(NamedTuple):
    """Seconds that the timeline has under another activity than their own."""

    steps_in_saves: float = 0.0
    startup_in_steps: float = 0.0


class AttemptTime:
    """Only `ledger` may be called off the training thread.

    Args:
        earlier: The run's ledger up to this moment.
        shows_data_waits: If not, the time between two batches is a part of the steps.
    """

    def __init__(self, earlier: TimeLedger, timeline: Timeline, shows_data_waits: bool) -> None:
        self.updates = 0
        self._earlier, self._timeline = earlier, timeline
        self._shows_data_waits = shows_data_waits
        self._before = timeline.so_far()
        self._in_steps_before = self._in_steps(self._before)
        # The last step, and the timeline's seconds in steps by then.
        self._last = (earlier.step, 0.0)
        self._step_seconds = 0.0
        self._saves, self._saving, self._blurred = 0, self._before[SAVING], timeline.blurred_steps
        self._corrections = _Corrections()
        self._is_marked = False

    def end_step(self, step: int) -> None:
        timeline = self._timeline
        in_steps = self._in_steps(timeline.seconds) - self._in_steps_before
        seconds = in_steps - self._last[1]
        if timeline.seconds[SAVING] != self._saving:
            seconds += self._end_save(seconds)
        self.updates += 1
        if self.updates == 2 and not self._is_marked:
            # What the first step took longer went into compiling, and into filling the loader.
            startup = max(self._step_seconds - seconds, 0.0)
            self._corrections = self._corrections._replace(startup_in_steps=startup)
        self._last, self._step_seconds = (step, in_steps), seconds

    def mark(self) -> None:
        """For a step that a later attempt may go back to. Its seconds are final from here on."""
        self._is_marked = self.updates > 0
        self._earlier = self._earlier.with_marks((self._last[0], self._kept(self._last[1])))

    def ledger(self, has_ended: bool = False) -> TimeLedger:
        earlier, (step, at_step), corrections = self._earlier, self._last, self._corrections
        timeline, now = self._timeline, self._timeline.so_far()
        spent = {activity: now[activity] - self._before[activity] for activity in now}
        # A loop may save or evaluate without a word, so neither is known to be zero.
        lost = {time_ledger.STARTUP: corrections.startup_in_steps}
        if spent[SAVING]:
            lost[time_ledger.SAVING] = spent[SAVING] - corrections.steps_in_saves
        if spent[EVAL]:
            lost[time_ledger.EVAL] = spent[EVAL]
        if self._shows_data_waits and timeline.announces_batches:
            lost[time_ledger.DATA] = spent[DATA]
        return replace(
            earlier.with_lost(lost).with_marks((step, self._kept(at_step))),
            until=earlier.until + sum(spent.values()),
            kept=self._kept(self._in_steps(spent)),
            saves=earlier.saves + self._saves + (now[SAVING] != self._saving),
            has_ended=has_ended,
        )

    def _in_steps(self, seconds: dict[str, float]) -> float:
        in_steps = seconds[COMPUTE] + seconds[CALLBACKS]
        return in_steps if self._shows_data_waits else in_steps + seconds[DATA]

    def _kept(self, in_steps: float) -> float:
        gained, given = self._corrections
        return self._earlier.kept + in_steps + gained - given

    def _end_save(self, seen: float) -> float:
        """Returns how much of the save was really the step after it, of which `seen` was timed.

        In a loop that announces no batch, that step is taken to be as long as the one before.
        """
        timeline, hidden = self._timeline, 0.0
        saving = timeline.seconds[SAVING] - self._saving
        if timeline.blurred_steps != self._blurred:
            hidden = min(max(self._step_seconds - seen, 0.0), saving)
            total = self._corrections.steps_in_saves + hidden
            self._corrections = self._corrections._replace(steps_in_saves=total)
        self._saves, self._saving = self._saves + 1, timeline.seconds[SAVING]
        self._blurred = timeline.blurred_steps
        return hidden
