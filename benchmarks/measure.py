"""Times whole fits: opening, every step, the background work and the final drain."""

import contextlib
import gc
import logging
import os
import statistics
import sys
import tempfile
import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch

import callbacks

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
    target: float | str


class Suite(NamedTuple):
    title: str
    ways: dict[str, Way]
    comparisons: list[Comparison]
    shows_slowdown: bool = False  # Of each way, over the first.


def quieten() -> None:
    """No network, no chatter, and one thread for torch."""
    os.environ.update(WANDB_MODE="offline", WANDB_SILENT="true", WANDB_ERROR_REPORTING="false")
    os.environ.update(KERAS_BACKEND="torch", HF_HUB_DISABLE_TELEMETRY="1", OMP_NUM_THREADS="1")
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", module="lightning")
    torch.set_num_threads(1)


def run(suite: Suite, steps: int, rounds: int, device: str) -> dict[str, list[Timing]]:
    timings: dict[str, list[Timing]] = {name: [] for name in suite.ways}
    for way in suite.ways.values():  # Imports, and W&B's service, are paid once a process.
        time_a_fit(way, min(steps, 20), device)
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        for name in list(timings)[:: -1 if number % 2 else 1]:
            timings[name].append(time_a_fit(suite.ways[name], steps, device))
    return timings


def run_and_print(suite: Suite, steps: int, options: Namespace) -> None:
    timings = run(suite, steps, options.rounds, options.device)
    print(f"\n{suite.title}, over {steps:,} steps\n\n| Way | µs a step |\n|---|--:|")
    for way, rounds in timings.items():
        print(f"| {way} | {spread([timing.microseconds_a_step for timing in rounds], 1)} |")

    if suite.shows_slowdown:
        (first, baseline), *others = timings.items()
        print(f"\n| Way | Slower than {first.lower()}, % |\n|---|--:|")
        for way, rounds in others:
            pairs = zip(rounds, baseline, strict=True)
            print(f"| {way} | {spread([(a[0] / b[0] - 1) * 100 for a, b in pairs], 2)} |")

    if suite.comparisons:
        print("\n| Time added | Peer, µs | Ours, µs | Ratio | Target |\n|---|--:|--:|--:|--:|")
    for title, baseline, *ways, target in suite.comparisons:
        for steadied in (False, True) if timings[baseline][0].gauge else (False,):
            peer, ours = (added(timings[way], timings[baseline], steadied) for way in ways)
            ratio = f"{peer / ours:.2f}" if ours > 0 else "lost in noise"
            label = f"{title}, steadied" if steadied else title
            print(f"| {label} | {peer:,.1f} | {ours:,.1f} | {ratio} | {target} |")


def spread(figures: Sequence[float], digits: int = 0) -> str:
    """The median, with the lowest and the highest."""
    middle, low, high = (f"{pick(figures):,.{digits}f}" for pick in (statistics.median, min, max))
    return f"{middle} ({low} to {high})"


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


@contextlib.contextmanager
def nothing_lost() -> Iterator[None]:
    """A fit that drops its values would be the fastest of all."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", callbacks.LoggingWarning)
        yield
    if problems := [str(w.message) for w in caught if w.category is callbacks.LoggingWarning]:
        raise RuntimeError(f"A timed fit had a problem, so its time means nothing: {problems[0]}")


def time_a_fit(way: Way, steps: int, device: str) -> Timing:
    with scratch_folder(), nothing_lost():
        started = time.perf_counter()
        gauge = way(steps, device)
        if device == "cuda":
            torch.cuda.synchronize()
        return Timing((time.perf_counter() - started) / steps * 1e6, gauge)
