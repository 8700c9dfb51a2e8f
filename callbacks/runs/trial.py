"""A trial of a hyperparameter sweep, whichever library runs it."""

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import NamedTuple, SupportsFloat

from .._utils.config import Config
from .._utils.problems import describe, warn

# The status of a pruned trial's run, and its tag in a backend that has no such status.
PRUNED = "pruned"
_OBJECTIVE = "objective"

# Gets the exception that ended the trial, or None.
Ending = Callable[[BaseException | None], None]


class TrialPruned(Exception):
    """What a run ends with when its sweep has stopped the trial early."""


class TrialFailedError(Exception):
    """What an unfinished fit ends with when its trial has failed with no exception in sight."""


class TrialId(NamedTuple):
    """The name of the sweep, and that of the trial within it."""

    sweep: str
    name: str


class Trial:
    """A subclass for each library says what is known of the trial's end.

    Attributes:
        holds_runs_open: Whether a verdict or a value that follows the fit will reach `end`.
        is_sure_to_end: Whether `end` will be called whatever happens, so another may wait for it.
        has_returned: Whether the objective is over, so that none of its loops will go on.
        results: The numbers that the objective has returned, by the keys that its run gets.
    """

    holds_runs_open = is_sure_to_end = has_returned = False

    def __init__(self, trial_id: TrialId, params: Config) -> None:
        self.id = trial_id
        self.results: dict[str, float] = {}
        self._params = params
        self._endings: list[Ending] = []

    def params(self) -> Config:
        """Those that have been chosen so far."""
        return self._params

    def outcome(self, error: BaseException | None, is_complete: bool) -> BaseException | None:
        """What a fit has really ended with. `is_complete` says that it made all of its steps."""
        return error

    def note_return(self, value: object) -> None:
        """Before `end`. It takes a number, a list of them, or a dict. Other things are left out."""
        if isinstance(value, list | tuple):
            value = {f"{_OBJECTIVE}_{index}": one for index, one in enumerate(value)}
        numbers = _numbers_in(value if isinstance(value, Mapping) else {_OBJECTIVE: value}, "sweep")
        self.results |= numbers

    def has_sent_sigterm(self) -> bool:
        """Whether the SIGTERM that has come is the sweep's way to stop this trial."""
        return False

    def call_at_end(self, ending: Ending) -> None:
        """The newest goes first. Where the end cannot be seen, none is called."""
        self._endings.append(ending)

    def end(self, error: BaseException | None) -> None:
        endings, self._endings = self._endings, []
        with contextlib.ExitStack() as stack:  # Whatever the others raise.
            stack.callback(setattr, self, "holds_runs_open", False)
            for ending in endings:
                stack.callback(ending, error)


def _numbers_in(value: object, key: str) -> dict[str, float]:
    if isinstance(value, Mapping):
        parts = (_numbers_in(inner, f"{key}/{name}") for name, inner in value.items())
        return {name: number for part in parts for name, number in part.items()}
    if isinstance(value, SupportsFloat) and not isinstance(value, bool):
        with contextlib.suppress(TypeError, ValueError, RuntimeError):  # An array of many values.
            return {key: float(value)}
    return {}


class SweepLibrary:
    """What the package asks of a library that runs sweeps, without importing that library."""

    label: str

    def find_trial(self) -> Trial | None:
        raise NotImplementedError

    def is_pruning(self, error: BaseException | None) -> bool:
        """Whether it is the library's own way to stop a trial early."""
        return False

    def lasting_directory(self) -> str | None:
        """What takes the place of the working directory, if that is a trial's temporary one."""
        return None


_libraries: list[SweepLibrary] = []


def register_sweeps(*libraries: SweepLibrary) -> None:
    """Where one sweep runs inside another, the earlier library is taken for the inner one."""
    _libraries.extend(libraries)


def current_trial() -> Trial | None:
    """The trial in which the caller runs."""
    for library in _libraries:
        try:
            if (trial := library.find_trial()) is not None:
                return trial
        except Exception as error:  # Another version's insides, or a study's database.
            warn(
                f"{library.label}'s trial could not be read ({describe(error)}), so the run lacks "
                "its parameters and its group. Pass the parameters to callbacks.log_config()."
            )
    return None


def is_pruning(error: BaseException | None) -> bool:
    return isinstance(error, TrialPruned) or any(one.is_pruning(error) for one in _libraries)


def lasting_directory() -> str:
    """The working directory, or in place of a trial's temporary one, that of the sweep's start."""
    for library in _libraries:
        try:
            if directory := library.lasting_directory():
                return directory
        except Exception as error:
            warn(
                f"{library.label}'s directory could not be read ({describe(error)}), so a relative "
                "folder may be made in a trial's temporary directory. Give an absolute one."
            )
    return os.getcwd()
