"""The little that the training thread and the writers both see of a fit."""

from dataclasses import dataclass, field
from typing import NamedTuple

from .._utils.config import Config


class Location(NamedTuple):
    """Where a backend keeps a run, and the command that opens or uploads it."""

    label: str
    where: str
    command: str | None = None


@dataclass
class Progress:
    step: int = 0
    epoch: int = 0
    total_steps: int | None = None
    has_epochs: bool = True
    training: bool = False
    evaluating: bool = False
    locations: list[Location] = field(default_factory=list)
    # The name that the run ended up with in the first destination that keeps it.
    kept_name: str | None = None
    # What monitors have to say in the closing summary.
    findings: list[str] = field(default_factory=list)
    # Values that a sweep chose. They win over any other hyperparameter, in every destination.
    sweep: Config = field(default_factory=dict)
