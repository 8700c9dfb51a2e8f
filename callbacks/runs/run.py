"""A run: its identity, how far it came, and how it ended."""

import hashlib
import math
import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._utils.config import Config
from .._utils.problems import describe
from .._utils.secrets import without_secrets
from ..values.keys import LOSS
from .preemption import Preempted
from .trial import PRUNED, TrialId, is_pruning

RECORD_VERSION = 1
NON_FINITE_LOSS = "non-finite loss"

_DEFAULT_NAME = re.compile(r"\d{8}-\d{6}-([0-9a-f]{8})")
_STARTS_KEPT, _WEIGHTS_KEPT, _LONGEST_ERROR = 100, 1000, 2000
_NOT_IN_A_NAME, _LONGEST_SWEEP_NAME = re.compile(r"[^\w.=-]+|^\.", re.ASCII), 80
# A record has these at its top, and the other fields among its notes.
_AT_THE_TOP = ("id", "name", "step", "epoch", "trained", "finished", "failed", "config")
_AMONG_THE_NOTES = (
    *("attempt", "starts", "preempted", "pruned", "next_epoch", "eval_batches"),
    *("branch_of", "stands_for", "weights", "error"),
)


class CurveEnd(NamedTuple):
    """A key's last point."""

    step: int
    value: float


@dataclass
class Run:
    """Only its methods change it.

    Attributes:
        finished: Whether its last fit reached `on_train_end`.
        error: The class and the message of the exception that it failed with.
        pruned: Whether a sweep stopped its trial early, which is no failure.
        trial: The sweep and the trial that it belongs to, if any.
        backend_id: The backend's own id, where the user or a sweep chose it.
        attempt: From 1, and one more for each fit that goes back to a checkpoint. 0 before any fit.
        starts: The attempt and the first step of each recent fit.
        next_epoch: The step and the epoch after the last whole epoch.
        weights: The step and the epoch by a digest of the weights, where a loop counts neither.
        branch_of: The name of the run from whose checkpoint it began.
        stands_for: The `continue_run` that began it, which means it even if its name has a suffix.
        curve_ends: Each key's last point, as of the end of its last fit or evaluation.
        eval_batches: For each evaluation set, where the axis of its batches goes on.
        non_finite_loss: The training loss with which its last fit ended, if that is NaN or inf.
        notes: What the backend needs to reopen the run, as JSON values.
    """

    id: str
    name: str
    step: int = 0
    epoch: int = 0
    trained: bool = False
    finished: bool = False
    failed: bool = False
    preempted: bool = False
    pruned: bool = False
    error: str | None = None
    trial: TrialId | None = None
    config: Config = field(default_factory=dict)
    backend_id: str | None = None
    attempt: int = 0
    starts: tuple[tuple[int, int], ...] = ()
    next_epoch: tuple[int, int] | None = None
    weights: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    branch_of: str | None = None
    stands_for: str | None = None
    curve_ends: Mapping[str, CurveEnd] = field(default_factory=dict)
    eval_batches: Mapping[str, int] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)

    @property
    def non_finite_loss(self) -> float | None:
        end = self.curve_ends.get(LOSS)
        return None if end is None or math.isfinite(end.value) else end.value

    @property
    def closing_status(self) -> str:
        """Its status once it is closed."""
        if self.failed:
            return "preempted" if self.preempted else "failed"
        return PRUNED if self.pruned else "finished"

    @property
    def loss_remark(self) -> str:
        """What follows its status, wherever that is shown."""
        return remark_on(self.non_finite_loss)

    @classmethod
    def new(cls, name: str | None = None, trial: TrialId | None = None) -> "Run":
        if name is None and trial is not None:
            name = _NOT_IN_A_NAME.sub("_", f"{trial.sweep[:_LONGEST_SWEEP_NAME]}-{trial.name}")
        if name is not None and _DEFAULT_NAME.fullmatch(name):
            return cls.named(name)
        run_id = secrets.token_hex(4)  # Not `random`: users seed that.
        return cls(run_id, name or f"{time.strftime('%Y%m%d-%H%M%S')}-{run_id}")

    @classmethod
    def named(cls, name: str) -> "Run":
        """The run that `name` means on a machine that has no record of it."""
        default = _DEFAULT_NAME.fullmatch(name)
        return cls(default[1] if default else hashlib.sha256(name.encode()).hexdigest()[:16], name)

    def is_same(self, other: "Run | None") -> bool:
        return other is not None and (self.id, self.name) == (other.id, other.name)

    def rename(self, name: str) -> None:
        self.name = name

    def set_backend_id(self, backend_id: str) -> None:
        self.backend_id = backend_id

    def add_config(self, config: Config) -> None:
        # A new dict: another thread may be saving the old. Earlier values may hold a later secret.
        self.config = without_secrets({**self.config, **config})

    def join_trial(self, trial: TrialId) -> None:
        self.trial = trial

    def begin(self, step: int, training: bool) -> None:
        if training:
            # A fit that takes up where another ended well is no new attempt.
            self.attempt = self.attempt + (not self.finished or step < self.step) or 1
            self.starts = (*self.starts[-_STARTS_KEPT:], (self.attempt, step))
            self.curve_ends = {k: end for k, end in self.curve_ends.items() if end.step <= step}
        if training or not self.trained:
            self.finished &= not training
            self.trained = training
            self.failed = self.preempted = self.pruned = False
            self.error = None

    def note_curve_ends(self, ends: Mapping[str, CurveEnd]) -> None:
        self.curve_ends = dict(ends)

    def note_eval_batches(self, counts: Mapping[str, int]) -> None:
        self.eval_batches = dict(counts)

    def end_epoch(self, step: int, epoch: int) -> None:
        self.next_epoch = (step, epoch + 1)

    def note_weights(self, digest: str, step: int, epoch: int) -> None:
        self.weights = dict([*self.weights.items(), (digest, (step, epoch))][-_WEIGHTS_KEPT:])

    def fail(self, error: BaseException) -> None:
        self.pruned |= is_pruning(error)
        self.failed |= not is_pruning(error)
        self.preempted |= isinstance(error, Preempted)
        if not is_pruning(error):
            self.error = self.error or describe(error)[:_LONGEST_ERROR]

    def end(self, step: int, epoch: int, training: bool, finished: bool) -> None:
        if training or step >= self.step:
            self.step, self.epoch = step, epoch
        self.finished |= finished

    def to_record(self) -> dict[str, Any]:
        ours = {name: getattr(self, name) for name in _AMONG_THE_NOTES}
        ours["trial"] = self.trial and self.trial._asdict()
        # As text, since JSON has no NaN.
        ours["curve_ends"] = {
            k: f"{step} {value!r}" for k, (step, value) in self.curve_ends.items()
        }
        notes = {**self.notes, **{name: value for name, value in ours.items() if value}}
        top = {name: getattr(self, name) for name in _AT_THE_TOP}
        return {"version": RECORD_VERSION, **top, "notes": notes, "backend_id": self.backend_id}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Run":
        if record["version"] != RECORD_VERSION:
            raise ValueError(f"it has format version {record['version']!r}")
        notes = dict(record["notes"])
        next_epoch = notes.pop("next_epoch", None)
        trial = notes.pop("trial", None)
        return cls(
            **{name: record[name] for name in (*_AT_THE_TOP, "backend_id")},
            preempted=notes.pop("preempted", False),
            pruned=notes.pop("pruned", False),
            error=notes.pop("error", None),
            trial=trial and TrialId(**trial),
            attempt=notes.pop("attempt", 0),
            starts=tuple(map(tuple, notes.pop("starts", ()))),
            next_epoch=next_epoch and tuple(next_epoch),
            weights={digest: tuple(at) for digest, at in notes.pop("weights", {}).items()},
            branch_of=notes.pop("branch_of", None),
            stands_for=notes.pop("stands_for", None),
            curve_ends={k: _curve_end(*v.split()) for k, v in notes.pop("curve_ends", {}).items()},
            eval_batches=notes.pop("eval_batches", {}),
            notes=notes,
        )


def remark_on(last_loss: float | None) -> str:
    is_sound = last_loss is None or math.isfinite(last_loss)
    return "" if is_sound else f" with a {NON_FINITE_LOSS} ({last_loss})"


def _curve_end(step: str, value: str) -> CurveEnd:
    return CurveEnd(int(step), float(value))
