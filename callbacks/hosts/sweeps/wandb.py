"""A W&B agent tells a trial what it is through the environment."""

import contextlib
import itertools
import os
import threading
import time
from pathlib import PurePath

from ..._utils.config import flatten_config
from ..._utils.modules import loaded
from ...runs.trial import SweepLibrary, Trial, TrialId, TrialPruned
from .private import agent_marks_threads, is_marked_as_stopped

_SECONDS_FOR_THE_AGENT_TO_DIE = 1.0


class _AgentsTrial(Trial):
    def __init__(self, trial_id: TrialId, path: str) -> None:
        import yaml

        with open(path, encoding="utf-8") as file:
            entries = yaml.safe_load(file) or {}
        values = {name: one["value"] for name, one in entries.items() if isinstance(one, dict)}
        super().__init__(trial_id, flatten_config(values))
        self._thread = threading.current_thread()
        pyagent = loaded("wandb.agents.pyagent")
        is_a_function = pyagent is not None and self._thread is not threading.main_thread()
        self._lacks_the_mark = is_a_function and not agent_marks_threads(pyagent)

    def has_sent_sigterm(self) -> bool:
        """A scheduler's signal would also kill `wandb agent`, unless that forwards signals."""
        import psutil

        time.sleep(_SECONDS_FOR_THE_AGENT_TO_DIE)
        with contextlib.suppress(psutil.Error):
            for words in map(psutil.Process.cmdline, psutil.Process().parents()):
                if ("wandb", "agent") in itertools.pairwise(PurePath(w).name for w in words):
                    return not {"--forward-signals", "-f"} & {*words}
        return False

    def outcome(self, error: BaseException | None, is_complete: bool) -> BaseException | None:
        """To stop a function early, the agent marks its thread and raises an `Exception` there."""
        if self._lacks_the_mark:
            is_stopped = type(error) is Exception and not error.args
        else:
            is_stopped = error is not None and is_marked_as_stopped(self._thread)
        return TrialPruned() if is_stopped else error


class WandbAgent(SweepLibrary):
    label = "W&B"

    def find_trial(self) -> Trial | None:
        names = ("WANDB_SWEEP_ID", "WANDB_RUN_ID", "WANDB_SWEEP_PARAM_PATH")
        sweep, run, path = (os.environ.get(name, "") for name in names)
        return _AgentsTrial(TrialId(sweep, run), path) if sweep and run and path else None
