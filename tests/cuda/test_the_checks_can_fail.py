"""Each mistake that the other tests rule out is made here on purpose, and is found."""

import gc

import pytest
import torch

import callbacks
from tests.support.gpu import counting_syncs, forked_worker_lives, no_sync, ours
from tests.support.loops import Memory, in_a_thread

READS = {
    "item": torch.Tensor.item,
    "cpu": lambda tensor: tensor.cpu(),
    "tolist": lambda tensor: tensor.tolist(),
    "if": bool,
    "mask": lambda tensor: tensor[tensor > 0],
    "list of indices": lambda tensor: tensor[[0]],
    "write under a mask": lambda tensor: tensor.index_put((tensor > 0,), tensor),
    "repeats": lambda tensor: tensor.repeat_interleave(tensor.long()),
    "tensor of tensors": lambda tensor: torch.tensor([tensor[0]]),
    "new_tensor": lambda tensor: tensor.new_tensor([1.0]),
    "copy to it": lambda tensor: torch.tensor(1.0, device=tensor.device),
}


@pytest.mark.parametrize("read", READS)
def test_a_sync_is_counted_or_refused(read, gpu):
    tensor = torch.ones(1, device=gpu)
    with counting_syncs() as syncs:
        READS[read](tensor)
    assert syncs.total() >= 1 and not ours(syncs)
    with no_sync(), pytest.raises(RuntimeError, match="synchronizing"):
        READS[read](tensor)


def test_a_sync_inside_the_package_counts_as_ours(gpu, monkeypatch):
    monkeypatch.setattr("callbacks._utils.tensors.devices.ONE_THREAD_ONLY", ("cuda",))
    with callbacks.CallbackList(Memory()) as hooks, counting_syncs() as syncs:
        hooks.on_train_batch_end(0, {"x": callbacks.Array(torch.ones(2, device=gpu))})
    assert sum(ours(syncs).values()) == 1


def test_only_a_number_from_the_cpu_may_join_a_gpus_tensor(gpu):
    tensor = torch.ones(2, device=gpu)
    assert (tensor + torch.ones(())).tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="same device"):
        tensor + torch.ones(2)


def test_a_missing_wait_gives_nan(seen):
    late = torch.ones(1, device="cuda").to("cpu", non_blocking=True)
    assert late.isnan().all()
    torch.cuda.current_stream().synchronize()
    assert late.tolist() == [1]


@pytest.mark.parametrize("mistake", ["read", "written", "freed"])
def test_a_stream_hazard_is_seen(mistake, seen):
    tensor, side = torch.ones(1, device="cuda"), torch.cuda.Stream()
    if mistake != "read":
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        twice = tensor * 2
    if mistake == "written":
        tensor.zero_()
    del tensor
    assert seen.hazards[0].what.startswith(mistake)
    torch.cuda.synchronize()
    assert twice.isnan().item() == (mistake == "read")
    seen.hazards.clear()


def test_a_new_thread_that_waits_opens_a_context_on_the_first_gpu(seen):
    event = torch.cuda.current_stream(1).record_event()
    assert seen.contexts.keys() == {1}
    in_a_thread(event.synchronize)
    assert seen.contexts.keys() == {0, 1}


def test_a_worker_that_frees_pinned_memory_dies(seen):
    gc.disable()
    try:
        cycle = [torch.ones(1, device="cuda").to("cpu", non_blocking=True)]
        cycle.append(cycle)
        assert forked_worker_lives()
        del cycle
        assert not forked_worker_lives()
    finally:
        gc.enable()


def test_another_threads_wait_breaks_a_capture(seen):
    event, graph = torch.cuda.current_stream().record_event(), torch.cuda.CUDAGraph()
    with (
        pytest.raises(RuntimeError, match="invalidated"),
        torch.cuda.graph(graph),
        pytest.raises(RuntimeError, match="not permitted"),
    ):
        in_a_thread(event.synchronize)


def test_kernels_and_copies_are_launches_and_views_are_not(seen):
    tensor = torch.empty(2, device="cuda").fill_(1)
    torch.stack(tensor.detach().unbind()).to("cpu", non_blocking=True)
    assert seen.launches == {"MainThread": 3}
