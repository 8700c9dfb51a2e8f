"""Spreads the batches of a pass over torch's `DataLoader` workers."""

import contextlib
import math
import multiprocessing
import os
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from .._utils.ranks import current_rank
from .._utils.tensors import cuda
from .._utils.tensors.private import end_workers, verify_shared_storage
from ..runs.preemption import is_kill_expected
from .batches import Recipe
from .seeds import derive
from .transport import LoadedBatch, packed

MOST_BY_DEFAULT = 8
CPU_QUOTA_FILE = Path("/sys/fs/cgroup/cpu.max")


@dataclass(frozen=True)
class Workers:
    count: int | None
    buffer_size: int
    init_fn: Callable[[int, int], object] | None
    profiled: bool

    def fetch(
        self, recipe: Recipe, pass_number: int, starts: range
    ) -> Generator[LoadedBatch, None, None]:
        """The batches in order. Closing the generator ends the workers."""
        count = self.count
        if count is None:
            count = max(fitting_count(), int(self.init_fn is not None))
            count = min(count, len(starts))
        if count == 0:
            pin = cuda.device_in_use() is not None
            with contextlib.closing(recipe.make(pass_number, starts, self.profiled)) as batches:
                yield from map(LoadedBatch.pinned, batches) if pin else batches
            return
        done = 0
        try:
            with contextlib.closing(self._from_workers(count, recipe, pass_number, starts)) as made:
                for batch in made:
                    done += 1
                    yield batch
        except Exception:
            if not is_kill_expected():
                raise
            # The scheduler's signal has killed the workers, and the step has yet to end.
            yield from self._from_workers(count, recipe, pass_number, starts[done:])

    def _from_workers(
        self, count: int, recipe: Recipe, pass_number: int, starts: range
    ) -> Generator[LoadedBatch, None, None]:
        verify_shared_storage()
        # Without a generator, DataLoader draws from torch's global one, and a resumed fit's
        # dropout would differ.
        seed = derive(recipe.seed, "workers", pass_number, starts.start, recipe.plan.rank)[0]
        gpu = cuda.device_in_use()
        loader = DataLoader(
            _WorkerDataset(self, recipe, pass_number, starts),
            batch_size=None,
            num_workers=count,
            collate_fn=_unchanged,
            pin_memory=gpu is not None,
            prefetch_factor=self.buffer_size,
            generator=torch.Generator().manual_seed(seed),
        )
        # The pinning thread opens a context on the GPU that is current here.
        on_the_gpu = contextlib.nullcontext() if gpu is None else torch.cuda.device(gpu)
        # Whatever the default device is. Forked workers stay in this block.
        with torch.device("cpu"), on_the_gpu:
            fetched = iter(loader)
        try:
            yield from fetched
        finally:
            end_workers(fetched)  # A traceback that someone keeps would keep them alive.


def fitting_count() -> int:
    """This process's share of the machine's cores, less one for the loop."""
    if multiprocessing.current_process().daemon:  # It may not have children.
        return 0
    world_size = current_rank()[1]
    named = os.environ.get("LOCAL_WORLD_SIZE", "")
    guess = min(world_size, torch.cuda.device_count() or world_size)
    neighbours = max(int(named), 1) if named.isdecimal() else guess
    return max(0, min(_usable_cores() // neighbours - 1, MOST_BY_DEFAULT))


class _WorkerDataset(IterableDataset[LoadedBatch]):
    """`DataLoader` asks its workers in turn, so of n workers each makes every nth batch."""

    def __init__(self, workers: Workers, recipe: Recipe, pass_number: int, starts: range) -> None:
        self._workers = workers
        self._recipe = recipe
        self._pass_number = pass_number
        self._starts = starts

    def __iter__(self) -> Iterator[LoadedBatch]:
        worker = get_worker_info()
        assert worker is not None
        if self._workers.init_fn is not None:
            self._workers.init_fn(worker.id, worker.num_workers)
        starts = self._starts[worker.id :: worker.num_workers]
        profiled = self._workers.profiled and worker.id == 0
        return map(packed, self._recipe.make(self._pass_number, starts, profiled))


def _unchanged(loaded: object) -> object:
    return loaded


def _usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # A container sees more than it may use.
        quota, period = map(int, CPU_QUOTA_FILE.read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores
