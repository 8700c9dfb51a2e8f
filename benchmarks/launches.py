"""The kernels and copies that logging adds to a Lightning step, counted on simulated GPUs."""

import itertools
import os
import subprocess
import sys
import threading
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightning
import torch

import callbacks.testing
from tests.support import simulated_cuda
from tests.support.simulated_cuda import seen

from .lightning_step import QUIET
from .measure import KEYS, quieten

_STEPS = 6
_BOTH: dict[str, Any] = {"on_step": True, "on_epoch": True, "batch_size": 24}
Way = Callable[[lightning.LightningModule, torch.Tensor], object]

WAYS: dict[str, Way] = {
    "`self.log` of 20 tensors": lambda module, values: [
        module.log(key, value, **_BOTH) for key, value in zip(KEYS, values, strict=True)
    ],
    "`self.log_dict` of 20 tensors": lambda module, values: module.log_dict(
        dict(zip(KEYS, values, strict=True)), **_BOTH
    ),
    "`self.log` of 20 Python floats": lambda module, values: [
        module.log(key, (module.global_step + at) / 7, **_BOTH) for at, key in enumerate(KEYS)
    ],
}


class Module(lightning.LightningModule):
    def __init__(self, way: Way) -> None:
        super().__init__()
        self.way, self.weights = way, torch.nn.Parameter(torch.linspace(1, 2, len(KEYS)))
        self.launches: list[int] = []

    def training_step(self, batch: torch.Tensor, batch_idx: int) -> torch.Tensor:
        self.launches.append(seen.launches[threading.current_thread().name])
        self.way(self, (errors := self.weights.square()).detach())
        return errors.mean()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


def fit(way: Way, *suite: Any) -> tuple[int, dict[str, torch.Tensor]]:
    """The launches of a step past the first few, and the trainer's metrics at the end."""
    trainer = lightning.Trainer(accelerator="cuda", logger=False, callbacks=list(suite), **QUIET)
    trainer.fit(module := Module(way), itertools.repeat(torch.ones(1, device="cuda"), _STEPS))
    return module.launches[-1] - module.launches[-2], dict(trainer.callback_metrics)


def print_table() -> None:
    baseline, _ = fit(lambda module, values: None)
    print("\nLaunches that logging with `on_step` and `on_epoch` adds to a step (simulated)\n")
    print("| Way | Lightning with no logger | Ours |\n|---|--:|--:|")
    for name, way in WAYS.items():
        theirs, ours = fit(way)[0], fit(way, callbacks.testing.MemoryCallback())[0]
        print(f"| {name} | {theirs - baseline} | {ours - baseline} |")


def report(options: Namespace) -> None:
    """In a process of its own, which the simulation changes for good."""
    sys.stdout.flush()
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    root = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-m", __name__], env=environment, cwd=root, check=True)


if __name__ == "__main__":
    quieten()
    simulated_cuda.install()
    print_table()
