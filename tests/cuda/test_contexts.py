"""No context, which takes hundreds of MiB, is opened on a GPU that the process does not use."""

import numpy as np
import pytest
import torch

import callbacks
from callbacks.data import Pipeline
from tests.support.loops import Memory, fit_with_logs
from tests.support.regression import HandWritten, batches, new_net


def with_monitors():
    data = [tuple(tensor.to("cuda:1") for tensor in batch) for batch in batches([4] * 3)]
    suite = [Memory(), callbacks.StepCounter(1), callbacks.DivergenceMonitor()]
    HandWritten().fit(new_net().to("cuda:1"), suite, data)


def with_an_image():
    fit_with_logs([{"image": callbacks.Image(torch.ones(2, 2, device="cuda:1"))}], Memory())


def with_summary_writer():
    with callbacks.SummaryWriter("events") as writer:
        writer.add_scalar("loss", torch.ones((), device="cuda:1"), 1)


def with_a_pipeline():
    net = new_net().to("cuda:1")
    for batch in Pipeline(torch.ones(4, 3), batch_size=2, num_workers=1, num_epochs=1):
        net(batch.to("cuda:1", non_blocking=True))


@pytest.mark.parametrize(
    "program",
    [with_monitors, with_an_image, with_summary_writer, with_a_pipeline],
    ids=lambda program: program.__name__,
)
def test_a_process_that_uses_only_the_second_gpu(program, seen):
    program()
    assert seen.contexts.keys() == {1} and torch.cuda.current_device() == 0


@pytest.mark.parametrize("workers", [0, 1])
def test_small_and_large_fields_of_a_batch_are_pinned(workers, gpu):
    _weights, examples = torch.ones(1, device=gpu), [(np.zeros(3), torch.zeros(2**18))] * 2
    batch = next(iter(Pipeline(examples, batch_size=2, num_workers=workers)))
    assert [tensor.is_pinned() for tensor in batch] == [True, True]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_pipeline_pins_only_for_a_process_that_uses_cuda(workers, seen):
    def is_pinned():
        return next(iter(Pipeline(torch.ones(4, 3), batch_size=2, num_workers=workers))).is_pinned()

    assert not is_pinned() and not seen.contexts
    _weights = torch.ones(1, device="cuda")
    assert is_pinned()


def test_a_pipelines_pinning_thread_does_not_break_a_capture(seen):
    total, graph = torch.zeros((), device="cuda"), torch.cuda.CUDAGraph()
    data = iter(Pipeline(torch.ones(40, 3), batch_size=2, num_workers=1))
    next(data)
    with torch.cuda.graph(graph):
        total.add_(1)
        pinned = len(seen.pinned_sizes)
        assert all(next(data).is_pinned() for _ in range(8))
        assert len(seen.pinned_sizes) > pinned
    data.close()
    graph.replay()
    assert total.item() == 1
