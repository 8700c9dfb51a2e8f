"""Runs us, the peers and the limits in turns, and prints what each adds to a step."""

import argparse
import importlib
import os
import platform
import sys
from importlib.metadata import version

import torch

from .measure import quieten

# Each is a module here, with a `report(options)`.
SUITES = (
    *("hand_written", "hook_times", "lightning_step", "other_hosts", "monitors", "models"),
    *("media", "datatables", "ranks", "scale", "pipeline"),
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=SUITES, nargs="+", help="the suites to run")
    parser.add_argument("--steps", type=int, default=10_000, help="slow suites take a part of it")
    parser.add_argument("--long-steps", type=int, default=1_000_000, help="steps of a long run")
    parser.add_argument("--rounds", type=int, default=3, help="fits for each way")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()

    quieten()
    device = torch.cuda.get_device_name() if options.device == "cuda" else "CPU"
    python = sys.version.split()[0]
    print(f"{device}, {platform.machine()}, {os.cpu_count()} cores, Python {python}")
    print(*(f"{n} {version(n)}" for n in ("torch", "lightning", "wandb", "tensorboard")), sep=", ")
    for name in options.only or SUITES:
        importlib.import_module(f".{name}", __package__).report(options)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
