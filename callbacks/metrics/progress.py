"""The little that the training thread and the writers both see of a fit."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .._utils.config import Config
from ..runs.trial import Trial


class Location(NamedTuple):
    """Where a backend keeps a run, and the command that opens or uploads it."""

    label: str
    where: str
    command: str | None = None


@dataclass
class Progress:
    """Counts the steps. Only its methods change it.

    Attributes:
        step: The number of optimizer updates completed.
        previous_step: The step before the last update. A host may count several at once.
        batches_without_update: The micro-batches since the last update.
    """

    step: int = 0
    epoch: int = 0
    total_steps: int | None = None
    has_epochs: bool = True
    training: bool = False
    evaluating: bool = False
    stop_requested: bool = False
    previous_step: int = 0
    batches_without_update: int = 0

    def end_batch(self, updates: int) -> None:
        if updates:
            self.previous_step, self.batches_without_update = self.step, 0
            self.step += updates
        else:
            self.batches_without_update += 1

    def move_to(self, step: int, epoch: int) -> None:
        self.step, self.epoch = step, epoch

    def set_evaluating(self, evaluating: bool) -> None:
        self.evaluating = evaluating

    def stop(self) -> None:
        self.stop_requested = True

    def end(self) -> None:
        self.training = self.evaluating = False


@dataclass(frozen=True)
class SharedFacts:
    """What a fit's backends and monitors tell each other. Each only adds to it.

    Attributes:
        locations: For each place that keeps the run, the name that it ended up with there.
        folders: Those that the run has taken, on a disk or in a store.
        findings: What monitors have to say in the closing summary.
        sweep: Values that a sweep chose. They win over any other hyperparameter, everywhere.
    """

    locations: dict[Location, str] = field(default_factory=dict)
    folders: set[Path] = field(default_factory=set)
    findings: list[str] = field(default_factory=list)
    sweep: Config = field(default_factory=dict)

    @classmethod
    def of(cls, trial: Trial | None) -> "SharedFacts":
        return cls(sweep={} if trial is None else dict(trial.params()))
