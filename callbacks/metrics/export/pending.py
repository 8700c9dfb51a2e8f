"""What a checkpoint carries for a destination, so that a crash leaves no gap before it."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._utils.arguments import check_version
from ...runs.run import Run
from ...values.scalars.points import (
    FIRST_EVALUATION,
    KEYS,
    NO_POINTS,
    POINT,
    Points,
    join,
    new_group,
    select,
)
from ...values.scalars.totals import Total

STATE_VERSION = 1
_LATER_STATE = "after_checkpoint"
_COLUMNS = (
    *("group", "step", "epoch", "time", "key", "steps", "weight"),
    *("value", "low", "high", "integer", "is_integer"),
)


class PendingMetrics(NamedTuple):
    """What the backend has not got yet, at `step`.

    Attributes:
        keeps_through: Where an attempt began that has written nothing yet, and so has replaced
            nothing either. `not_taken_back` has the unfinished windows that it has left.
        attempts: Each attempt that has logged some of `undelivered`, with its last row's time.
        revision: Tells apart the states of one step, which may get more values after its
            checkpoint: an id for the step, and how many values have come since.
        at_its_step: The values that the step has already, which a resumed fit may log again.
    """

    undelivered: Points = NO_POINTS
    open_windows: Points = NO_POINTS
    totals: dict[str, Total] | None = None
    step: int | None = None
    keeps_through: int | None = None
    not_taken_back: Mapping[str, int] = {}
    attempts: tuple[tuple[int, float], ...] = ()
    revision: tuple[str, int] = ("", 0)
    at_its_step: Mapping[str, float] = {}

    def state_dict(self) -> dict[str, Any]:
        return {
            "undelivered": _columns(self.undelivered),
            "open_windows": _columns(self.open_windows),
            "totals": {key: list(total) for key, total in (self.totals or {}).items()},
            "keeps_through": self.keeps_through,
            "step": self.step,
            "not_taken_back": dict(self.not_taken_back),
            "attempts": list(map(list, self.attempts)),
            "revision": list(self.revision),
            "at_its_step": dict(self.at_its_step),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "PendingMetrics":
        return cls(
            _points(state["undelivered"]),
            _points(state["open_windows"]),
            {key: Total(*total) for key, total in state["totals"].items()} or None,
            state.get("step"),
            state["keeps_through"],
            state.get("not_taken_back", {}),
            tuple(map(tuple, state.get("attempts", ()))),
            tuple(state.get("revision", ("", 0))),
            state.get("at_its_step", {}),
        )

    def note_in(self, run: Run) -> None:
        """Keeps a later state of a checkpoint's step in the run's record."""
        run.notes[_LATER_STATE] = json.dumps(self.state_dict())  # As text, since JSON has no NaN.

    def updated_from(self, run: Run) -> "PendingMetrics":
        """With what its step got after the checkpoint, such as an evaluation."""
        if _LATER_STATE not in run.notes:
            return self
        later = PendingMetrics.from_state(json.loads(run.notes[_LATER_STATE]))
        if later.revision[0] != self.revision[0] or later.revision <= self.revision:
            return self
        fields = ["time", "step", "key"]
        known = set(self.undelivered[fields].tolist())
        is_new = np.array([one not in known for one in later.undelivered[fields].tolist()], bool)
        return later._replace(
            undelivered=join(self.undelivered, select(later.undelivered, is_new)),
            keeps_through=self.keeps_through,
            not_taken_back=self.not_taken_back,
            attempts=tuple(sorted({*self.attempts, *later.attempts})),
        )


class SavedRun(NamedTuple):
    """A destination's state: which run it writes, and what that run still lacks."""

    run: Run
    pending: PendingMetrics | None

    @classmethod
    def of(cls, run: Run, pending: PendingMetrics | None) -> "SavedRun":
        return cls(
            Run(run.id, run.name, backend_id=run.backend_id, attempt=run.attempt or 1), pending
        )

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "SavedRun":
        check_version(state, STATE_VERSION)
        attempt = state.get("attempt", 1)
        run = Run(state["id"], state["name"], backend_id=state["backend_id"], attempt=attempt)
        return cls(run, PendingMetrics.from_state(state["carry"]) if "carry" in state else None)

    def state_dict(self) -> dict[str, Any]:
        identity = {n: getattr(self.run, n) for n in ("id", "name", "backend_id", "attempt")}
        carry = {} if self.pending is None else {"carry": self.pending.state_dict()}
        return {"version": STATE_VERSION, **identity, **carry}

    def __reduce__(self) -> tuple[Any, ...]:
        """Points hold the numbers of their keys, which differ in another process."""
        return SavedRun.from_state, (self.state_dict(),)

    def pending_for(self, run: Run, step: int) -> PendingMetrics:
        """Only a fit that continues the checkpoint's run, from its step, gets anything."""
        pending = self.pending
        if pending is None or pending.step not in (None, step) or not (step and run.attempt):
            return PendingMetrics()
        return pending._replace(step=step).updated_from(run)


def _columns(points: Points) -> dict[str, list[Any]]:
    if not len(points):
        return {}
    keys, indices = np.unique(points["key"], return_inverse=True)
    return {
        **{name: points[name].tolist() for name in _COLUMNS},
        "key": indices.tolist(),
        "keys": [[KEYS.names[key], KEYS.reductions[key]] for key in keys],
    }


def _points(columns: dict[str, list[Any]]) -> Points:
    if not columns:
        return NO_POINTS
    points = np.zeros(len(columns["step"]), POINT)
    for name in _COLUMNS:
        points[name] = columns[name]
    points["key"] = np.array([KEYS.id_of(*key) for key in columns["keys"]])[points["key"]]
    groups = points["group"].copy()
    for group in np.unique(groups[groups >= FIRST_EVALUATION]):
        points["group"][groups == group] = new_group()
    return points
