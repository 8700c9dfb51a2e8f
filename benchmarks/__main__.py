"""Runs us, the peers and the limits in turns, and prints what each adds to a step."""

import argparse
import importlib
import os
import platform
import sys
from importlib.metadata import version

import torch

from .measure import is_installed, quieten

PACKAGES = ("torch", "lightning", "wandb", "tensorboard", "trackio")
# Each is a module here, with a `report(options)`.
HEADLINE = ("lightning_step", "hand_written", "models")
OTHERS = (
    "hook_times",
    "launches",
    "wandb_module",
    "other_hosts",
    "trees_and_rl",
    "monitors",
    "media",
    "datatables",
    "reading",
    "divergence",
    "ranks",
    "scale",
    "pipeline",
)
SUITES = (*HEADLINE, *OTHERS)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=SUITES, nargs="+", help="other suites than the headline")
    parser.add_argument("--all", action="store_true", help="every suite")
    parser.add_argument("--steps", type=int, default=10_000, help="slow suites take a part of it")
    parser.add_argument("--long-steps", type=int, default=1_000_000, help="steps of a long run")
    parser.add_argument("--rounds", type=int, default=3, help="short fits get five times as many")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()

    quieten()
    device = torch.cuda.get_device_name() if options.device == "cuda" else "CPU"
    python = sys.version.split()[0]
    print(f"{device}, {platform.machine()}, {os.cpu_count()} cores, Python {python}")
    print(*(f"{n} {version(n)}" for n in PACKAGES if is_installed(n)), sep=", ")
    headline = HEADLINE if options.device == "cpu" else ("models",)
    for name in options.only or (SUITES if options.all else headline):
        importlib.import_module(f".{name}", __package__).report(options)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
