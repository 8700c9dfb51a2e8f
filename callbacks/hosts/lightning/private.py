"""What Lightning's `Trainer` has no public call for. `self.log` has declarations of its own."""

from __future__ import annotations

import dataclasses
import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..._utils.libraries import Library, Private
from ..._utils.wrapping import WrappedMethod, wrap_method
from ...runs.preemption import Preempted

if TYPE_CHECKING:
    from lightning.pytorch import LightningDataModule, LightningModule, Trainer

LIGHTNING = Library("lightning", ("lightning", "pytorch_lightning"), "2.2", "2.6")

LOGS_HYPERPARAMETERS = Private(
    LIGHTNING,
    ("_log_hyperparams",),
    why="It holds the `logger=` of `save_hyperparameters`.",
    fallback="Saved hyperparameters are logged only through a LightningLogger.",
)
RUNNING_HOOK = Private(
    LIGHTNING,
    ("_current_fx_name",),
    why="It tells `LightningLogger` from which hook it is called.",
    fallback="Values that the logger gets at a batch's start or end are not reduced over a step.",
)
LOGGERS_STEP = Private(
    LIGHTNING,
    ("fit_loop.epoch_loop._batches_that_stepped",),
    why="It is the step that Lightning's own callbacks give to loggers.",
    fallback="Only global_step is taken as the trainer's step, and others are written as given.",
)
_FORWARDERS = (
    *("update_train_step_metrics", "update_train_epoch_metrics"),
    *("update_eval_step_metrics", "log_eval_end_metrics"),
)
FORWARDING = Private(
    LIGHTNING,
    tuple(f"_logger_connector.{name}" for name in ("log_metrics", *_FORWARDERS)),
    why="They read `self.log`'s tensors for the loggers, and `ThroughputMonitor` uses the first.",
    fallback="LightningLogger makes Lightning wait for the device every log_every_n_steps, and "
    "drops what ThroughputMonitor logs.",
)
LOOP_RESULTS = Private(
    LIGHTNING,
    (
        *(f"fit_loop.epoch_loop.{kind}_optimization.run" for kind in ("automatic", "manual")),
        "fit_loop.epoch_loop.val_loop.on_run_end",
    ),
    why="A callback before ours in the list may evaluate, or raise, before we have had a hook.",
    fallback="If a callback before ours evaluates at a batch's end, that is written one step "
    "early, and if it prunes a trial, the last evaluation is not written.",
)
STEP_END = Private(
    LIGHTNING,
    ("fit_loop.epoch_loop.on_advance_end",),
    why="No hook follows the module's own at a batch's end, and the validation after it.",
    fallback="CheckpointSaver saves before a step's validation, which a resumed fit then skips.",
)
CLUSTER = Private(
    LIGHTNING,
    ("_accelerator_connector.cluster_environment",),
    why="It names the signal on which Lightning saves and asks SLURM to requeue the job.",
    fallback="A checkpoint saved on SLURM's requeue signal may lack the last step's values.",
)
SIGTERM_HANDLING = Private(
    LIGHTNING,
    ("_signal_connector.received_sigterm", "_signal_connector._original_handlers"),
    why="After a save for pre-emption, the fit ends as on SIGTERM, with no collective.",
    fallback="After a save for pre-emption, the fit ends without your own handler of SIGTERM.",
)


def package_of(trainer: Trainer) -> str:
    """`lightning.pytorch` or `pytorch_lightning`."""
    modules = (base.__module__ for base in type(trainer).__mro__)
    own = (name for name in modules if name.partition(".")[0] in LIGHTNING.modules)
    return next(own).partition(".trainer")[0]


def verify(trainer: Trainer) -> None:
    """Those that are needed only at a bad moment, so that the user hears of them before it."""
    root = package_of(trainer).partition(".")[0]
    dataclasses.replace(LIGHTNING, name=root.replace("_", "-"), modules=(root,)).check_version()
    SIGTERM_HANDLING.verify(trainer)
    LOOP_RESULTS.verify(trainer)
    STEP_END.verify(trainer)


def logs_hyperparameters(owner: LightningModule | LightningDataModule | None) -> bool:
    return owner is not None and bool(LOGS_HYPERPARAMETERS.read(owner))


def requeue_signal(trainer: Trainer) -> int | None:
    environment = getattr(trainer.strategy, "cluster_environment", None) or CLUSTER.read(trainer)
    number = getattr(environment, "requeue_signal", None)
    return number if number and callable(signal.getsignal(number)) else None


def end_as_on_sigterm(trainer: Trainer, handler: Any) -> bool:
    """Lightning's own handlers are left out, since their collectives assume that rank 0 began."""
    if not SIGTERM_HANDLING.verify(trainer):
        raise Preempted
    connector, package = trainer._signal_connector, package_of(trainer)
    connector.received_sigterm = True
    if type(handler).__module__.startswith(f"{package}."):
        handler = connector._original_handlers.get(signal.SIGTERM)
    if callable(handler):
        handler(signal.SIGTERM, None)
    raise sys.modules[f"{package}.utilities.exceptions"].SIGTERMException


def wrap_forwarding(
    trainer: Trainer, forward: Callable[..., None], log_metrics: Callable[..., None]
) -> list[WrappedMethod]:
    """`forward` wraps the methods that pass `self.log`'s values to `log_metrics`."""
    if not FORWARDING.verify(trainer):
        return []
    wrappers = {"log_metrics": log_metrics, **dict.fromkeys(_FORWARDERS, forward)}
    return [wrap_method(trainer._logger_connector, *each) for each in wrappers.items()]


def wrap_loops(
    trainer: Trainer, run_batch: Callable[..., Any], end_validation: Callable[..., Any]
) -> list[WrappedMethod]:
    """`run_batch` wraps what makes the outputs for `on_train_batch_end`."""
    if not LOOP_RESULTS.verify(trainer):
        return []
    loop = trainer.fit_loop.epoch_loop
    return [
        wrap_method(loop.automatic_optimization, "run", run_batch),
        wrap_method(loop.manual_optimization, "run", run_batch),
        wrap_method(loop.val_loop, "on_run_end", end_validation),
    ]
