"""`GradientMonitor` and `WeightSummary` at every step, on a model of 160 parameter tensors."""

import functools
import itertools
from argparse import Namespace

import lightning
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities import grad_norm
from torch.utils.tensorboard import SummaryWriter

import callbacks

from .lightning_step import QUIET
from .measure import Comparison, Suite, run_and_print


def new_net() -> torch.nn.Module:
    return torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(80)))


class Module(lightning.LightningModule):
    def __init__(self, logs_norms: bool) -> None:
        super().__init__()
        self.net, self.logs_norms = new_net(), logs_norms

    def training_step(self, batch: torch.Tensor, batch_idx: int) -> torch.Tensor:
        return sum(layer(batch).square().mean() for layer in self.net)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.logs_norms:
            self.log_dict(grad_norm(self, 2))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.001)


def gradients(way: str, steps: int, device: str) -> None:
    suite = [callbacks.GradientMonitor(1), callbacks.TensorBoardCallback()] if way == "ours" else []
    lightning.Trainer(
        accelerator=device,
        callbacks=suite,
        logger=way == "peer" and TensorBoardLogger("runs"),
        log_every_n_steps=1,
        **QUIET,
    ).fit(Module(way == "peer"), itertools.repeat(torch.randn(4, 64, device=device), steps))


def weight_summary(steps: int, device: str) -> None:
    suite = [callbacks.WeightSummary(1), callbacks.TensorBoardCallback()]
    with callbacks.CallbackList(suite, model=new_net().to(device)) as hooks:
        for step in range(steps):
            hooks.on_train_batch_end(step)


def add_histogram(steps: int, device: str) -> None:
    net = new_net().to(device)
    with SummaryWriter("runs") as writer:
        for step in range(steps):
            for name, parameter in net.named_parameters():
                writer.add_histogram(name, parameter, step)


GRADIENTS = Suite(
    "Gradient norms in Lightning, to TensorBoard",
    {
        "No logging": functools.partial(gradients, "none"),
        "`GradientMonitor`": functools.partial(gradients, "ours"),
        "`grad_norm`, `log_dict`": functools.partial(gradients, "peer"),
    },
    [Comparison("Gradients", "No logging", "`grad_norm`, `log_dict`", "`GradientMonitor`", 3)],
)
WEIGHTS = Suite(
    "Histograms of the weights, to TensorBoard",
    {
        "No logging": lambda steps, device: new_net().to(device) and None,
        "`WeightSummary`": weight_summary,
        "`add_histogram`": add_histogram,
    },
    [Comparison("Weights", "No logging", "`add_histogram`", "`WeightSummary`", 3)],
)


def report(options: Namespace) -> None:
    run_and_print(GRADIENTS, max(options.steps // 200, 1), options, rounds=3)
    run_and_print(WEIGHTS, max(options.steps // 1000, 1), options, rounds=3)
