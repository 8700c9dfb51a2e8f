"""How long `wandb.log` of 20 tensors holds the training thread, with the real module and ours."""

import time
from argparse import Namespace
from collections import defaultdict
from types import ModuleType
from typing import NamedTuple

import torch
import wandb

import callbacks.wandb

from .measure import KEYS, nothing_lost, ratio_of_medians, scratch_folder, spread

MODULES = {"`wandb.log`": wandb, "`callbacks.wandb.log`": callbacks.wandb}
# The width of the matrix that is squared between two calls, and the share of `--steps`.
LOOPS = {"Back to back": (0, 0.3), "After a matrix product": (384, 0.05)}
TARGET = 10


class Times(NamedTuple):
    """Microseconds a call. `cpu` is that of all of this process's threads, less the products'."""

    held: float
    drain: float
    cpu: float


def time_a_run(module: ModuleType, steps: int, width: int, device: str) -> Times:
    rows = [{key: torch.rand((), device=device) for key in KEYS} for _ in range(10)]
    matrix, held, of_products = torch.rand(width, width, device=device), 0.0, 0.0
    with scratch_folder(), nothing_lost():
        module.init(dir=".")
        began = time.process_time()
        for step in range(steps):
            if width:
                of_products -= time.thread_time()
                matrix @ matrix
                of_products += time.thread_time()
            held -= time.perf_counter()
            module.log(rows[step % 10], step=step)
            held += time.perf_counter()
        ended = time.perf_counter()
        module.finish()
        seconds = (held, time.perf_counter() - ended, time.process_time() - began - of_products)
    return Times(*(part / steps * 1e6 for part in seconds))


def report(options: Namespace) -> None:
    for module in MODULES.values():  # Imports, and W&B's service, are paid once a process.
        time_a_run(module, 2, 0, options.device)
    times: dict[tuple[str, str], list[Times]] = defaultdict(list)
    for number in range(3 * options.rounds):
        for loop, (width, share) in LOOPS.items():
            for name in list(MODULES)[:: -1 if number % 2 else 1]:
                steps = max(int(options.steps * share), 1)
                times[loop, name].append(time_a_run(MODULES[name], steps, width, options.device))

    print("\n20 tensors a call to an offline run, in µs a call\n")
    print("| Loop | Way | Thread held | Drain, in `finish` | CPU time, all threads |")
    print("|---|---|--:|--:|--:|")
    for (loop, name), runs in times.items():
        print(f"| {loop} | {name} | {' | '.join(spread(f, 1) for f in zip(*runs, strict=True))} |")
    print("\n| Thread held | Ratio (90% interval) | Target |\n|---|--:|--:|")
    for loop in LOOPS:
        peer, ours = ([run.held for run in times[loop, name]] for name in MODULES)
        print(f"| {loop} | {ratio_of_medians(peer, ours)} | {TARGET} |")
