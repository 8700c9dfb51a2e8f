"""Runs each way of logging in turns, and prints what it adds to a step."""

import argparse
import logging
import os
import platform
import statistics
import sys
import warnings
from importlib.metadata import version

import torch

from . import datatables, hand_written, lightning_step, media
from .measure import Suite, Timing, added, run

SUITES = {"loop": hand_written.SUITE, "lightning": lightning_step.SUITE}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=[*SUITES, "media", "datatables"], help="run one suite")
    parser.add_argument("--steps", type=int, default=10_000, help="steps in each fit")
    parser.add_argument(
        "--table-steps", type=int, default=1_000_000, help="steps to store and load"
    )
    parser.add_argument("--rounds", type=int, default=3, help="fits for each way")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()

    os.environ.update(WANDB_MODE="offline", WANDB_SILENT="true", WANDB_ERROR_REPORTING="false")
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", module="lightning")
    torch.set_num_threads(1)
    device = torch.cuda.get_device_name() if args.device == "cuda" else "CPU"
    libraries = ", ".join(
        f"{n} {version(n)}" for n in ("torch", "lightning", "wandb", "tensorboard")
    )
    print(
        f"{device}, {platform.machine()}, {os.cpu_count()} cores, Python {sys.version.split()[0]}"
    )
    print(f"{libraries}; {args.steps:,} steps, {args.rounds} rounds")
    for name, suite in SUITES.items():
        if args.only in (None, name):
            report(suite, run(suite, args.steps, args.rounds, args.device))
    if args.only in (None, "media"):
        media.report(args.rounds, args.device)
    if args.only in (None, "datatables"):
        datatables.report(args.table_steps, args.rounds)


def report(suite: Suite, timings: dict[str, list[Timing]]) -> None:
    print(f"\n{suite.title}\n\n| Way | µs a step: median | lowest | highest |\n|---|--:|--:|--:|")
    for way, rounds in timings.items():
        times = [timing.microseconds_a_step for timing in rounds]
        cells = (f"{pick(times):,.1f}" for pick in (statistics.median, min, max))
        print(f"| {way} | {' | '.join(cells)} |")

    print("\n| Time added | Peer, µs | Ours, µs | Ratio | Target |\n|---|--:|--:|--:|--:|")
    for title, baseline, *ways, target in suite.comparisons:
        for steadied in (False, True) if timings[baseline][0].gauge else (False,):
            peer, ours = (added(timings[way], timings[baseline], steadied) for way in ways)
            ratio = f"{peer / ours:.1f}" if ours > 0 else "lost in noise"
            label = f"{title}, steadied" if steadied else title
            print(f"| {label} | {peer:,.1f} | {ours:,.1f} | {ratio} | {target} |")


if __name__ == "__main__":
    main()
