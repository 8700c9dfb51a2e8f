"""Reading stored runs: event files beside their other readers, and the commands on large runs."""

import contextlib
import math
import os
import shutil
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path

import google_crc32c
import numpy as np
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
from tensorboard.summary.writer import record_writer
from torch.utils.tensorboard import SummaryWriter

import callbacks
from callbacks.analysis.digest import Digest
from callbacks.backends.tensorboard.records import masked
from callbacks.reading.columns import batch_of
from callbacks.reading.key_choice import KeyChoice
from callbacks.runs.run import Run
from callbacks.runs.store import write_record
from callbacks.runs.tables import parcels

from .measure import KEYS, is_installed, scratch_folder

STEPS_A_BATCH = 5000
RANDOM = np.random.default_rng(0)
WHOLE_RUN_COMMANDS = (
    "diff {0} {0}",
    "export {0} -o written/all.parquet",
    "replay {0} --to tensorboard --dir written",
)
# The child tells its own peak. What the system tells of it would include this process's.
COMMAND = """
import re, sys
from callbacks.cli.main import main
code = main(sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr)
sys.exit(code)
"""


def write_events(folder: str, steps: int, in_tensors: bool = False) -> None:
    """By torch's writer. With the checksum in C the bytes are the same, and come sooner."""
    slow = record_writer.masked_crc32c
    record_writer.masked_crc32c = lambda data: masked(google_crc32c.value(data))
    try:
        with SummaryWriter(folder, max_queue=10_000) as writer:
            for step in range(steps):
                for key, value in zip(KEYS, RANDOM.random(len(KEYS)).tolist(), strict=True):
                    writer.add_scalar(key, value, step, new_style=in_tensors)
    finally:
        record_writer.masked_crc32c = slow


def add_steps(folder: Path, first: int, end: int) -> None:
    """Random float32 values, which compress worse than a real fit's."""
    with (folder / "scalars-000001.arrows").open("ab") as file:
        for start in range(first, end, STEPS_A_BATCH):
            steps = np.arange(start, min(start + STEPS_A_BATCH, end)).repeat(len(KEYS))
            ids, values = np.arange(len(steps)) % len(KEYS), RANDOM.random(len(steps), np.float32)
            batch = batch_of(steps, steps // 1000, 1e9 + steps / 10, KEYS, ids, values)
            file.write(parcels.packed(batch, file.tell(), None))


def write_tables(folder: str, count: int, steps: int) -> None:
    for number in range(count):
        config = {"lr": number // 5, "seed": number % 5}
        run = Run(f"{folder}{number}", f"run-{number}", config=config, notes={"closed": True})
        write_record(Path(folder, run.name, "tables.json"), run)
        add_steps(Path(folder, run.name), 0, steps)


def load_ours(folder: str) -> int:
    return len(callbacks.read_run(folder).scalars())


def load_with_tensorboard(folder: str) -> int:
    """The loader alone. It keeps nothing, so it is quicker than TensorBoard's accumulator."""
    (path,) = Path(folder).iterdir()
    return sum(len(event.summary.value) for event in EventFileLoader(str(path)).Load())


def load_with_tbparse(folder: str) -> int:
    import tbparse

    return len(tbparse.SummaryReader(folder).scalars)


def cpu_seconds(load, folder: str, steps: int) -> float:
    started = time.process_time()
    if (count := load(folder)) != steps * len(KEYS):
        raise RuntimeError(f"{load.__name__} read {count} of {steps * len(KEYS)} points")
    return time.process_time() - started


def report_loading(options: Namespace) -> None:
    print("\nTorch's event files, in CPU seconds\n")
    print("| Scalars | Peer | Its time | Ours | Ratio | Target |\n|--:|---|--:|--:|--:|--:|")
    peers = [("TensorBoard", load_with_tensorboard, 30)]
    peers += [("tbparse", load_with_tbparse, "")] * is_installed("tbparse")
    write_events("warm", 1)
    for load in (load_ours, *(load for _, load, _ in peers)):
        load("warm")
    short, long = math.ceil(options.steps * 0.3), math.ceil(options.long_steps / 10)
    for steps, rounds, form in (
        (short, options.rounds, ""),
        (short, options.rounds, " in tensors"),
        (long, 1, ""),
    ):
        write_events(folder := f"events-{time.time_ns()}", steps, in_tensors=bool(form))
        # tbparse reads scalars in tensors only with TensorFlow.
        for name, load, target in peers[: 1 if form else None]:
            turns = [
                [cpu_seconds(one, folder, steps) for one in (load, load_ours)]
                for _ in range(rounds)
            ]
            theirs, ours = map(statistics.median, zip(*turns, strict=True))
            figures = f"{theirs:.2f} | {ours:.3f} | {theirs / ours:.0f} | {target}"
            print(f"| {steps * len(KEYS):,}{form} | {name} | {figures} |", flush=True)
    command_header()
    command_row(f"event files of {steps:,} steps", f"show {folder}")


def command_header() -> None:
    print("\n| Runs, with 20 keys | Command | Seconds | Peak MB |\n|---|---|--:|--:|")


def command_row(title: str, arguments: str) -> None:
    started = time.perf_counter()
    command = [sys.executable, "-c", COMMAND, *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    peak = int(done.stderr.split()[-1]) * 1024 / 1e6
    print(
        f"| {title} | {arguments} | {time.perf_counter() - started:.1f} | {peak:.0f} |", flush=True
    )


def report_commands(options: Namespace) -> None:
    write_tables("long", 1, steps := 3 * options.long_steps)
    for arguments in ("show long", "compare long --best loss", "report long --best loss"):
        command_row(f"1 of {steps:,} steps", arguments)
    lengths = {"long": steps}
    if steps >= 10 * STEPS_A_BATCH:  # Starting Python is all the time of a shorter one.
        write_tables("tenth", 1, steps // 10)
        lengths = {"tenth": steps // 10, **lengths}
    for command in WHOLE_RUN_COMMANDS:
        for folder, length in lengths.items():
            command_row(f"1 of {length:,} steps", command.format(folder))
            shutil.rmtree("written", ignore_errors=True)
    for count in (math.ceil(options.steps / 100), math.ceil(options.steps / 10)):
        write_tables(f"short{count}", count, 100)
        command_row(f"{count:,} of 100 steps", f"compare short{count} --best loss")
    write_tables("many", count := math.ceil(options.steps / 100), options.steps)
    command_row(f"{count} of {options.steps:,} steps", "report many --best loss")
    print(f"\nThat report has {os.path.getsize('report.html') / 1e6:.1f} MB, against 6.")

    started = time.process_time()
    digest = Digest(callbacks.read_run("long"), KeyChoice(None), with_typed=True)
    whole = time.process_time() - started
    add_steps(Path("long/run-0"), steps, steps + 100)
    started = time.process_time()
    digest.update()
    again = time.process_time() - started
    if digest.curves["loss"].count != steps + 100:
        raise RuntimeError("Following has missed steps")
    print(f"Following the long run: {whole:.2f} s at first, {again:.3f} s for 100 more steps.")


def report(options: Namespace) -> None:
    stdout = sys.stdout
    with scratch_folder(), contextlib.redirect_stdout(stdout):
        report_loading(options)
        report_commands(options)
