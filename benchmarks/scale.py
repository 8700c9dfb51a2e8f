"""Memory and time, as a run grows longer and its keys more."""

import multiprocessing
import threading
import time
import warnings
from argparse import Namespace

import psutil
import torch

import callbacks

from .measure import KEYS, scratch_folder, spread

PARTS = 10


class Hangs(callbacks.BackendCallback):
    def write_scalars(self, row: callbacks.Row) -> None:
        threading.Event().wait()


def long_run(steps: int, hangs: bool) -> list[tuple[float, float]]:
    """After each tenth: the resident MiB, and the µs that a step took."""
    warnings.simplefilter("ignore")
    logs, found = {key: torch.rand(()) for key in KEYS}, []
    with scratch_folder():
        suite = callbacks.standard() + [Hangs(close_timeout=1)] * hangs
        with callbacks.CallbackList(suite) as hooks:
            for _ in range(PARTS):
                started = time.perf_counter()
                for step in range(steps // PARTS):
                    hooks.on_train_batch_end(step, logs)
                each = (time.perf_counter() - started) / (steps // PARTS) * 1e6
                found.append((psutil.Process().memory_info().rss / 2**20, each))
    return found


def nanoseconds_a_value(keys: int, values: int) -> float:
    logs = {f"metric_{index}": torch.rand(()) for index in range(keys)}
    with scratch_folder():
        started = time.perf_counter()
        suite = [callbacks.TensorBoardCallback(), callbacks.DatatableCallback()]
        with callbacks.CallbackList(suite) as hooks:
            for step in range(steps := max(values // keys, 1)):
                hooks.on_train_batch_end(step, logs)
        return (time.perf_counter() - started) / steps / keys * 1e9


def report(options: Namespace) -> None:
    steps = options.long_steps
    print(f"\nA loop that only logs, with `standard()`, after each tenth of {steps:,} steps\n")
    for hangs in (False, True):
        with multiprocessing.get_context("spawn").Pool(1) as pool:  # For a heap of its own.
            memory, times = zip(*pool.apply(long_run, (steps, hangs)), strict=True)
        print("- Beside a backend that hangs" if hangs else "- With healthy backends")
        print("  - MiB:", *(f"{size:.0f}" for size in memory))
        print("  - µs a step:", *(f"{each:.0f}" for each in times))
    print("\n| Keys | ns a value, to TensorBoard and the datatables |\n|--:|--:|")
    for keys in (10, 100, 1000, 10_000, 100_000):
        rounds = [nanoseconds_a_value(keys, 2 * steps) for _ in range(options.rounds)]
        print(f"| {keys:,} | {spread(rounds)} |")
