"""Where a run's wall time has gone, over all of its attempts."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

NOTE, VERSION = "goodput", 1
# `unknown` is what passed between a checkpoint and the next attempt, where no record tells of it.
DOWN, STARTUP, REPEATED, SAVING, EVAL, DATA, UNKNOWN = CAUSES = (
    *("down", "startup", "repeated", "saving", "eval", "data", "unknown"),
)
_MOST_MARKS = 50
_CLOCKS_MAY_DIFFER = 2.0  # Seconds, between two machines.

# A step, and the seconds of the kept steps up to it.
Mark = tuple[int, float]


@dataclass(frozen=True)
class TimeLedger:
    """It is kept in the run's record and in each checkpoint. Every second is in it exactly once.

    Attributes:
        run, attempt: The run's id, and the attempt that wrote this.
        until: The time up to which it counts.
        marks: From the step at which counting began to the last one trained.
        kept: The seconds in steps that no resume has gone back over so far.
        lost: The other seconds, by cause. A cause that was never seen is absent.
        failures: The restarts that more frequent checkpoints would have made cheaper.
        has_ended: Whether its fit lived to say that it was over.
    """

    run: str
    attempt: int
    until: float
    marks: tuple[Mark, ...]
    kept: float = 0.0
    lost: Mapping[str, float] = field(default_factory=dict)
    restarts: int = 0
    failures: int = 0
    repeated_steps: int = 0
    saves: int = 0
    has_ended: bool = False

    @property
    def step(self) -> int:
        return self.marks[-1][0]

    @property
    def kept_steps(self) -> int:
        return self.step - self.marks[0][0]

    def with_lost(self, seconds: Mapping[str, float]) -> "TimeLedger":
        added = {cause: self.lost.get(cause, 0.0) + part for cause, part in seconds.items()}
        return replace(self, lost={**self.lost, **added})

    def after(self, cause: str, seconds: float) -> "TimeLedger":
        return replace(self.with_lost({cause: max(seconds, 0.0)}), until=self.until + seconds)

    def with_marks(self, *new: Mark) -> "TimeLedger":
        first, *later = dict((*self.marks, *new)).items()
        return replace(self, marks=(first, *later[-_MOST_MARKS:]))

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **asdict(self), "marks": list(map(list, self.marks))}

    @classmethod
    def from_json(cls, stored: object) -> "TimeLedger | None":
        """None for anything but a ledger of this version."""
        if not isinstance(stored, Mapping) or stored.get("version") != VERSION:
            return None
        try:
            fields = {name: stored[name] for name in cls.__dataclass_fields__}
            marks = tuple((int(step), float(seconds)) for step, seconds in stored["marks"])
        except (KeyError, TypeError, ValueError):
            return None
        return cls(**{**fields, "marks": marks}) if marks else None


def resumed(
    recorded: TimeLedger | None,
    saved: TimeLedger | None,
    attempt: int,
    step: int,
    now: float,
    process_start: float,
) -> TimeLedger | None:
    """The ledger with which a fit goes on from `step`, or None if the run has none yet.

    Args:
        recorded, saved: Those of the run's record, and of the checkpoint.
    """
    known = [one for one in (recorded, saved) if one is not None]
    if not known:
        return None
    last = max(known, key=lambda one: (one.attempt, one.until))
    gap, restarts = max(now - last.until, 0.0), max(attempt - last.attempt, 0)
    # A process that was there all along has not been starting up all that time.
    is_new = process_start >= last.until - _CLOCKS_MAY_DIFFER * bool(restarts)
    startup = min(max(now - process_start, 0.0), gap) if is_new else 0.0
    idle, trained = gap - startup, last
    if saved is not None and saved.step == step:
        marks = saved.marks  # Perhaps of steps that an earlier resume had gone back over.
    else:
        if step > last.step:  # A kill came before the record had heard of these steps.
            pace = last.kept / last.kept_steps if last.kept_steps else 0.0
            unheard = min((step - last.step) * pace, idle)
            idle, kept = idle - unheard, last.kept + unheard
            trained = replace(last, kept=kept).with_marks((step, kept))
        marks = trained.marks
    steps, seconds = zip(*marks, strict=True)
    has_lost_nothing = step == last.step and not restarts
    kept = last.kept if has_lost_nothing else float(np.interp(step, steps, seconds))
    is_recorded = recorded is not None and recorded.attempt >= last.attempt
    lost = {DOWN if is_recorded else UNKNOWN: idle, STARTUP: startup, REPEATED: trained.kept - kept}
    return replace(
        last.with_lost(lost),
        attempt=attempt,
        until=now,
        marks=(*(mark for mark in marks if mark[0] < step), (step, kept)),
        kept=kept,
        restarts=last.restarts + restarts,
        failures=last.failures + bool(restarts and (step < last.step or not last.has_ended)),
        repeated_steps=max(last.repeated_steps + trained.step - step, 0),
        has_ended=False,
    )
