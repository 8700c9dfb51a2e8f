"""A run: its identity, how far it came, and how it ended."""

import hashlib
import re
import secrets
import time
from dataclasses import dataclass, field
from typing import Any

from .._utils.config import Config
from .._utils.preemption import Preempted

RECORD_VERSION = 1

_DEFAULT_NAME = re.compile(r"\d{8}-\d{6}-([0-9a-f]{8})")
_STARTS_KEPT = 100
# A record has these at its top, and the other fields among its notes.
_AT_THE_TOP = ("id", "name", "step", "epoch", "trained", "finished", "failed", "config")


@dataclass
class Run:
    """Only its methods change it.

    Attributes:
        finished: Whether its last fit reached `on_train_end`.
        backend_id: The backend's own id, where the user or a sweep chose it.
        attempt: From 1, and one more for each fit that resumes after a crash. 0 before any fit.
        starts: The attempt and the first step of each recent fit.
        ended_at: The step at which a fit wrote its last, partial windows, if they still stand.
        next_epoch: The step and the epoch after the last whole epoch.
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
    config: Config = field(default_factory=dict)
    backend_id: str | None = None
    attempt: int = 0
    starts: tuple[tuple[int, int], ...] = ()
    ended_at: int | None = None
    next_epoch: tuple[int, int] | None = None
    notes: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def new(cls) -> "Run":
        run_id = secrets.token_hex(4)  # Not `random`: users seed that.
        return cls(run_id, f"{time.strftime('%Y%m%d-%H%M%S')}-{run_id}")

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
        self.config = {**self.config, **config}  # A new dict: another thread may be saving the old.

    def begin(self, step: int, training: bool) -> None:
        if training:
            # A fit that takes up where another ended well is no new attempt.
            self.attempt = self.attempt + (not self.finished) or 1
            self.starts = (*self.starts[-_STARTS_KEPT:], (self.attempt, step))
            self.ended_at = self.ended_at if self.ended_at == step else None
        if training or not self.trained:
            self.finished &= not training
            self.trained, self.failed, self.preempted = training, False, False

    def end_epoch(self, step: int, epoch: int) -> None:
        self.next_epoch = (step, epoch + 1)

    def fail(self, error: BaseException) -> None:
        self.failed = True
        self.preempted |= isinstance(error, Preempted)

    def end(self, step: int, epoch: int, training: bool, finished: bool) -> None:
        if training or step >= self.step:
            self.step, self.epoch = step, epoch
        if training:
            self.ended_at = step
        self.finished |= finished

    def to_record(self) -> dict[str, Any]:
        ours = {n: getattr(self, n) for n in ("attempt", "starts", "preempted", "next_epoch")}
        notes = {**self.notes, **{name: value for name, value in ours.items() if value}}
        if self.trained and self.ended_at != self.step:
            notes["ended_at"] = self.ended_at
        top = {name: getattr(self, name) for name in _AT_THE_TOP}
        return {"version": RECORD_VERSION, **top, "notes": notes, "backend_id": self.backend_id}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Run":
        if record["version"] != RECORD_VERSION:
            raise ValueError(f"it has format version {record['version']!r}")
        notes = dict(record["notes"])
        next_epoch = notes.pop("next_epoch", None)
        return cls(
            **{name: record[name] for name in (*_AT_THE_TOP, "backend_id")},
            preempted=notes.pop("preempted", False),
            attempt=notes.pop("attempt", 0),
            starts=tuple(map(tuple, notes.pop("starts", ()))),
            ended_at=notes.pop("ended_at", record["step"] if record["trained"] else None),
            next_epoch=next_epoch and tuple(next_epoch),
            notes=notes,
        )
