"""A W&B agent tells a trial what it is through the environment."""

import os
import threading

from ..._utils.config import flatten_config
from ...runs.trial import SweepLibrary, Trial, TrialId, TrialPruned


class _AgentsTrial(Trial):
    def __init__(self, trial_id: TrialId, path: str) -> None:
        import yaml

        with open(path, encoding="utf-8") as file:
            entries = yaml.safe_load(file) or {}
        values = {name: one["value"] for name, one in entries.items() if isinstance(one, dict)}
        super().__init__(trial_id, flatten_config(values))
        self._thread = threading.current_thread()

    def outcome(self, error: BaseException | None, is_complete: bool) -> BaseException | None:
        """To stop a function early, the agent marks its thread and raises an `Exception` there."""
        return TrialPruned() if error and hasattr(self._thread, "_terminated") else error


class WandbAgent(SweepLibrary):
    label = "W&B"

    def find_trial(self) -> Trial | None:
        names = ("WANDB_SWEEP_ID", "WANDB_RUN_ID", "WANDB_SWEEP_PARAM_PATH")
        sweep, run, path = (os.environ.get(name, "") for name in names)
        return _AgentsTrial(TrialId(sweep, run), path) if sweep and run and path else None
