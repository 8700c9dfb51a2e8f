"""Small sources and transforms, and a way to see what every process gets."""

import contextlib
import itertools
import os
from unittest import mock

import torch

from callbacks.data import Pipeline


class Tens(Pipeline):
    def ds_for_current_process(self, rng=None):
        return [10, 20, 30, 40]


def with_draw(element, rng):
    return element, int(rng.integers(2**62))


def numbered(length, **options):
    """Each example is its index and a random number."""
    return Pipeline(range(length), **{"transforms": [with_draw], "num_workers": 0, **options})


def rows(batch):
    if not isinstance(batch[0], torch.Tensor):
        return [batch]
    return list(zip(*(field.tolist() for field in batch), strict=True))


def taken(pipeline, most=None):
    return [rows(batch) for batch in itertools.islice(pipeline, most)]


@contextlib.contextmanager
def as_rank(rank, world_size):
    """The environment that a launcher gives."""
    with mock.patch.dict(os.environ, RANK=str(rank), WORLD_SIZE=str(world_size)):
        yield


def on_each_rank(world_size, function):
    results = []
    for rank in range(world_size):
        with as_rank(rank, world_size):
            results.append(function())
    return results


def joined(batches_by_rank):
    """The global batches. It fails if the ranks have unequal numbers of batches."""
    return [list(itertools.chain(*shares)) for shares in zip(*batches_by_rank, strict=True)]
