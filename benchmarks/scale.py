"""The longest pause in a million steps, and the memory of a long fit and of a wide one."""

import gc
import math
import multiprocessing
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import psutil
import torch

import callbacks

from .measure import KEYS, nothing_lost, quieten, scratch_folder

WIDE_KEYS, STEPS_A_SECOND = 5000, 70
TARGET_SECONDS = 0.005


def megabytes() -> float:
    return psutil.Process().memory_info().rss / 1e6


def full_collections() -> int:
    return gc.get_stats()[-1]["collections"]


def long_fit(steps: int, logs_it: bool) -> str:
    """A step is one small matrix product, and the hook. The garbage collector is left alone."""
    logs, matrix = {key: torch.rand(()) for key in KEYS}, torch.rand(32, 32)
    longest, too_long, memory = 0.0, 0, []
    make = callbacks.standard if logs_it else list
    with scratch_folder(), nothing_lost(), callbacks.CallbackList(make()) as hooks:
        collections, began = full_collections(), time.perf_counter()
        for part in (range(steps // 10), range(steps // 10, steps)):
            for step in part:
                started = time.perf_counter()
                matrix @ matrix
                hooks.on_train_batch_end(step, logs)
                seconds = time.perf_counter() - started
                longest, too_long = max(longest, seconds), too_long + (seconds > TARGET_SECONDS)
            memory.append(megabytes())
        each, collections = (time.perf_counter() - began) / steps, full_collections() - collections
    return (
        f"| {'`standard()`' if logs_it else 'No callbacks'} | {each * 1e6:.0f} | "
        f"{longest * 1e3:.1f} | {too_long} | {collections} | {memory[0]:.0f} | {memory[1]:.0f} |"
    )


def wide_fit(steps: int) -> str:
    keys = [f"layer_{index}/norm" for index in range(WIDE_KEYS)]
    made = [dict(zip(keys, torch.rand(WIDE_KEYS).unbind(), strict=True)) for _ in range(2)]
    with scratch_folder():
        suite = [callbacks.TensorBoardCallback("events"), callbacks.DatatableCallback("tables")]
        with nothing_lost(), callbacks.CallbackList(suite) as hooks:
            began, most = time.perf_counter(), 0.0
            for step in range(steps):
                hooks.on_train_batch_end(step, made[step % 2])
                most = max(most, megabytes())
                time.sleep(max(began + (step + 1) / STEPS_A_SECOND - time.perf_counter(), 0))
            rate = steps / (time.perf_counter() - began)
        most = max(most, megabytes())
        events, tables = (
            len(callbacks.read_run(folder).scalars()) / WIDE_KEYS for folder in ("events", "tables")
        )
    return f"| {rate:.0f} | {events:g} | {tables:g} | {most:.0f} |"


def in_a_new_process(work: Callable[..., str], *arguments: Any) -> str:
    """For a heap of its own."""
    with multiprocessing.get_context("spawn").Pool(1, quieten) as pool:
        return pool.apply(work, arguments)


def report(options: Namespace) -> None:
    steps = 10 * options.long_steps
    print(f"\nA loop of {steps:,} tiny steps (target: no pause of {TARGET_SECONDS * 1e3:g} ms)\n")
    print(
        "| Way | µs a step | Longest step, ms | Steps over the target | Full collections "
        "| MB after a tenth | MB at the end |\n|---|--:|--:|--:|--:|--:|--:|"
    )
    for logs_it in (False, True):
        print(in_a_new_process(long_fit, steps, logs_it), flush=True)
    steps = math.ceil(options.steps / 20)
    print(f"\n{steps:,} steps of {WIDE_KEYS:,} keys (target: every step, in under 600 MB)\n")
    print("| Steps a second | Steps in TensorBoard | In the datatables | Peak MB |")
    print("|--:|--:|--:|--:|", in_a_new_process(wide_fit, steps), sep="\n")
