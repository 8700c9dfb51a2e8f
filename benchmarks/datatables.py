"""The datatables' size, and the time to load them, beside TensorBoard's event files."""

import statistics
import time
from argparse import Namespace
from pathlib import Path

import torch
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

import callbacks

from .measure import KEYS, scratch_folder


def write(steps: int) -> None:
    """Random float32 values, which compress worse than a real fit's."""
    suite = [callbacks.DatatableCallback(name="run"), callbacks.TensorBoardCallback(name="run")]
    with callbacks.CallbackList(suite) as hooks:
        for step in range(steps):
            hooks.on_train_batch_end(step, dict(zip(KEYS, torch.rand(len(KEYS)), strict=True)))


def size_row(steps: int) -> str:
    theirs, ours = (
        sum(path.stat().st_size for path in Path("runs/run").glob(pattern)) / steps / len(KEYS)
        for pattern in ("events.*", "*.arrows")
    )
    return f"| Bytes a scalar | {theirs:.1f} | {ours:.1f} | {theirs / ours:.1f} | 16 B |"


def load_ours() -> int:
    return len(callbacks.read_run("runs/run").scalars())


def load_theirs() -> int:
    """The loader alone. It keeps nothing, so it is quicker than TensorBoard's accumulator."""
    events = EventFileLoader(str(max(Path("runs/run").glob("events.*")))).Load()
    return sum(len(event.summary.value) for event in events)


def seconds(load, steps: int) -> float:
    started = time.process_time()
    if (count := load()) != steps * len(KEYS):
        raise RuntimeError(f"{load.__name__} read {count} of {steps * len(KEYS)} points")
    return time.process_time() - started


def report(options: Namespace) -> None:
    steps, rounds = options.steps, 3 * options.rounds
    print(f"\nA run of {steps:,} steps and {len(KEYS)} keys\n")
    print("| Measure | Event files | Datatables | Ratio | Target |\n|---|--:|--:|--:|--:|")
    with scratch_folder():
        write(steps)
        rows = [size_row(steps)]
        ours = statistics.median(seconds(load_ours, steps) for _ in range(rounds))
        theirs = seconds(load_theirs, steps)
        rows.append(
            f"| CPU seconds to load | {theirs:,.1f} | {ours:.2f} | {theirs / ours:.0f} | 50 times |"
        )
    print(*rows, sep="\n")
