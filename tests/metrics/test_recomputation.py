"""A forward pass that checkpointing repeats logs once, and a backward pass logs as ever."""

import contextlib

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import callbacks
from tests.support.loops import Memory


def count(name):
    callbacks.log({name: 1}, reduce="sum")


class LogsInBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        count("function")
        return gradient


class OwnCheckpoint(torch.autograd.Function):
    """As other libraries write it."""

    @staticmethod
    def forward(ctx, layer, x):
        ctx.layer, ctx.x = layer, x.detach().requires_grad_()
        return layer(x)

    @staticmethod
    def backward(ctx, gradient):
        with torch.enable_grad():
            return None, *torch.autograd.grad(ctx.layer(ctx.x), ctx.x, gradient)


class Layer(torch.nn.Module):
    def __init__(self, mode):
        super().__init__()
        self.mode = mode

    def forward(self, x):
        with self.mode():
            count("forward")
            count("both")
        hidden = LogsInBackward.apply(x * 2)
        if hidden.requires_grad:
            hidden.register_hook(self.inner_hook)
        return hidden.sin()

    def inner_hook(self, gradient):
        count("both")


def nested(inner, outer):
    return lambda layer, x: outer(lambda y: inner(layer, y).cos(), x)


def reentrant(layer, x):
    return checkpoint(layer, x, use_reentrant=True)


def non_reentrant(layer, x):
    return checkpoint(layer, x, use_reentrant=False)


WAYS = {
    "none": lambda layer, x: layer(x),
    "reentrant": reentrant,
    "non-reentrant": non_reentrant,
    "reentrant function": lambda layer, x: reentrant(layer.forward, x),
    "non-reentrant function": lambda layer, x: non_reentrant(layer.forward, x),
    "nested reentrant": nested(reentrant, reentrant),
    "nested non-reentrant": nested(non_reentrant, non_reentrant),
    "another library's": OwnCheckpoint.apply,
}


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad])
@pytest.mark.parametrize("way", WAYS)
def test_each_call_counts_once(way, mode, create_graph):
    class Trains(torch.nn.Module):
        def forward(self, x):  # A module's call outside the backward pass must not matter.
            output = WAYS[way](Layer(mode), x)
            output.register_hook(lambda gradient: count("output hook"))
            output.backward(create_graph=create_graph)

    with callbacks.CallbackList(memory := Memory()) as hooks:
        Trains()(torch.zeros(1, requires_grad=True))
        hooks.on_train_batch_end(0)
    counts = {"forward": 1, "both": 2, "function": 1, "output hook": 1}
    assert memory.curves == {f"train/{name}": [(1, n)] for name, n in counts.items()}


def test_a_hook_logs_whatever_its_module_is_named():
    namespace = {"__name__": "my_project.checkpoints", "callbacks": callbacks}
    exec("def hook(gradient): callbacks.log({'gradient': gradient})", namespace)
    with callbacks.CallbackList(memory := Memory()) as hooks:
        (x := torch.zeros(1, requires_grad=True)).register_hook(namespace["hook"])
        (x * 3).backward()
        hooks.on_train_batch_end(0)
    assert memory.curves == {"train/gradient": [(1, 3)]}
