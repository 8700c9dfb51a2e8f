"""Two real ranks beside `self.log(sync_dist=True)`, and the merge of 1,024 simulated ones."""

import itertools
import json
import logging
import os
import socket
import statistics
import time
from argparse import Namespace
from pathlib import Path

import lightning
import numpy as np
import torch
from lightning.pytorch.plugins.environments import TorchElasticEnvironment

import callbacks
from callbacks.metrics.ranks.layout import Layout
from callbacks.metrics.ranks.merger import Merger
from callbacks.metrics.ranks.replicas import Replicas
from callbacks.metrics.ranks.reports import Encoder, decode
from callbacks.values.scalars.points import KEYS as KEY_TABLE
from callbacks.values.scalars.points import POINT

from .lightning_step import LOGS_ALL, QUIET, RETURNS, Module
from .measure import KEYS, scratch_folder, spread

RANKS, STEPS_A_SECOND, SECONDS = 1024, 10, 10
WAYS = ("No logging", "Ours", "`self.log(sync_dist=True)`")


def fit(way: str, steps: int) -> float:
    suite = [callbacks.WandbCallback(every=1), callbacks.TensorBoardCallback()]
    trainer = lightning.Trainer(
        **QUIET | {"devices": 2},
        accelerator="cpu",
        strategy="ddp",
        plugins=[TorchElasticEnvironment()],
        logger=False,
        callbacks=suite if way == WAYS[1] else [],
    )
    started = time.perf_counter()
    trainer.fit(
        Module(LOGS_ALL if way == WAYS[2] else RETURNS, sync_dist=True),
        itertools.repeat(torch.randn(32, 32), steps),
    )
    return (time.perf_counter() - started) / steps * 1e6


def one_rank(rank: int, port: int, steps: int, rounds: int) -> None:
    logging.disable(logging.INFO)
    place = {"RANK": rank, "LOCAL_RANK": rank, "GROUP_RANK": 0, "MASTER_PORT": port}
    place |= {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1"}
    os.environ.update({name: str(value) for name, value in place.items()})
    result = Path("times.json").absolute()
    with scratch_folder():
        for way in WAYS:
            fit(way, 20)
        # The slow peer takes fewer steps. It has no opening and no drain to spread over them.
        counts = dict(zip(WAYS, (steps, steps, max(steps // 20, 1)), strict=True))
        times = [{way: fit(way, count) for way, count in counts.items()} for _ in range(rounds)]
    if rank == 0:
        result.write_text(json.dumps(times))


def two_ranks(steps: int, rounds: int) -> None:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with scratch_folder():
        torch.multiprocessing.spawn(one_rank, (port, steps, rounds), nprocs=2)
        times = json.loads(Path("times.json").read_text())
    print(f"\nA Lightning step on 2 ranks, over {steps:,} steps\n\n| Way | µs a step |\n|---|--:|")
    for way in WAYS:
        print(f"| {way} | {spread([each[way] for each in times])} |")
    ours, peer = (statistics.median(t[way] - t[WAYS[0]] for t in times) for way in WAYS[1:])
    ratio = f"{peer / ours:.1f}" if ours > 0 else "lost in noise"
    print(f"\nAdded: the peer {peer:,.0f} µs, we {ours:,.0f} µs. Ratio: {ratio} (target: 20).")


def share_of_a_core() -> float:
    """From each rank's bytes to the merged points."""
    merger, encoders = (
        Merger(Replicas(Layout(RANKS), print), None, print),
        list(map(Encoder, range(RANKS))),
    )
    keys, used, merged = [KEY_TABLE.id_of(f"train/{key}", "mean") for key in KEYS], 0.0, 0
    for second in range(SECONDS):
        through = (second + 1) * STEPS_A_SECOND
        points = np.zeros(STEPS_A_SECOND * len(keys), POINT)
        steps = np.arange(through - STEPS_A_SECOND, through).repeat(len(keys)) + 1
        points["group"] = points["step"] = steps
        points["key"], points["weight"] = keys * STEPS_A_SECOND, 32
        points["value"] = np.random.default_rng(second).random(len(points))
        messages = [encoder.encode(points, through, False, False) for encoder in encoders[1:]]
        started = time.process_time()
        merger.add_own(points, through, [], False, second)
        merger.add([decode(message) for message in messages], second)
        merged += len(merger.release(second))
        used += time.process_time() - started
    if merged != SECONDS * STEPS_A_SECOND * len(keys):
        raise RuntimeError(f"The merge gave {merged} points")
    return used / SECONDS * 100


def report(options: Namespace) -> None:
    two_ranks(max(options.steps // 5, 1), 3 * options.rounds)
    shares = spread([share_of_a_core() for _ in range(3 * options.rounds)], 1)
    print(
        f"\nMerging {RANKS:,} ranks at {STEPS_A_SECOND} steps/s: {shares}% of a core (target: 5%)."
    )
