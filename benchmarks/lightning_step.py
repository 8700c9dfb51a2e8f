"""A Lightning step of about 1 ms that has 20 tensor scalars to log."""

import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

import lightning
import torch
import wandb
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger

import callbacks

from .measure import KEYS, Comparison, Gauge, Suite


class Module(lightning.LightningModule):
    def __init__(self, uses_self_log: bool) -> None:
        super().__init__()
        self.uses_self_log = uses_self_log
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
            self.log(key, value)
        return logs["loss"]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.001)


def no_logger() -> dict[str, Any]:
    return {"logger": False}


def destinations() -> dict[str, Any]:
    suite = [callbacks.WandbCallback(), callbacks.TensorBoardCallback(), callbacks.StdoutCallback()]
    return {"logger": False, "callbacks": suite}


def loggers() -> dict[str, Any]:
    return {"logger": [TensorBoardLogger("runs"), WandbLogger()], "log_every_n_steps": 1}


def fit(
    uses_self_log: bool, logging: Callable[[], dict[str, Any]], steps: int, device: str
) -> Gauge:
    torch.manual_seed(0)
    module = Module(uses_self_log)
    trainer = lightning.Trainer(
        accelerator=device,
        devices=1,
        max_epochs=1,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
        **logging(),
    )
    trainer.fit(module, itertools.repeat(torch.randn(32, 32, device=device), steps))
    wandb.finish()  # WandbLogger leaves its drain to the end of the process.
    return Gauge("self.log" if uses_self_log else "returned", module.step_seconds)


SUITE = Suite(
    "A Lightning step, to W&B (offline) and TensorBoard; ours also to stdout",
    {
        "Returned, no logging": functools.partial(fit, False, no_logger),
        "Returned, our three destinations": functools.partial(fit, False, destinations),
        "`self.log`, our three destinations": functools.partial(fit, True, destinations),
        "`self.log`, no logger": functools.partial(fit, True, no_logger),
        "`self.log`, Lightning's two loggers": functools.partial(fit, True, loggers),
    },
    [
        Comparison(
            "Values returned, over no logging",
            "Returned, no logging",
            "`self.log`, Lightning's two loggers",
            "Returned, our three destinations",
            30,
        ),
        Comparison(
            "`self.log` kept, over `self.log` with no logger",
            "`self.log`, no logger",
            "`self.log`, Lightning's two loggers",
            "`self.log`, our three destinations",
            8,
        ),
    ],
)
