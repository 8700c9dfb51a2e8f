import functools

import pytest
import torch
from torch._dynamo.testing import CompileCounter

import callbacks
from tests.support.loops import Memory


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()


def test_log_is_one_graph_break_and_causes_no_recompiling():
    counter = CompileCounter()

    @functools.partial(torch.compile, backend=counter)  # Lightning 2.2's patch wants the function.
    def step(x):
        doubled = x * 2
        callbacks.log({"doubled": doubled.sum()})
        return doubled + 1

    step(torch.zeros(1))  # With no loop running.
    with torch._dynamo.config.patch(error_on_recompile=True):
        for _ in range(2):
            memory = Memory()
            with callbacks.CallbackList(memory) as hooks:
                for index in range(300):
                    hooks.on_train_batch_end(index, {"loss": step(torch.full((1,), 1.0 * index))})
            assert memory.curves["train/doubled"] == [(n + 1, 2 * n) for n in range(300)]
    assert counter.frame_count == 2


def test_log_in_many_places_with_many_keys_causes_no_recompiling():
    class Layer(torch.nn.Module):
        def forward(self, x):
            callbacks.log({"low": x.min()}, reduce="min")
            callbacks.log({"high": x.max(), "n": 1}, reduce="sum", weight=2)
            return x + 1

    net, memory = torch.compile(Layer(), backend="eager"), Memory()
    with (
        torch._dynamo.config.patch(error_on_recompile=True),
        callbacks.CallbackList(memory) as hooks,
    ):
        for index in range(3):
            net(torch.tensor([0.0, index]))
            hooks.on_train_batch_end(index)
    assert memory.curves["train/high"] == [(1, 0), (2, 1), (3, 2)]


def test_a_compiled_optimizer_step_logs_its_rate_with_no_recompiling():
    weight, memory = torch.nn.Parameter(torch.ones(1)), Memory()
    weight.grad = torch.ones(1)
    optimizer = torch.optim.Adam([weight], lr=torch.tensor(1.0))
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    step = torch.compile(optimizer.step, backend="eager")
    with callbacks.CallbackList(memory, optimizer=optimizer) as hooks:
        for index in range(5):
            with torch._dynamo.config.patch(error_on_recompile=index > 1):
                step()
            scheduler.step()
            hooks.on_train_batch_end(index)
    assert memory.curves == {"train/lr": [(n + 1, 0.5**n) for n in range(5)]}
