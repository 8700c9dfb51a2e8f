"""Times whole fits: opening, every step, the background work and the final drain."""

import contextlib
import gc
import os
import sys
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

import torch

KEYS = ["loss", *(f"metric_{index}" for index in range(19))]

# Takes the number of steps and the device, and returns once all is written.
Way = Callable[[int, str], None]


class Comparison(NamedTuple):
    """The time that two ways add to a third."""

    title: str
    baseline: str
    peer: str
    ours: str
    target: int


class Suite(NamedTuple):
    title: str
    ways: dict[str, Way]
    comparisons: list[Comparison]


def microseconds_a_step(
    suite: Suite, steps: int, rounds: int, device: str
) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in suite.ways}
    for way in suite.ways.values():
        _seconds(way, 20, device)  # Imports, and W&B's service process, are paid once a process.
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        for name in list(times)[:: -1 if number % 2 else 1]:
            times[name].append(_seconds(suite.ways[name], steps, device) / steps * 1e6)
    return times


def _seconds(way: Way, steps: int, device: str) -> float:
    home = os.getcwd()
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        open(os.path.join(folder, "stdout.txt"), "w") as stdout,
        contextlib.redirect_stdout(stdout),
    ):
        os.chdir(folder)
        try:
            gc.collect()
            started = time.perf_counter()
            way(steps, device)
            if device == "cuda":
                torch.cuda.synchronize()
            return time.perf_counter() - started
        finally:
            os.chdir(home)
