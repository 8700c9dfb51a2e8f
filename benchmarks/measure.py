"""Times whole fits: opening, every step, the background work and the final drain."""

import contextlib
import gc
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

KEYS = ["loss", *(f"metric_{index}" for index in range(19))]


class Gauge(NamedTuple):
    """The CPU time of a piece of work that several ways share. It tells the machine's speed."""

    work: str
    seconds: float


class Timing(NamedTuple):
    microseconds_a_step: float
    gauge: Gauge | None


# Takes the number of steps and the device, and returns once all is written.
Way = Callable[[int, str], Gauge | None]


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


def run(suite: Suite, steps: int, rounds: int, device: str) -> dict[str, list[Timing]]:
    timings: dict[str, list[Timing]] = {name: [] for name in suite.ways}
    for way in suite.ways.values():
        _time(way, 20, device)  # Imports, and W&B's service process, are paid once a process.
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        for name in list(timings)[:: -1 if number % 2 else 1]:
            timings[name].append(_time(suite.ways[name], steps, device))
    return timings


def added(way: list[Timing], baseline: list[Timing], steadied: bool) -> float:
    """The median over the rounds. Steadied, a fit's time is scaled to its baseline's speed."""
    differences = []
    for (total, gauge), (base, base_gauge) in zip(way, baseline, strict=True):
        if steadied and gauge and base_gauge and gauge.work == base_gauge.work:
            total *= base_gauge.seconds / gauge.seconds
        differences.append(total - base)
    return statistics.median(differences)


@contextlib.contextmanager
def scratch_folder() -> Iterator[None]:
    """The working directory of one run, and the place of its stdout."""
    home = os.getcwd()
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        open(os.path.join(folder, "stdout.txt"), "w") as stdout,
        contextlib.redirect_stdout(stdout),
    ):
        os.chdir(folder)
        gc.collect()
        try:
            yield
        finally:
            os.chdir(home)


def _time(way: Way, steps: int, device: str) -> Timing:
    with scratch_folder():
        started = time.perf_counter()
        gauge = way(steps, device)
        if device == "cuda":
            torch.cuda.synchronize()
        return Timing((time.perf_counter() - started) / steps * 1e6, gauge)
