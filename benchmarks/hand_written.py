"""A loop that does nothing but log 20 tensor scalars."""

import functools
from argparse import Namespace
from collections.abc import Callable, Iterator

import tensorboardX
import torch
import wandb
from torch.utils.tensorboard import SummaryWriter

import callbacks

from .measure import KEYS, Comparison, Suite, run_and_print


def _logs(steps: int, device: str) -> Iterator[tuple[int, dict[str, torch.Tensor]]]:
    made = [{key: torch.rand((), device=device) for key in KEYS} for _ in range(10)]
    return ((step, made[step % 10]) for step in range(steps))


def no_logging(steps: int, device: str) -> None:
    for _ in _logs(steps, device):
        pass


def stack_alone(steps: int, device: str) -> None:
    for _, logs in _logs(steps, device):
        torch.stack(tuple(logs.values()))


def ours(make: Callable[[], object], steps: int, device: str) -> None:
    with callbacks.CallbackList(make()) as hooks:
        for step, logs in _logs(steps, device):
            hooks.on_train_batch_end(step, logs)


def scalar_writer(kind: type, steps: int, device: str) -> None:
    with kind("runs") as writer:
        for step, logs in _logs(steps, device):
            for key, value in logs.items():
                writer.add_scalar(key, value, step)


def run_log(steps: int, device: str) -> None:
    with wandb.init() as run:
        for _, logs in _logs(steps, device):
            run.log(dict(logs))


NONE, OURS = "No logging", "`TensorBoardCallback`"
TENSORBOARD = Suite(
    "A hand-written loop to TensorBoard, every step",
    {
        NONE: no_logging,
        "`torch.stack` alone": stack_alone,
        OURS: functools.partial(ours, callbacks.TensorBoardCallback),
        "`SummaryWriter`": functools.partial(scalar_writer, SummaryWriter),
        "tensorboardX": functools.partial(scalar_writer, tensorboardX.SummaryWriter),
    },
    [Comparison(f"Beside {p}", NONE, p, OURS, 100) for p in ("`SummaryWriter`", "tensorboardX")],
)
WANDB = Suite(
    "The same to W&B, offline",
    {
        NONE: no_logging,
        "`every=1`": functools.partial(ours, lambda: callbacks.WandbCallback(every=1)),
        "`run.log`": run_log,
    },
    [Comparison("Beside `run.log`", NONE, "`run.log`", "`every=1`", 0.91)],
)
DISABLED = Suite(
    "The same, disabled (target: 2 µs a hook)",
    {
        NONE: no_logging,
        "`standard()`": functools.partial(ours, lambda: callbacks.standard(mode="disabled")),
    },
    [],
)


def report(options: Namespace) -> None:
    run_and_print(TENSORBOARD, options.steps, options)
    run_and_print(WANDB, options.steps, options)
    run_and_print(DISABLED, options.steps * 10, options)
