"""Optuna hands a trial to the objective alone, so it is found among the callers' variables."""

import inspect
import multiprocessing
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ..._utils.config import Config, flatten_config
from ..._utils.modules import loaded
from ..._utils.threads import reset_after_fork
from ..._utils.wrapping import wrap_method
from ...runs.trial import SweepLibrary, Trial, TrialFailedError, TrialId, TrialPruned
from ..frames import callers_in_this_process, module_of, variables_of
from .private import OPTUNA

if TYPE_CHECKING:
    import optuna

# A study with no name gets this and a UUID, of which the first part is kept.
_UNNAMED, _UNNAMED_LENGTH = "no-name-", 16


class _OptunaTrial(Trial):
    def __init__(self, trial: "optuna.Trial") -> None:
        study = trial.study.study_name
        sweep = study[:_UNNAMED_LENGTH] if study.startswith(_UNNAMED) else study
        super().__init__(TrialId(sweep, str(trial.number)), {})
        self._trial = trial
        self._is_pruned = False
        # Under `optimize`, Optuna is among the callers. With ask and tell, it is not.
        self.is_sure_to_end = any(True for _ in _held_by_optuna_beside(trial))
        # A worker process that was sent a trial never sees its parent's `tell`.
        self.holds_runs_open = self.is_sure_to_end or multiprocessing.parent_process() is None

    def params(self) -> Config:
        return flatten_config(self._trial.params)

    def outcome(self, error: BaseException | None, is_complete: bool) -> BaseException | None:
        return TrialPruned() if self._is_pruned else error

    def conclude(self, state: "optuna.trial.TrialState", values: Sequence[float] | None) -> None:
        """With ask and tell, the loop that tells may well go on."""
        self._is_pruned = state.name == "PRUNED"
        if values and state.name == "COMPLETE":  # A pruned trial's value is only its last report.
            if names := self._trial.study.metric_names:
                self.note_return(dict(zip(names, values, strict=False)))
            else:
                self.note_return(values if len(values) > 1 else values[0])
        self.has_returned = self.is_sure_to_end
        error = self._failure() if self.has_returned and state.name == "FAIL" else None
        self.end(self.outcome(error, is_complete=False))

    def _failure(self) -> BaseException:
        held = _held_by_optuna_beside(self._trial)
        raised = (value for value in held if issubclass(type(value), BaseException))
        return next(raised, TrialFailedError("Optuna has marked the trial as failed"))


class _Watch:
    """Sees a storage's trials end, by `optimize` or by `tell`, while any of them has a run."""

    def __init__(self, storage: "optuna.storages.BaseStorage") -> None:
        self.trials: dict[int, _OptunaTrial] = {}
        self._key = id(storage)
        self._wrapped = wrap_method(storage, "set_trial_state_values", self._set_state)

    def _set_state(
        self,
        original: Callable[..., bool],
        trial_id: int,
        state: "optuna.trial.TrialState",
        values: Sequence[float] | None = None,
    ) -> bool:
        try:
            return original(trial_id, state, values)
        finally:
            if state.is_finished() and (trial := self._take(trial_id)) is not None:
                trial.conclude(state, values)

    def _take(self, trial_id: int) -> _OptunaTrial | None:
        with _changing:
            trial = self.trials.pop(trial_id, None)
            if not self.trials and _watches.get(self._key) is self:
                del _watches[self._key]
                self._wrapped.remove()
        return trial


_watches: dict[int, _Watch] = {}
_changing = threading.Lock()


class Optuna(SweepLibrary):
    label = "Optuna"

    def find_trial(self) -> Trial | None:
        if loaded("optuna") is None or (trial := _nearest_running()) is None:
            return None
        OPTUNA.check_version()
        found, trial_id = _OptunaTrial(trial), _id_in_storage(trial)
        with _changing:
            if (watch := _watches.get(id(trial.storage))) is None:
                watch = _watches[id(trial.storage)] = _Watch(trial.storage)
            return watch.trials.setdefault(trial_id, found)

    def is_pruning(self, error: BaseException | None) -> bool:
        return isinstance(error, getattr(loaded("optuna"), "TrialPruned", ()))


def _nearest_running() -> "optuna.Trial | None":
    """One that a caller was given, or else a caller's variable if no other trial can be meant."""
    import optuna

    for frame in callers_in_this_process():
        running: dict[str, optuna.Trial] = {
            name: value
            for name, value in variables_of(frame).items()
            if issubclass(type(value), optuna.Trial)
            and not value.storage.get_trial(_id_in_storage(value)).state.is_finished()
        }
        arguments = inspect.getargs(frame.f_code).args if running else ()
        if given := {running[name] for name in arguments if name in running}:
            return given.pop() if len(given) == 1 else None
        # A loop's variable may be left over from asking for a batch of trials.
        states = (optuna.trial.TrialState.RUNNING,)
        for trial in running.values():
            if len(trial.study.get_trials(deepcopy=False, states=states)) == 1:
                return trial
    return None


def _id_in_storage(trial: "optuna.Trial") -> int:
    study_id = trial.storage.get_study_id_from_name(trial.study.study_name)
    return int(trial.storage.get_trial_id_from_study_id_trial_number(study_id, trial.number))


def _held_by_optuna_beside(trial: "optuna.Trial") -> Iterator[Any]:
    """The variables of those calls of Optuna's own that have this trial."""
    for frame in callers_in_this_process():
        if module_of(frame).startswith("optuna."):
            values = variables_of(frame).values()
            if any(value is trial for value in values):
                yield from values


def _start_afresh() -> None:
    global _changing
    _changing = threading.Lock()
    while _watches:
        _watches.popitem()[1].trials.clear()


reset_after_fork(_start_afresh)
