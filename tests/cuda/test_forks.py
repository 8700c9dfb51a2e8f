"""A forked worker must not free pinned memory, since that calls CUDA."""

import gc
import os
import weakref

import pytest
import torch

import callbacks
from callbacks._utils.tensors import cuda
from callbacks.data import Pipeline
from tests.support.gpu import forked_worker_lives
from tests.support.loops import Memory
from tests.support.regression import HandWritten, batches, new_net


@pytest.fixture(autouse=True)
def garbage_stays():
    gc.disable()
    yield
    gc.enable()


def scalar_to_summary_writer(gpu):
    with callbacks.SummaryWriter("events") as writer:
        writer.add_scalar("loss", torch.ones((), device=gpu), 1)
        return forked_worker_lives()


def finished_fit_with_a_divergence_monitor(gpu):
    data = [tuple(tensor.to(gpu) for tensor in batch) for batch in batches([4] * 3)]
    HandWritten().fit(new_net().to(gpu), [Memory(), callbacks.DivergenceMonitor()], data)
    return forked_worker_lives()


def pinned_batch_in_a_garbage_cycle(gpu):
    net = new_net().to(gpu)
    cycle = [next(iter(Pipeline(torch.ones(4, 3), batch_size=2, num_workers=0)))]
    net(cycle[0].to(gpu, non_blocking=True))
    cycle.append(cycle)
    del cycle
    return forked_worker_lives()


def global_stats_read_from_another_stream(gpu):
    stats = callbacks.global_stats
    stats.rebuild(callbacks.StatInitArgs(), [Memory()])
    with torch.cuda.stream(torch.cuda.Stream()):
        stats.update("loss", torch.ones((), device=gpu))
    stats.update_image("image", torch.ones(2, 2, device=gpu))
    assert stats.scalars_long == {"loss": 1}
    try:
        return forked_worker_lives()
    finally:
        stats.finish()


CASES = [
    scalar_to_summary_writer,
    finished_fit_with_a_divergence_monitor,
    pinned_batch_in_a_garbage_cycle,
    global_stats_read_from_another_stream,
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_the_worker_lives(case, gpu):
    assert case(gpu)


@pytest.mark.parametrize("case", CASES[1:], ids=lambda case: case.__name__)
def test_it_dies_if_it_may_free_pinned_memory(case, gpu, seen, monkeypatch):
    monkeypatch.setattr("callbacks._utils.tensors.cuda.never_free_after_fork", lambda tensor: None)
    assert not case(gpu)


def test_the_parent_still_frees_it(gpu):
    copy = cuda.copy_to_host(torch.ones(1, device=gpu))
    pinned = weakref.ref(copy.pinned)
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
    assert not copy.wait().is_pinned()
    del copy
    assert pinned() is None
