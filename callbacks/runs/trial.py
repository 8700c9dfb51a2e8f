"""A trial of a hyperparameter sweep, whichever library runs it."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from .._utils.config import Config
from .._utils.modules import loaded

# The status of a pruned trial's run, and its tag in a backend that has no such status.
PRUNED = "pruned"

# Gets the exception that ended the trial, or None.
Ending = Callable[[BaseException | None], None]


class TrialPruned(Exception):
    """What a run ends with when its sweep has stopped the trial early."""


class TrialId(NamedTuple):
    """The name of the sweep, and that of the trial within it."""

    sweep: str
    name: str


class Trial:
    """A subclass for each library says what is known of the trial's end.

    Attributes:
        may_be_pruned_later: Whether a verdict that may follow the fit is sure to reach `end`.
        is_in_a_pool: Whether other trials may run beside it, on other threads. It is sure to end.
        has_returned: Whether the objective is over, so that none of its loops will go on.
    """

    may_be_pruned_later = is_in_a_pool = has_returned = False

    def __init__(self, trial_id: TrialId, params: Config) -> None:
        self.id = trial_id
        self._params = params
        self._endings: list[Ending] = []

    def params(self) -> Config:
        """Those that have been chosen so far."""
        return self._params

    def outcome(self, error: BaseException | None, is_complete: bool) -> BaseException | None:
        """What a fit has really ended with. `is_complete` says that it made all of its steps."""
        return error

    def call_at_end(self, ending: Ending) -> None:
        """The newest goes first. Where the end cannot be seen, none is called."""
        self._endings.append(ending)

    def end(self, error: BaseException | None) -> None:
        self.may_be_pruned_later = False
        endings, self._endings = self._endings, []
        with contextlib.ExitStack() as stack:  # Whatever the others raise.
            for ending in endings:
                stack.callback(ending, error)


def is_pruning(error: BaseException | None) -> bool:
    return isinstance(error, (TrialPruned, getattr(loaded("optuna"), "TrialPruned", TrialPruned)))
