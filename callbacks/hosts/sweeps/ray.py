"""Ray Tune runs a trial's function on a thread of an actor, which it kills when the trial stops."""

import os
import threading
from collections.abc import Callable
from typing import Any

from ..._utils.config import flatten_config
from ..._utils.frames import frames, variables_of
from ..._utils.modules import loaded
from ..._utils.wrapping import wrap_method
from ...runs.trial import SweepLibrary, Trial, TrialId, TrialPruned

_SESSION, _TRAINABLE = "ray.train._internal.session", "ray.tune.trainable.function_trainable"
# A function that is told to stop leaves at its next `report`, where it usually waits already.
_SECONDS_TO_LEAVE = 5.0


class _RayTrial(Trial):
    def __init__(self, session: Any, config: Any) -> None:
        trial_id = TrialId(session.experiment_name, session.trial_id)
        super().__init__(trial_id, flatten_config(config))
        self._thread = threading.current_thread()
        self._is_stopped = False
        self._wrapped = wrap_method(session, "finish", self._finish)

    def outcome(self, error: BaseException | None, is_complete: bool) -> BaseException | None:
        """Ray stops a trial that has reached its limit just as it stops a poor one."""
        if self._is_stopped and (error is None or type(error) is SystemExit):
            return None if is_complete else TrialPruned()
        return error

    def _finish(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Keeps the actor alive until the runs are delivered."""
        self._wrapped.remove()
        # A function that has raised is gone, and one that has returned is in Ray's own report.
        modules = [frame.f_globals.get("__name__", "") for frame in frames(self._thread)]
        self._is_stopped = any(not module.startswith(("ray.", "threading")) for module in modules)
        try:
            return original(*args, **kwargs)
        finally:
            self._thread.join(_SECONDS_TO_LEAVE)
            self.has_returned = True
            self.end(SystemExit(0) if self._is_stopped else None)  # As `report` has raised.


_own = threading.local()


class RayTune(SweepLibrary):
    label = "Ray Tune"

    def find_trial(self) -> Trial | None:
        if (session := _session()) is None:
            return None
        if not hasattr(_own, "trial"):  # Each trial has a new thread, also in a reused actor.
            calls = (f for f in frames() if f.f_globals.get("__name__") == _TRAINABLE)
            configs = (variables_of(f)["config"] for f in calls if "config" in f.f_code.co_varnames)
            _own.trial = next((_RayTrial(session, config) for config in configs), None)
        return _own.trial  # type: ignore[no-any-return]

    def lasting_directory(self) -> str | None:
        temporary = getattr(getattr(_session(), "storage", None), "trial_working_directory", None)
        if temporary is None or os.path.realpath(temporary) != os.path.realpath(os.getcwd()):
            return None
        return os.environ.get("TUNE_ORIG_WORKING_DIR")


def _session() -> Any:
    get_session = getattr(loaded(_SESSION), "get_session", None)
    return get_session and get_session()
