"""A Lightning step of about 1 ms that has 20 tensor scalars to log."""

import functools
import itertools
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import lightning
import torch
import wandb
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger

import callbacks

from .measure import KEYS, Comparison, Gauge, Suite, run_and_print

QUIET: dict[str, Any] = {
    "devices": 1,
    "max_epochs": 1,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "enable_progress_bar": False,
}


class Module(lightning.LightningModule):
    def __init__(self, uses_self_log: bool, sync_dist: bool = False) -> None:
        super().__init__()
        self.uses_self_log, self.sync_dist = uses_self_log, sync_dist
        self.step_seconds = 0.0
        self.net = torch.nn.Sequential(
            torch.nn.Linear(32, 32), torch.nn.ReLU(), torch.nn.Linear(32, len(KEYS) - 1)
        )

    def training_step(self, batch: torch.Tensor, batch_idx: int) -> Any:
        started = time.thread_time()
        outputs = self._step(batch)
        self.step_seconds += time.thread_time() - started
        return outputs

    def _step(self, batch: torch.Tensor) -> Any:
        errors = (self.net(batch) - 1).square().mean(dim=0)
        logs = dict(zip(KEYS, (errors.mean(), *errors.detach().unbind()), strict=True))
        if not self.uses_self_log:
            return logs
        for key, value in logs.items():
            self.log(key, value, sync_dist=self.sync_dist)
        return logs["loss"]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.001)


def no_logger() -> dict[str, Any]:
    return {"logger": False}


def destinations() -> dict[str, Any]:
    suite = [callbacks.WandbCallback(), callbacks.TensorBoardCallback(), callbacks.StdoutCallback()]
    return {"logger": False, "callbacks": suite}


def empty_callbacks() -> dict[str, Any]:
    return {"logger": False, "callbacks": [lightning.Callback() for _ in range(3)]}


def loggers(every: int = 1) -> dict[str, Any]:
    return {"logger": [TensorBoardLogger("runs"), WandbLogger()], "log_every_n_steps": every}


def fit(
    uses_self_log: bool, logging: Callable[[], dict[str, Any]], steps: int, device: str
) -> Gauge:
    torch.manual_seed(0)
    module = Module(uses_self_log)
    trainer = lightning.Trainer(accelerator=device, **QUIET, **logging())
    trainer.fit(module, itertools.repeat(torch.randn(32, 32, device=device), steps))
    wandb.finish()  # WandbLogger leaves its drain to the end of the process.
    return Gauge("self.log" if uses_self_log else "returned", module.step_seconds)


NONE, EMPTY, OURS = (f"Returned, {way}" for way in ("no logging", "3 empty callbacks", "ours"))
KEPT, KEPT_OURS, PEER, RARE_PEER = (
    f"`self.log`, {way}" for way in ("no logger", "ours", "two loggers", "two loggers every 50th")
)
SUITE = Suite(
    "A Lightning step, to W&B (offline) and TensorBoard; ours also to stdout",
    {
        NONE: functools.partial(fit, False, no_logger),
        OURS: functools.partial(fit, False, destinations),
        EMPTY: functools.partial(fit, False, empty_callbacks),
        KEPT_OURS: functools.partial(fit, True, destinations),
        KEPT: functools.partial(fit, True, no_logger),
        PEER: functools.partial(fit, True, loggers),
        RARE_PEER: functools.partial(fit, True, lambda: loggers(50)),
    },
    [
        Comparison("Values returned, over no logging", NONE, PEER, OURS, 100),
        Comparison("The same, beside every 50th step", NONE, RARE_PEER, OURS, ""),
        Comparison("The limit: three empty callbacks", NONE, PEER, EMPTY, ""),
        Comparison("`self.log` kept, over it with no logger", KEPT, PEER, KEPT_OURS, 20),
    ],
)


def report(options: Namespace) -> None:
    run_and_print(SUITE, options.steps, options)
