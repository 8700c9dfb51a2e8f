"""Runs each way of logging in turns, and prints what it adds to a step."""

import argparse
import logging
import os
import platform
import statistics
import warnings
from importlib.metadata import version

import torch

from . import hand_written, lightning_step
from .measure import Comparison, Suite, microseconds_a_step

SUITES = {"loop": hand_written.SUITE, "lightning": lightning_step.SUITE}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=SUITES, help="run one suite")
    parser.add_argument("--steps", type=int, default=10_000, help="steps in each fit")
    parser.add_argument("--rounds", type=int, default=5, help="fits for each way")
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
        f"{device}, {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    )
    print(f"{libraries}; {args.steps:,} steps, {args.rounds} rounds")
    for name in [args.only] if args.only else SUITES:
        suite = SUITES[name]
        report(suite, microseconds_a_step(suite, args.steps, args.rounds, args.device))


def report(suite: Suite, times: dict[str, list[float]]) -> None:
    print(f"\n{suite.title}\n\n| Way | µs a step: median | lowest | highest |\n|---|--:|--:|--:|")
    for way, found in times.items():
        print(
            f"| {way} | {statistics.median(found):,.1f} | {min(found):,.1f} | {max(found):,.1f} |"
        )
    print("\n| Added time | Peer, µs | Ours, µs | Ratio | Target |\n|---|--:|--:|--:|--:|")
    for comparison in suite.comparisons:
        print(comparison_line(comparison, times))


def comparison_line(comparison: Comparison, times: dict[str, list[float]]) -> str:
    def added(way: str) -> float:
        # Round by round, since a machine's speed drifts.
        pairs = zip(times[way], times[comparison.baseline], strict=True)
        return statistics.median(total - baseline for total, baseline in pairs)

    peer, ours = added(comparison.peer), added(comparison.ours)
    ratio = f"{peer / ours:.1f}" if ours > 0 else "ours is within the noise"
    return f"| {comparison.title} | {peer:,.1f} | {ours:,.1f} | {ratio} | {comparison.target} |"


if __name__ == "__main__":
    main()
