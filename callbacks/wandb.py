"""A stand-in for the `wandb` module, whose `log` waits for no device, disk or network.

W&B gets what the real module would write. TensorBoard and the datatables get a copy, in `runs`,
and a NaN gives an alert. Whatever is not named here is the real module's.

Example:
    from callbacks import wandb

    wandb.init(project="gpt", config=config)
    wandb.log({"train/loss": loss}, step=step)
"""

from collections.abc import Mapping
from typing import Any

import wandb as _real

from .monitors.alerts import Alerts as _Alerts
from .writers.wandb import module as _module

# What the real module takes from its active run.
_OF_THE_RUN = (
    *("config", "summary", "define_metric", "save", "alert", "watch", "unwatch"),
    *("mark_preempting", "use_artifact", "log_artifact", "log_model", "use_model", "link_model"),
)


def init(*args: Any, **kwargs: Any) -> Any:
    """As `wandb.init`. With no login or no server the run is kept offline, with a warning."""
    run = _module.start(args, kwargs, lambda: [_Alerts()])
    for name in ("run", *_OF_THE_RUN):  # As in the real module, a new run replaces the script's.
        globals().pop(name, None)
    return run


def log(data: Mapping[str, Any], step: int | None = None, commit: bool | None = None) -> None:
    """As `wandb.log`. It takes tensors with no `.item()`, and waits for no device."""
    (_module.active_run() or _real).log(data, step, commit)


def finish(*args: Any, **kwargs: Any) -> None:
    """As `wandb.finish`, once all that was logged is delivered."""
    (_module.active_run() or _real).finish(*args, **kwargs)


def teardown(exit_code: int | None = None) -> None:
    """As `wandb.teardown`, once all that was logged is delivered."""
    _module.deliver_all()
    _real.teardown(exit_code)


def __getattr__(name: str) -> Any:
    if (name == "run" or name in _OF_THE_RUN) and (run := _module.active_run()) is not None:
        return run if name == "run" else getattr(run, name)
    if name == "__path__":  # Or W&B's submodules could be imported a second time, under this name.
        raise AttributeError(name)
    return getattr(_real, name)


def __dir__() -> list[str]:
    return dir(_real)
