"""What `wandb.init` returns and the module's attributes give, while the script's runs are open."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import wandb

from ..._utils.modes import effective_mode
from ...backends.wandb import login, opening
from ...backends.wandb.private import WANDB
from ...hooks.callback import Callback
from .config import Settings
from .front import Front
from .real_run import TIMEOUT, RealRun
from .run import Run

_open: list[tuple[Front, Run]] = []


def start(args: Any, kwargs: Any, monitors: Callable[[], Sequence[Callback]]) -> Any:
    WANDB.check_version()
    given = inspect.signature(wandb.init).bind(*args, **kwargs).arguments
    arguments = {name: value for name, value in given.items() if value is not None}
    limit, settings = effective_mode(None), Settings()
    if limit == "disabled" or login.mode_of(arguments) == "disabled":
        return wandb.init(**{**arguments, "mode": "disabled"})
    if limit == "offline":
        arguments["mode"] = "offline"
    login.prompt_for_login(arguments)
    if "config" in arguments:
        arguments["config"] = settings.shown(arguments["config"])
    active = wandb.run
    real, why_offline = opening.start_scripts_run(arguments, TIMEOUT)
    if real is active or real.disabled or standing_for(real) is not real:  # No run has begun.
        return standing_for(real)
    front = Front(RealRun(real, arguments, why_offline), monitors())
    _open[:] = [*(one for one in _open if not one[0].is_finished), (front, Run(front, settings))]
    return _open[-1][1]


def deliver_all() -> None:
    for front, _ in _open:
        if not front.is_passing:
            front.close(None)


def standing_for(real: Any) -> Any:
    """A run that other code has started is left as it is."""
    for front, run in _open:
        if front.run.real is real:
            return run
    return real


def active_run() -> Run | None:
    """Ours in place of `wandb.run`, which is None for a moment while a broken one is reopened."""
    real = wandb.run
    for front, run in reversed(_open):
        is_reopening = front.run.is_broken and front.run.is_the_modules and not front.is_finished
        if front.run.real is real or is_reopening:
            return run
    return None
