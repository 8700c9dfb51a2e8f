"""What `Model`'s evaluations need to count each example once, on any number of ranks."""

import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, DistributedSampler, SequentialSampler

from ..._utils.ranks import current_rank
from ..._utils.tensors.scalars import is_tensor, scalars_of
from ...data import Pipeline
from ...hooks.callback import Callback, Logs
from ...values.keys import BATCH_SIZE

_SHARDED = re.compile("fsdp|deepspeed|modelparallel", re.IGNORECASE)
_LOADER_OPTIONS = (
    *("batch_size", "collate_fn", "drop_last", "generator", "pin_memory", "timeout"),
    *("num_workers", "multiprocessing_context", "persistent_workers", "prefetch_factor"),
    "worker_init_fn",
)


class _Share(DistributedSampler[int]):
    """Lightning's own sampler repeats examples to even the ranks out. It leaves this one alone."""

    def __init__(self, size: int) -> None:
        self.size, self.shuffle = size, False

    def _indices(self) -> range:
        rank, world_size = current_rank()
        # A rank with nothing would skip the loop, and be waited for. Alike, all weigh the same.
        return range(self.size) if self.size < world_size else range(rank, self.size, world_size)

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices())

    def __len__(self) -> int:
        return len(self._indices())


def without_padding(loaders: Any, strategy: object = None) -> Any:
    """A sharded model's ranks must all run the same number of batches, so theirs stay padded."""
    if _SHARDED.search(strategy if isinstance(strategy, str) else type(strategy).__name__):
        return loaders
    if isinstance(loaders, Mapping):
        return {name: without_padding(loader, strategy) for name, loader in loaders.items()}
    if isinstance(loaders, Pipeline):
        return loaders.without_padding()
    is_plain = type(loaders) is DataLoader and type(loaders.sampler) is SequentialSampler
    if not is_plain or (loaders.batch_size is None and loaders.batch_sampler is not None):
        return loaders
    options = {name: getattr(loaders, name) for name in _LOADER_OPTIONS}
    return DataLoader(loaders.dataset, sampler=_Share(len(loaders.sampler)), **options)


class Results(Callback):
    """They come back through a file, since the loop may run in spawned processes."""

    def __enter__(self) -> "Results":
        handle, self._path = tempfile.mkstemp(".json")
        os.close(handle)
        self._values: dict[str, float] = {}
        self._prefix, self._examples = "", 0
        return self

    def __exit__(self, *error: object) -> None:
        os.unlink(self._path)

    def read(self) -> dict[str, float]:
        with open(self._path, encoding="utf-8") as file:
            return self._values or json.loads(file.read() or "{}")

    def on_eval_begin(self, logs: Logs | None = None) -> None:
        self._prefix = f"{logs['name']}/" if logs and "name" in logs else ""
        self._examples = 0

    def on_eval_batch_end(self, step: int, logs: Logs | None = None) -> None:
        self._examples += (logs or {}).get(BATCH_SIZE, 1)

    def on_eval_end(self, logs: Logs | None = None) -> None:
        scalars = scalars_of(logs or {}, lambda name, why: None)
        values = {name: value.item() if is_tensor(value) else value for name, value in scalars}
        if self.loop.world_size > 1:
            ranks: list[Any] = [None] * self.loop.world_size
            torch.distributed.all_gather_object(ranks, (values, self._examples))
            total = sum(count for _, count in ranks) or 1
            values = {n: sum(own[n] * count for own, count in ranks) / total for n in values}
        self._values |= {self._prefix + name: value for name, value in values.items()}
        if self.loop.world_size > 1 and self.loop.rank == 0:
            with open(self._path, "w", encoding="utf-8") as file:
                json.dump(self._values, file)
