"""Hooks on a model that change nothing in it: not its compiled graphs, and not its copies."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from ..._utils.tensors.private import is_compiled, uncompiled_module


class QuietHook:
    """Inside compiled code it does nothing, and so breaks no graph."""

    def __init__(self, listen: Callable[..., None]) -> None:
        self._listen = listen

    def __call__(self, *args: Any) -> None:
        if not torch.compiler.is_compiling():
            self._listen(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copied or a saved model gets a no-op, which loads without this package."""
        return getattr, (contextlib.nullcontext(), "__exit__")


def entry_points(model: nn.Module) -> list[nn.Module]:
    """The modules that a step may call. A `training_step` need not call its own module."""
    if _is_a_container(model):  # Of a rank's pipeline stages, say.
        return list(_callable_children(model))
    if not hasattr(model, "training_step") or is_compiled(model):
        return [model]
    return [model, *_callable_children(model)]


def _is_a_container(module: nn.Module) -> bool:
    is_list = isinstance(module, nn.ModuleList | nn.ModuleDict)
    return is_list and type(module).forward is nn.Module.forward


def _callable_children(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        if _is_a_container(child):
            yield from _callable_children(child)
        elif any(is_lazy(one) or one.ndim > 1 for one in child.parameters()):
            yield child


def typical_layer(model: nn.Module) -> nn.Module | None:
    """One of the shape that holds the most weights, unless that is compiled."""
    alike: dict[torch.Size, list[nn.Module]] = {}
    for layer in model.modules():
        weight = dict(layer.named_parameters(recurse=False)).get("weight")
        if weight is None or is_lazy(weight):
            continue
        if weight.ndim > 1 and "Embedding" not in type(layer).__name__:
            alike.setdefault(weight.shape, []).append(layer)
    if not alike or uncompiled_module(model) is not model:
        return None
    layer = alike[max(alike, key=lambda shape: shape.numel() * len(alike[shape]))][0]
    inside = (inner for one in model.modules() if is_compiled(one) for inner in one.modules())
    return None if layer in inside else layer
