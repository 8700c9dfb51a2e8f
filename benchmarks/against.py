"""Times the hand-written and Lightning rows with this tree and with a commit, in turns."""

import argparse
import contextlib
import io
import multiprocessing
import statistics
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
# The module, its suite, our way in it, and the steps of one fit.
ROWS = {
    "Hand-written, to TensorBoard": (
        "hand_written",
        "TENSORBOARD",
        "`TensorBoardCallback`",
        10_000,
    ),
    "`SummaryWriter`": ("hand_written", "TENSORBOARD", "Floats to our `SummaryWriter`", 10_000),
    "Hand-written, to W&B": ("hand_written", "WANDB", "`every=1`", 3_000),
    "Hand-written, disabled": ("hand_written", "DISABLED", "`standard()`", 100_000),
    "Lightning, values returned": ("lightning_step", "SUITE", "20 returned, ours", 1_000),
    "Lightning, `self.log` kept": ("lightning_step", "SUITE", "`self.log` of 20, ours", 1_000),
    "Lightning, `self.log` of 3": ("lightning_step", "SUITE", "`self.log` of 3, ours", 1_000),
}


def use_package_in(folder: str) -> None:
    sys.path.insert(0, folder)
    import callbacks

    from .measure import quieten

    if not Path(callbacks.__file__).is_relative_to(folder):
        raise RuntimeError(f"callbacks was imported from {callbacks.__file__}, not {folder}.")
    quieten()


def microseconds_a_step(row: str) -> float:
    from importlib import import_module

    from .measure import time_a_fit

    module, suite, way, steps = ROWS[row]
    ways = getattr(import_module(f"benchmarks.{module}"), suite).ways
    return time_a_fit(ways[way], steps, "cpu")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.against", description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    archive = subprocess.check_output(["git", "archive", options.commit, "callbacks"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as earlier, contextlib.ExitStack() as stack:
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(earlier, filter="data")
        spawn = multiprocessing.get_context("spawn")
        sides = [
            stack.enter_context(ProcessPoolExecutor(1, spawn, use_package_in, (folder,)))
            for folder in (earlier, str(ROOT))
        ]
        print(
            f"| µs a step | {options.commit} | This tree | Ratio (quartiles) |\n|---|--:|--:|--:|"
        )
        for row in ROWS:
            times: list[list[float]] = [[], []]
            for number in range(options.rounds + 1):
                for side in (0, 1) if number % 2 else (1, 0):
                    times[side].append(sides[side].submit(microseconds_a_step, row).result())
            before, now = (found[1:] for found in times)  # The first fit pays for the imports.
            low, ratio, high = statistics.quantiles(b / a for a, b in zip(before, now, strict=True))
            medians = " | ".join(f"{statistics.median(found):,.2f}" for found in (before, now))
            print(f"| {row} | {medians} | {ratio:.2f} ({low:.2f} to {high:.2f}) |", flush=True)


if __name__ == "__main__":
    main()
