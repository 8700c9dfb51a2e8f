"""Times whole fits: opening, every step, the background work and the final drain."""

import atexit
import contextlib
import gc
import importlib.util
import logging
import math
import os
import random
import shutil
import statistics
import tempfile
import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch

import callbacks

KEYS = ["loss", *(f"metric_{index}" for index in range(19))]


# Takes the number of steps and the device, and returns once all is written.
Way = Callable[[int, str], None]
# Each way's microseconds a step, by the number of the round.
Timings = dict[str, dict[int, float]]
_ROUNDS_A_SLOW_ONE = 3  # Odd, so that these turn round too.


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
    # Peers that add many steps' time need no fine comparison, and run in few rounds.
    slow: tuple[str, ...] = ()


def quieten() -> None:
    """No network, no chatter, and one thread for torch."""
    os.environ.update(WANDB_MODE="offline", WANDB_SILENT="true", WANDB_ERROR_REPORTING="false")
    os.environ.update(KERAS_BACKEND="torch", HF_HUB_DISABLE_TELEMETRY="1", OMP_NUM_THREADS="1")
    os.environ["TRACKIO_DIR"] = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, os.environ["TRACKIO_DIR"], ignore_errors=True)
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", module="lightning")
    torch.set_num_threads(1)


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def run(suite: Suite, steps: int, rounds: int, device: str) -> Timings:
    """Every fit has the same length. The order turns round, so a steady drift cancels out."""
    timings: Timings = {name: {} for name in suite.ways}
    for way in suite.ways.values():  # Imports, and W&B's service, are paid once a process.
        time_a_fit(way, min(steps, 20), device)
    for number in range(rounds):
        for name in list(timings)[:: -1 if number % 2 else 1]:
            if name not in suite.slow or number % _ROUNDS_A_SLOW_ONE == 0:
                timings[name][number] = time_a_fit(suite.ways[name], steps, device)
    return timings


def run_and_print(suite: Suite, steps: int, options: Namespace, rounds: int = 7) -> None:
    """`rounds` are those for each of `--rounds`."""
    steps = max(steps, 1)
    timings = run(suite, steps, rounds * options.rounds, options.device)
    print(f"\n{suite.title}, in fits of {steps:,} steps\n")
    print("| Way | Fits | µs a step |\n|---|--:|--:|")
    for way, times in timings.items():
        print(f"| {way} | {len(times)} | {spread(list(times.values()), 1)} |")

    if suite.shows_slowdown:
        (first, baseline), *others = timings.items()
        print(f"\n| Way | Slower than {first.lower()}, % |\n|---|--:|")
        for way, times in others:
            print(f"| {way} | {spread([(times[n] / baseline[n] - 1) * 100 for n in times], 2)} |")

    if suite.comparisons:
        print("\n| Time added | Peer, µs | Ours, µs | Ratio (90% interval) | Target |")
        print("|---|--:|--:|--:|--:|")
    for title, base, *ways, target in suite.comparisons:
        peer, ours = ([t - timings[base][n] for n, t in timings[way].items()] for way in ways)
        medians = " | ".join(f"{statistics.median(added):,.1f}" for added in (peer, ours))
        print(f"| {title} | {medians} | {ratio_of_medians(peer, ours)} | {target} |")


def spread(figures: Sequence[float], digits: int = 0) -> str:
    """The median, with the lowest and the highest."""
    middle, low, high = (f"{pick(figures):,.{digits}f}" for pick in (statistics.median, min, max))
    return f"{middle} ({low} to {high})"


def ratio_of_medians(peer: Sequence[float], ours: Sequence[float]) -> str:
    """With a bootstrap interval, which is open at the top where noise may hide all of our time."""

    def ratio(above: Sequence[float], below: Sequence[float]) -> float:
        divisor = statistics.median(below)
        return statistics.median(above) / divisor if divisor > 0 else math.inf

    if (middle := ratio(peer, ours)) == math.inf:
        return "lost in noise"
    if min(len(peer), len(ours)) < 3:
        return f"{middle:.1f}"
    draw = random.Random(0).choices
    drawn = sorted(ratio(draw(peer, k=len(peer)), draw(ours, k=len(ours))) for _ in range(1000))
    return f"{middle:.1f} ({drawn[50]:.1f} to {drawn[-51]:.1f})"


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


def time_a_fit(way: Way, steps: int, device: str) -> float:
    """In microseconds a step."""
    with scratch_folder(), nothing_lost():
        started = time.perf_counter()
        way(steps, device)
        if device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - started) / steps * 1e6
