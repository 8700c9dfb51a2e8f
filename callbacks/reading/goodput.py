"""A run's goodput, as figures and as a sentence."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from ..backends.stdout.text import duration
from ..runs import time_ledger
from ..runs.run import Run
from ..runs.time_ledger import CAUSES, DOWN, REPEATED, SAVING, UNKNOWN, TimeLedger
from ..values.value import counted

_WORDS = {
    DOWN: "down",
    time_ledger.STARTUP: "starting up",
    REPEATED: "on repeated steps",
    SAVING: "saving",
    time_ledger.EVAL: "evaluating",
    time_ledger.DATA: "waiting for data",
    UNKNOWN: "of which the run has no record",
}
_LEAST_SECONDS_TOLD = 0.05


@dataclass(frozen=True)
class GoodputReport:
    """What a run's wall time went into, over all of its attempts. `str` gives it in words.

    Attributes:
        wall_seconds: Since the run first began. It is `kept_seconds` plus all of `lost_seconds`.
        kept_seconds: In the steps that no resume went back over.
        lost_seconds: By cause: `down`, `startup`, `repeated`, `saving`, `eval` and `data`. One that
            is not known is absent. If a resume found no record of the run, `unknown` takes the
            place of `down` and `repeated`.
        restarts: The resumes after a crash, a kill or a pre-emption.
        repeated_steps: Those that were trained and then lost. None if that is not known.
        best_interval: The steps between checkpoints that would have lost the least, by Young's
            formula. None unless both a save and a failure were measured.
        first_step: The step from which all this is counted.
    """

    wall_seconds: float
    kept_seconds: float
    lost_seconds: Mapping[str, float]
    restarts: int
    repeated_steps: int | None
    best_interval: int | None
    first_step: int

    @property
    def fraction(self) -> float:
        """The time in kept steps, over the wall time."""
        return self.kept_seconds / self.wall_seconds if self.wall_seconds else 0.0

    def __str__(self) -> str:
        since = f" since step {self.first_step}" if self.first_step else ""
        text = (
            f"Goodput: {self.fraction:.0%} of {duration(self.wall_seconds)}{since} went into "
            "steps that were kept"
        )
        if self.restarts:
            text += f", with {counted(self.restarts, 'restart')}"
        if self.repeated_steps:
            text += f" and {counted(self.repeated_steps, 'repeated step')}"
        ranked = sorted(self.lost_seconds.items(), key=lambda cause: -cause[1])
        if told := [f"{duration(s)} {_WORDS[c]}" for c, s in ranked if s >= _LEAST_SECONDS_TOLD]:
            text += f". Lost: {', '.join(told)}"
        if self.best_interval is not None:
            steps = counted(self.best_interval, "step") if self.best_interval > 1 else "step"
            text += f". A checkpoint every {steps} would have lost the least"
        return f"{text}."


def report_of(ledger: TimeLedger) -> GoodputReport:
    lost = {cause: max(ledger.lost[cause], 0.0) for cause in CAUSES if cause in ledger.lost}
    if is_partial := UNKNOWN in lost:
        lost[UNKNOWN] += lost.pop(DOWN, 0.0) + lost.pop(REPEATED, 0.0)
    return GoodputReport(
        wall_seconds=ledger.kept + sum(lost.values()),
        kept_seconds=ledger.kept,
        lost_seconds=lost,
        restarts=ledger.restarts,
        repeated_steps=None if is_partial else ledger.repeated_steps,
        best_interval=None if is_partial else _best_interval(ledger),
        first_step=ledger.marks[0][0],
    )


def goodput_in(record: Run) -> GoodputReport | None:
    ledger = TimeLedger.from_json(record.notes.get(time_ledger.NOTE))
    return None if ledger is None else report_of(ledger)


def _best_interval(ledger: TimeLedger) -> int | None:
    """At every n of N steps, the saves cost `save * N / n`, and each failure `n / 2` steps."""
    steps, saving = ledger.kept_steps, ledger.lost.get(SAVING, 0.0)
    if not (ledger.failures and ledger.saves and saving > 0 and steps and ledger.kept > 0):
        return None
    save_in_steps = saving / ledger.saves / (ledger.kept / steps)
    return min(max(round(math.sqrt(2 * save_in_steps * steps / ledger.failures)), 1), steps)
