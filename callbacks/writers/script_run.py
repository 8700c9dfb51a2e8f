"""The run of a script that calls no hooks, and logs dicts of values at steps of its own."""

import functools
import os
import threading
from collections.abc import Mapping
from typing import Any

from .._utils import clock, shutdown
from .._utils.config import Config
from .._utils.problems import Reporter, describe
from .._utils.tensors.scalars import flattened
from ..backends.wandb.objects import from_wandb
from ..hooks.callback import HOOKS, Callback
from ..hooks.fit import Fit
from ..hooks.gate import has_own
from ..hooks.hooks import Hooks
from ..hooks.runner import as_callbacks
from ..hooks.training_loop import TrainingLoop
from ..metrics.aggregation.observer import Observer
from ..values.scalars.points import FIRST_EVALUATION
from ..values.text import Text

_CALLED = ("on_train_begin", "on_train_end", "on_failure")
_WHY = "the script only logs values. To use it, call the hooks as a hand-written loop does"


class StepCursor:
    """W&B's rule for the step of a call that gives none."""

    def __init__(self, step: int = 0) -> None:
        self.step = step

    def place(self, step: int | None, commit: bool | None) -> int:
        if step is not None and step < self.step:
            return step
        placed = self.step if step is None else step
        self.step = placed + (step is None if commit is None else bool(commit))
        return placed


class ScriptLoop(TrainingLoop):
    lacks = dict.fromkeys((hook for hook in HOOKS if hook not in _CALLED), _WHY)
    always_ends = has_epochs = False
    keeps_names = gives_steps = True

    def __init__(self, label: str) -> None:
        self.label = label

    def ranks(self) -> tuple[int, int]:
        """The script chooses the ranks that log, and the others may never make a call."""
        return 0, 1


class ScriptRun:
    """Writes keys and steps as they are given, and shows them to the monitors. Safe across threads.

    Args:
        label: What messages call the loop.
    """

    hooks_type = Hooks

    def __init__(self, callbacks: object, label: str) -> None:
        self.loop = ScriptLoop(label)
        self.hooks = self.hooks_type(list(filter(_has_work, as_callbacks(callbacks))), self.loop)
        self._cursor, self._reporter = StepCursor(), Reporter()
        self._config: Config = {}
        self._process: int | None = None  # In which it has begun.
        self._lock = threading.RLock()

    @property
    def has_begun(self) -> bool:
        return self._process is not None

    def open(self) -> None:
        """Begins now, unless it continues a run: only its first step tells where that goes on."""
        if not self.hooks.continue_run:
            self.fit_from(0)

    def fit_from(self, step: int) -> Fit:
        """The open fit, or else one whose first values are at that step."""
        with self._lock:
            hooks = self.hooks
            if hooks.fit is None:
                before = max(step - 1, hooks.progress.step)  # Late values go on in their run.
                hooks.start_at(*hooks.resumed_position((before, 0)))
                self._process = os.getpid()
                hooks.on_train_begin()
                shutdown.close_at_exit(self.finish)
                assert hooks.fit is not None
                hooks.fit.log_config(self._config)
            return hooks.fit

    def log(self, values: Mapping[str, Any], step: Any = None, commit: bool | None = None) -> None:
        if self._process not in (None, os.getpid()):
            return self._reporter.report(
                "forked",
                f"Values logged through {self.loop.label} in this forked process are dropped, "
                "because the run belongs to its parent. Log them in that process.",
            )
        values = self.typed(values)
        with self._lock:
            step = self._cursor.place(given_step(step, self._reporter), commit)
            fit = self.hooks.fit or self.fit_from(step)
            if (recorder := fit.recorder) is not None:
                recorder.write_at(step, 0, clock.now(), recorder.snapshot(values, "mean"))
                recorder.place()  # What `callbacks.log` has had since the last call.
        fit.reporter.raise_pending()

    def log_config(self, config: Config) -> None:
        with self._lock:
            self._config |= config
            if self.hooks.fit is not None:
                self.hooks.fit.log_config(config)

    def finish(self, error: BaseException | None = None) -> None:
        """Delivers everything. The end of the process does the same, and a later value reopens."""
        shutdown.forget(self.finish)
        if self._process not in (None, os.getpid()):
            return
        with self._lock:
            if self._config and not self.has_begun:
                self.fit_from(0)
            if self.hooks.fit is not None:
                self.hooks.on_train_end() if error is None else self.hooks.on_failure(error)

    def typed(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """With text and W&B's media as typed values."""
        if not any(map(_needs_a_type, set(map(type, values.values())))):
            return values
        typed = {}
        for key, value in flattened(values):
            try:
                typed[key] = Text(value) if isinstance(value, str) else from_wandb(value)
            except Exception as error:
                self._reporter.report(key, f"{key!r} was not logged ({describe(error)}).")
        return typed


def given_step(step: Any, reporter: Reporter) -> int | None:
    """None stands for the current one."""
    try:
        if step is None or 0 <= (step := int(step)) < FIRST_EVALUATION:
            return step  # type: ignore[no-any-return]
    except (TypeError, ValueError, OverflowError, RuntimeError):
        pass
    reporter.report(
        "step",
        f"Values were logged with step={step!r}, which is not valid, so they are written as with "
        f"no step. Pass a whole number from 0 to {FIRST_EVALUATION - 1:,}.",
    )
    return None


@functools.lru_cache(maxsize=256)
def _needs_a_type(kind: type) -> bool:
    is_wandbs = kind.__module__.partition(".")[0] in ("wandb", "plotly")
    return is_wandbs or issubclass(kind, str | Mapping | list | tuple)


def _has_work(callback: Callback) -> bool:
    """Those of `standard()` that time the batches have none, and nobody has asked for them."""
    if not (isinstance(callback, Observer) and callback.is_standard):
        return True
    optional = getattr(callback, "optional_hooks", ())
    return not any(has_own(callback, hook) for hook in ScriptLoop.lacks if hook not in optional)
