"""A Lightning step of under 1 ms that has 20 tensor scalars to log, or three."""

import functools
import itertools
import os
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import lightning
import torch
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger

import callbacks

from .measure import KEYS, Comparison, Suite, run_and_print

RETURNS, LOGS_ALL, LOGS_THREE = "returns", "logs all", "logs three"
QUIET: dict[str, Any] = {
    "devices": 1,
    "max_epochs": 1,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "enable_progress_bar": False,
}


class Module(lightning.LightningModule):
    """Every style does the same arithmetic, and differs only in how it hands its values on."""

    def __init__(self, style: str, sync_dist: bool = False) -> None:
        super().__init__()
        self.style, self.sync_dist = style, sync_dist
        self.net = torch.nn.Sequential(
            torch.nn.Linear(32, 32), torch.nn.ReLU(), torch.nn.Linear(32, len(KEYS) - 1)
        )

    def training_step(self, batch: torch.Tensor, batch_idx: int) -> Any:
        errors = (self.net(batch) - 1).square().mean(dim=0)
        logs = dict(zip(KEYS, (errors.mean(), *errors.detach().unbind()), strict=True))
        if self.style == RETURNS:
            return logs
        if self.style == LOGS_THREE:
            self.log(KEYS[0], logs[KEYS[0]], prog_bar=True)
            self.log(KEYS[1], logs[KEYS[1]], on_step=True, on_epoch=True)
            self.log(KEYS[2], logs[KEYS[2]])
        else:
            for key, value in logs.items():
                self.log(key, value, sync_dist=self.sync_dist)
        return logs["loss"]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.001)


def no_logger() -> dict[str, Any]:
    return {"logger": False}


def destinations() -> dict[str, Any]:
    suite = [callbacks.WandbCallback(every=1), callbacks.TensorBoardCallback()]
    return {"logger": False, "callbacks": suite}


def tensorboard_callback() -> dict[str, Any]:
    return {"logger": False, "callbacks": [callbacks.TensorBoardCallback()]}


def loggers() -> dict[str, Any]:
    # An older W&B's service would take a relative folder as in its own first directory.
    both = [TensorBoardLogger("runs"), WandbLogger(save_dir=os.getcwd())]
    return {"logger": both, "log_every_n_steps": 1}


def default_logger() -> dict[str, Any]:
    return {"logger": TensorBoardLogger("runs")}


def finish_wandb() -> None:
    """`WandbLogger` leaves its drain to the end of the process."""
    if wandb := sys.modules.get("wandb"):
        wandb.finish()


def fit(style: str, logging: Callable[[], dict[str, Any]], steps: int, device: str) -> None:
    torch.manual_seed(0)
    trainer = lightning.Trainer(accelerator=device, **QUIET, **logging())
    trainer.fit(Module(style), itertools.repeat(torch.randn(32, 32, device=device), steps))
    finish_wandb()


NONE, RETURNED = "No logging", "20 returned, ours"
KEPT, PEER = "`self.log` of 20, ours", "`self.log` of 20, two loggers"
FEW, FEW_PEER = "`self.log` of 3, ours", "`self.log` of 3, `TensorBoardLogger` every 50th"
SUITE = Suite(
    "A Lightning step. W&B and TensorBoard get every step, on both sides",
    {
        PEER: functools.partial(fit, LOGS_ALL, loggers),
        KEPT: functools.partial(fit, LOGS_ALL, destinations),
        RETURNED: functools.partial(fit, RETURNS, destinations),
        NONE: functools.partial(fit, RETURNS, no_logger),
        FEW: functools.partial(fit, LOGS_THREE, tensorboard_callback),
        FEW_PEER: functools.partial(fit, LOGS_THREE, default_logger),
    },
    [
        Comparison("`self.log` of 20 keys, to W&B and TensorBoard", NONE, PEER, KEPT, 20),
        Comparison("`self.log` of 3 keys, to TensorBoard", NONE, FEW_PEER, FEW, 5),
        Comparison("20 values returned, beside the first row's peer", NONE, PEER, RETURNED, 100),
    ],
    slow=(PEER, FEW_PEER),
)


def report(options: Namespace) -> None:
    run_and_print(SUITE, options.steps * 3 // 20, options)
