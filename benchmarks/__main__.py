"""Runs us, the peers and the limits in turns, and prints what each adds to a step."""

import argparse
import importlib
import os
import platform
import sys
import time
from importlib.metadata import version

import torch

from .measure import is_installed, quieten

PACKAGES = ("torch", "lightning", "wandb", "tensorboard", "trackio")
# Each is a module here, with a `report(options)`. Together they give all of docs/speed.md.
SUITES = (
    *("lightning_step", "hand_written", "wandb_module", "scale", "models", "divergence"),
    *("trees_and_rl", "launches", "ranks", "monitors", "media", "datatables", "reading"),
    "pipeline",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=SUITES, nargs="+", help="some of the suites")
    parser.add_argument("--steps", type=int, default=10_000, help="slow suites take a part of it")
    parser.add_argument("--long-steps", type=int, default=100_000, help="sizes the long runs")
    parser.add_argument("--rounds", type=int, default=1, help="each suite takes a multiple of it")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()

    quieten()
    device = torch.cuda.get_device_name() if options.device == "cuda" else "CPU"
    python = sys.version.split()[0]
    print(f"{device}, {platform.machine()}, {os.cpu_count()} cores, Python {python}")
    print(*(f"{n} {version(n)}" for n in PACKAGES if is_installed(n)), sep=", ")
    for name in options.only or (SUITES if options.device == "cpu" else ("models",)):
        started = time.monotonic()
        importlib.import_module(f".{name}", __package__).report(options)
        print(f"\n`--only {name}` took {time.monotonic() - started:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
