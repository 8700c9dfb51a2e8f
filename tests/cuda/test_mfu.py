"""MFU on the simulated GPUs, under the name of a real one."""

import pytest
import torch

import callbacks
from tests.support.gpt import GPT
from tests.support.loops import Memory


@pytest.mark.skipif(not hasattr(torch.compiler, "set_stance"), reason="counting needs torch 2.6")
def test_counting_flops_neither_waits_for_the_device_nor_gives_it_work(gpu, seen, monkeypatch):
    def fit(*monitors):
        net = GPT().to(gpu)
        with callbacks.CallbackList([memory := Memory(), *monitors], model=net) as hooks:
            before = len(seen.syncs), seen.launches["MainThread"]
            for index, length in enumerate((8, 9, 8)):
                net(torch.ones(2, length, dtype=torch.long, device=gpu)).backward()
                hooks.on_train_batch_end(index)
            syncs = [one for one in seen.syncs[before[0] :] if one.thread == "MainThread"]
            return memory, (len(syncs), seen.launches["MainThread"] - before[1])

    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device=None: "NVIDIA A100-SXM4-80GB")
    (_, expected), (memory, found) = fit(), fit(callbacks.StepCounter(1))
    assert ([step for step, _ in memory.curves["throughput/mfu"]], found) == ([1, 2, 3], expected)
