"""What Lightning and Fabric have no public call for. `self.log` has a module of its own."""

import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from ..._utils.frames import variables_of
from ..._utils.wrapping import WrappedMethod, wrap_method


def logs_hyperparameters(owner: Any) -> bool:
    """What `save_hyperparameters(logger=...)` was told."""
    return bool(getattr(owner, "_log_hyperparams", False))


def hook_that_raised(error: BaseException) -> str | None:
    """The outermost that the trainer was calling, on the module or on a callback."""
    calls = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    named = (frame for frame in calls if "hook_name" in frame.f_code.co_varnames)
    return next((variables_of(frame).get("hook_name") for frame in named), None)


def running_hook(module: Any) -> str | None:
    return getattr(module, "_current_fx_name", None)


def loggers_step(trainer: Any) -> int | None:
    """The step that Lightning and its own callbacks give to loggers."""
    return getattr(trainer.fit_loop.epoch_loop, "_batches_that_stepped", None)


def is_placeholder(optimizer: Any) -> bool:
    """What Lightning has in place of an optimizer, for a module that configures none."""
    return type(optimizer).__name__ == "_MockOptimizer"


def keep_from_loggers(trainer: Any, is_ours: Callable[[Any], bool]) -> WrappedMethod | None:
    """Lightning reads each tensor before it calls any logger. Ours has the values without that."""

    def log_metrics(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        if not all(map(is_ours, trainer.loggers)):
            original(*args, **kwargs)

    connector = getattr(trainer, "_logger_connector", None)
    return (
        wrap_method(connector, "log_metrics", log_metrics)
        if hasattr(connector, "log_metrics")
        else None
    )


def requeue_signal(trainer: Any) -> int | None:
    """The signal on which Lightning saves, and asks SLURM to run the job again."""
    environment = getattr(trainer.strategy, "cluster_environment", None)
    environment = environment or trainer._accelerator_connector.cluster_environment
    number = getattr(environment, "requeue_signal", None)
    return number if number and callable(signal.getsignal(number)) else None


def end_as_on_sigterm(trainer: Any, handler: Any) -> NoReturn:
    """Lightning's own handlers are left out, since their collectives assume that rank 0 began."""
    connector = trainer._signal_connector
    connector.received_sigterm = True
    for part in getattr(handler, "signal_handlers", [handler]):
        if callable(part) and getattr(part, "__self__", None) is not connector:
            part(signal.SIGTERM, None)
    namespace = type(connector).__module__.partition(".trainer")[0]
    raise sys.modules[f"{namespace}.utilities.exceptions"].SIGTERMException


def fabric_callbacks(fabric: Any) -> list[Any]:
    return list(fabric._callbacks)
