"""A loop that does nothing but log 20 tensor scalars."""

import functools
import uuid
from argparse import Namespace
from collections.abc import Callable, Iterator

import torch
import trackio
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


def reading_alone(steps: int, device: str) -> None:
    for _, logs in _logs(steps, device):
        tuple(map(torch.Tensor.item, logs.values()))


def ours(make: Callable[[], object], steps: int, device: str) -> None:
    with callbacks.CallbackList(make()) as hooks:
        for step, logs in _logs(steps, device):
            hooks.on_train_batch_end(step, logs)


def scalar_writer(kind: type, steps: int, device: str) -> None:
    with kind("runs") as writer:
        for step, logs in _logs(steps, device):
            for key, value in logs.items():
                writer.add_scalar(key, value, step)


def float_writer(kind: type, steps: int, device: str) -> None:
    values = dict(zip(KEYS, torch.rand(len(KEYS)).tolist(), strict=True))
    with kind("runs") as writer:
        for step in range(steps):
            for key, value in values.items():
                writer.add_scalar(key, value, step)


def trackio_log(steps: int, device: str) -> None:
    """It takes no tensors, so it gets them in the fastest way that we know."""
    run = trackio.init(uuid.uuid4().hex, auto_log_gpu=False, auto_log_cpu=False, embed=False)
    for _, logs in _logs(steps, device):
        run.log(dict(zip(logs, map(torch.Tensor.item, logs.values()), strict=True)))
    trackio.finish()


def run_log(steps: int, device: str) -> None:
    with wandb.init() as run:
        for _, logs in _logs(steps, device):
            run.log(dict(logs))


NONE, OURS = "No logging", "`TensorBoardCallback`"
FLOATS, PEERS_FLOATS = "Floats to our `SummaryWriter`", "Floats to torch's"
TENSORBOARD = Suite(
    "A hand-written loop to TensorBoard, every step",
    {
        "`SummaryWriter`": functools.partial(scalar_writer, SummaryWriter),
        OURS: functools.partial(ours, callbacks.TensorBoardCallback),
        NONE: no_logging,
        "Reading the tensors alone": reading_alone,
        FLOATS: functools.partial(float_writer, callbacks.SummaryWriter),
        PEERS_FLOATS: functools.partial(float_writer, SummaryWriter),
    },
    [
        Comparison("`add_scalar` of 20 floats, beside torch's", NONE, PEERS_FLOATS, FLOATS, 25),
        Comparison("Beside `SummaryWriter`", NONE, "`SummaryWriter`", OURS, 100),
    ],
    slow=("`SummaryWriter`", PEERS_FLOATS),
)
WANDB = Suite(
    "The same to W&B, offline",
    {
        NONE: no_logging,
        "`every=1`": functools.partial(ours, lambda: callbacks.WandbCallback(every=1)),
        "`run.log`": run_log,
    },
    [Comparison("Beside `run.log`", NONE, "`run.log`", "`every=1`", 5)],
    slow=("`run.log`",),
)
TRACKIO = Suite(
    "The same to Trackio, every step",
    {
        NONE: no_logging,
        "`TrackioCallback`": functools.partial(
            ours, lambda: callbacks.TrackioCallback(uuid.uuid4().hex)
        ),
        "Trackio's `log`": trackio_log,
    },
    [Comparison("Beside Trackio's `log`", NONE, "Trackio's `log`", "`TrackioCallback`", 5)],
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
    for suite in (TENSORBOARD, WANDB, TRACKIO):
        run_and_print(suite, options.steps // 2, options)
    run_and_print(DISABLED, options.steps * 10, options, rounds=3)
