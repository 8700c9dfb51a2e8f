"""Builds the usual list of loggers and monitors."""

import os
from collections.abc import Callable
from typing import Any

from ._utils.storage import is_url
from .backends.datatable.callback import DatatableCallback
from .backends.destination import Options
from .backends.stdout.callback import StdoutCallback
from .backends.tensorboard.callback import TensorBoardCallback
from .backends.wandb.callback import WandbCallback
from .hooks.callback import Callback
from .monitors.alerts import Alerts
from .monitors.copies import as_standard
from .monitors.failure_report import FailureReport
from .monitors.goodput import Goodput
from .monitors.run_info import RunInfo
from .monitors.step_counter import StepCounter
from .monitors.system_monitor import SystemMonitor
from .monitors.time_budget import TimeBudget

# What would crowd a terminal out. The other destinations have it.
_NOT_PRINTED = (
    *("system/*", "time/*", "goodput/*", "run_info/*"),
    *("throughput/total_*", "throughput/*_per_device", "throughput/seconds_left"),
)


class _DefaultDir(str):
    """Tells a default from the same text that a user gives."""


_DEFAULT_DIR = _DefaultDir("runs")


def standard(
    project: str | None = None,
    dir: str | os.PathLike[str] = _DEFAULT_DIR,
    mode: str | None = None,
    *,
    notify: str | Callable[[str], object] | None = None,
    **kwargs: Any,
) -> list[Callback]:
    """Returns W&B, TensorBoard, stdout and the datatables, with the cheap monitors.

    The monitors are `StepCounter`, `TimeBudget`, `Goodput`, `SystemMonitor`, `Alerts`,
    `FailureReport` and `RunInfo`. One of these kinds that you add takes the place of the one here.
    The standard `Alerts` keeps its `notify`, and the rules that yours does not check.

    Args:
        project: The W&B project.
        dir: The folder of all runs, or an fsspec URL. W&B's `wandb` folder is made in a
            local one that you give, unless `WANDB_DIR` is set.
        mode: `"online"`, `"offline"` or `"disabled"`.
        notify: A function, or the URL of a Slack or Discord webhook, for `Alerts`.
        **kwargs: `name`, and the keywords of every destination, go to each. The rest go to W&B.

    Example:
        model.fit(train_data, eval_data, callbacks=callbacks.standard("digits"))
    """
    shared: Any = {key: kwargs.pop(key) for key in Options.__annotations__ if key in kwargs}
    shared["mode"], name = mode, kwargs.pop("name", None)
    is_apart = dir is _DEFAULT_DIR or is_url(dir) or os.environ.get("WANDB_DIR")
    wandb = WandbCallback(project, name=name, dir=None if is_apart else dir, **shared, **kwargs)
    excluded = shared.get("exclude") or ()
    excluded = [excluded] if isinstance(excluded, str) else list(excluded)
    # A line for each step is more than anyone can read, so stdout keeps its own pace.
    printed: Any = {**shared, "every": None, "exclude": [*excluded, *_NOT_PRINTED]}
    monitors: list[Callback] = [
        StepCounter(),
        TimeBudget(),
        Goodput(),
        SystemMonitor(),
        Alerts(notify=notify),
        FailureReport(dir="runs" if is_url(dir) else dir),
        RunInfo(),
    ]
    return [
        wandb,
        TensorBoardCallback(dir, name, **shared),
        DatatableCallback(dir, name, **shared),
        StdoutCallback(**printed),
        *map(as_standard, monitors),
    ]
