"""A job of Hydra's multirun, whose parameters are its overrides."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._utils.config import Config, flatten_config
from ..._utils.modules import loaded
from ..._utils.wrapping import wrap_method
from ...runs.trial import SweepLibrary, Trial, TrialFailedError, TrialId
from ..frames import callers_in_this_process, module_of, variables_of

if TYPE_CHECKING:
    from hydra.core.utils import JobReturn

# Those of the default, `multirun/<date>/<time>`.
_PARTS_OF_A_NAME = 3


class _Job(Trial):
    """Hydra tells its own callbacks what a job has returned or raised, and we listen in."""

    holds_runs_open = True

    def __init__(self, trial_id: TrialId, params: Config, hydras_callbacks: object) -> None:
        super().__init__(trial_id, params)
        self._key = id(hydras_callbacks)
        self._wrapped = wrap_method(hydras_callbacks, "on_job_end", self._end_with)

    def _end_with(self, tell: Callable[..., None], *, job_return: "JobReturn", **more: Any) -> None:
        self._wrapped.remove()
        del _jobs[self._key]
        self.has_returned, error = True, None
        if job_return.status.name == "COMPLETED":
            self.note_return(job_return.return_value)
        else:  # That property would print a line, and raise.
            raised = (one for one in vars(job_return).values() if isinstance(one, Exception))
            error = next(raised, TrialFailedError("Hydra has marked the job as failed"))
        try:
            self.end(error)
        finally:
            tell(job_return=job_return, **more)


_jobs: dict[int, _Job] = {}


class Hydra(SweepLibrary):
    label = "Hydra"

    def find_trial(self) -> Trial | None:
        holder = getattr(loaded("hydra.core.hydra_config"), "HydraConfig", None)
        if holder is None or not holder.initialized():
            return None
        if "num" not in (hydra := holder.get()).job:
            return None  # Only the jobs of a multirun have numbers.
        folder = Path(hydra.sweep.dir)
        sweep = "-".join(folder.relative_to(folder.anchor).parts[-_PARTS_OF_A_NAME:]) or "multirun"
        trial_id, params = TrialId(sweep, str(hydra.job.num)), flatten_config(_overrides(hydra))
        if (theirs := _hydras_callbacks()) is None:
            return Trial(trial_id, params)  # On a thread or in a process that the job has started.
        if id(theirs) not in _jobs:
            _jobs[id(theirs)] = _Job(trial_id, params, theirs)
        return _jobs[id(theirs)]


def _hydras_callbacks() -> object:
    """What the call that runs the job will tell of its end."""
    calls = (frame for frame in callers_in_this_process() if module_of(frame).startswith("hydra."))
    values = (value for frame in calls for value in variables_of(frame).values())
    return next((value for value in values if hasattr(type(value), "on_job_end")), None)


def _overrides(hydra: Any) -> dict[str, Any]:
    """Named as in the whole config. A group has settings under its name, so it gets another."""
    from hydra.core.override_parser.overrides_parser import OverridesParser

    found = {}
    for override in OverridesParser.create().parse_overrides(list(hydra.overrides.task)):
        key, value = override.key_or_group, None if override.is_delete() else override.value()
        group = f"{key}@{override.package}" if override.package else key
        if group in hydra.runtime.choices:
            found[f"choices/{group.replace('/', '.')}"] = value
        elif "${" not in str(value):  # Unresolved, it would take the place of the real value.
            found[key.replace(".", "/")] = value
    return found
