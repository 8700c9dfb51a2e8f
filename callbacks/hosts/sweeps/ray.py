"""Ray Tune runs a trial's function on a thread of an actor, which it kills when the trial stops."""

import itertools
import os
import threading
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

from ..._utils.config import flatten_config
from ..._utils.modules import loaded
from ..._utils.wrapping import wrap_method
from ...runs.trial import SweepLibrary, Trial, TrialFailedError, TrialId, TrialPruned
from ..frames import callers, is_running, nearest_receiver, receiver_of
from .private import RAY, is_in_a_ray_trial, ray_starting_directory

if TYPE_CHECKING:
    from ray.tune import Trainable  # type: ignore[import-not-found, unused-ignore]

# A function that is told to stop leaves at its next `report`, where it usually waits already.
_SECONDS_TO_LEAVE = 5.0


class _RayTrial(Trial):
    """It keeps the actor from being killed or reused until the runs are delivered."""

    holds_runs_open = True

    def __init__(self, experiment: str, trainable: "Trainable", function: FrameType) -> None:
        trial_id = TrialId(experiment, trainable.trial_id)
        super().__init__(trial_id, flatten_config(trainable.get_config()))
        self._thread = threading.current_thread()
        self._function: FrameType | None = function
        self._is_stopped = False
        self._wrapped = (
            wrap_method(trainable, "cleanup", self._end_with),
            wrap_method(trainable, "reset_config", self._reset_config),
            wrap_method(trainable, "log_result", self._log_result),
        )
        self._added_by_ray = {*trainable.get_auto_filled_metrics(), "perf"}

    def outcome(self, error: BaseException | None, is_complete: bool) -> BaseException | None:
        """Ray stops a trial that has reached its limit just as it stops a poor one."""
        if self._is_stopped and (error is None or type(error) is SystemExit):
            return None if is_complete else TrialPruned()
        return error

    def _log_result(self, log_result: Callable[..., None], result: dict[str, Any]) -> None:
        """A function waits inside its `report`, so a result from outside it is what it returned."""
        from ray.tune.result import (  # type: ignore[import-not-found, unused-ignore]
            AUTO_RESULT_KEYS,
            DEFAULT_METRIC,
        )

        if not is_running(self._function, self._thread):
            own = result.keys() - {*AUTO_RESULT_KEYS, *self._added_by_ray}
            returned = {name: value for name, value in result.items() if name in own}
            self.note_return(returned.get(DEFAULT_METRIC, returned))
        log_result(result)

    def _reset_config(self, reset: Callable[..., bool], *args: Any, **kwargs: Any) -> bool:
        """Ray gives up on a function that takes two seconds to leave, as one that delivers may."""
        return self._end_with(reset, *args, **kwargs) or reset(*args, **kwargs)

    def _end_with(self, stop: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        for wrapped in self._wrapped:
            wrapped.remove()
        self._is_stopped, self._function = is_running(self._function, self._thread), None
        error: BaseException | None = None
        if self._is_stopped:
            error = SystemExit(0)  # As its `report` is about to raise.
        elif not self._thread.is_alive():  # After a return, it would wait in Ray's last report.
            error = TrialFailedError("the trial's function has raised an exception")
        try:
            return stop(*args, **kwargs)
        finally:
            self._thread.join(_SECONDS_TO_LEAVE)
            self.has_returned = True
            self.end(error)


class RayTune(SweepLibrary):
    label = "Ray Tune"

    def __init__(self) -> None:
        self._own = threading.local()  # Each trial has a new thread, also in a reused actor.

    def find_trial(self) -> Trial | None:
        if (tune := loaded("ray.tune")) is None:
            return None
        if getattr(self._own, "trial", None) is None:
            self._own.trial = _new_trial(tune)
        trial: Trial | None = self._own.trial
        return trial

    def lasting_directory(self) -> str | None:
        if (tune := loaded("ray.tune")) is None or not (temporary := _trial_directory(tune)):
            return None
        is_here = os.path.realpath(temporary) == os.path.realpath(os.getcwd())
        return ray_starting_directory() if is_here else None


def _new_trial(tune: Any) -> _RayTrial | None:
    """The user's function is what the trainable calls."""
    for function, caller in itertools.pairwise(callers()):
        if issubclass(type(trainable := receiver_of(caller)), tune.trainable.FunctionTrainable):
            RAY.check_version()
            return _RayTrial(_context(tune).get_experiment_name(), trainable, function)
    return None


def _trial_directory(tune: Any) -> str | None:
    if (trainable := nearest_receiver(tune.Trainable)) is not None:
        return str(trainable.logdir)
    # On a thread that the function has started. Outside a trial, Ray would warn of the question.
    storage = _context(tune).get_storage() if is_in_a_ray_trial() else None
    return getattr(storage, "trial_working_directory", None)


def _context(tune: Any) -> Any:
    """Before 2.43, only Ray Train has one."""
    return (tune if hasattr(tune, "get_context") else loaded("ray.train")).get_context()
