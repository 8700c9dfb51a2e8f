"""The slowest logging calls of a fit, whose step is 5 ms of small torch operations."""

import contextlib
import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Iterator

import numpy as np
import tensorboardX
import torch
import wandb
from torch.utils.tensorboard import SummaryWriter

import callbacks

from .measure import KEYS, nothing_lost, scratch_folder, spread

Log = Callable[[int, dict], object]


@contextlib.contextmanager
def ours() -> Iterator[Log]:
    suite = [callbacks.WandbCallback(), callbacks.TensorBoardCallback(), callbacks.StdoutCallback()]
    with callbacks.CallbackList(suite) as hooks:
        yield hooks.on_train_batch_end


@contextlib.contextmanager
def scalar_writer(kind: type) -> Iterator[Log]:
    with kind("runs") as writer:
        yield lambda step, logs: [writer.add_scalar(k, v, step) for k, v in logs.items()]


@contextlib.contextmanager
def run_log() -> Iterator[Log]:
    with wandb.init() as run:
        yield lambda step, logs: run.log(dict(logs))


def stack_alone() -> contextlib.nullcontext[Log]:
    return contextlib.nullcontext(lambda step, logs: torch.stack(tuple(logs.values())))


WAYS = {
    "The limit: `torch.stack` alone": stack_alone,
    "Our three destinations": ours,
    "`SummaryWriter`": lambda: scalar_writer(SummaryWriter),
    "tensorboardX": lambda: scalar_writer(tensorboardX.SummaryWriter),
    "`run.log`": run_log,
}


def microseconds(way: Callable, steps: int, device: str) -> list[float]:
    logs, work, times = {key: torch.rand((), device=device) for key in KEYS}, torch.rand(64, 64), []
    with scratch_folder(), nothing_lost(), way() as log:
        for step in range(steps):
            end = time.perf_counter() + 0.005
            while (started := time.perf_counter()) < end:
                work @ work
            log(step, logs)
            times.append((time.perf_counter() - started) * 1e6)
    return list(np.percentile(times, [50, 99.9]))


def report(options: Namespace) -> None:
    steps = options.steps * 3 // 10
    found: dict[str, list[list[float]]] = {name: [] for name in WAYS}
    for _ in range(options.rounds):
        for name, way in WAYS.items():
            found[name].append(microseconds(way, steps, options.device))
    print(f"\nTime in the logging call, at a 5 ms step, over {steps:,} steps (target: 1,000 µs)\n")
    print("| Way | Median, µs | 99.9th percentile, µs |\n|---|--:|--:|")
    for name, rounds in found.items():
        medians, tails = zip(*rounds, strict=True)
        print(f"| {name} | {statistics.median(medians):,.0f} | {spread(tails)} |")
