"""Counts a call's FLOPs by torch's formulas, on a copy that no device ever sees."""

import contextlib
import random
import re
import threading
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import flop_registry

from ..._utils.tensors.passes import rehearsing
from .private import DISPATCH_MODE
from .stand_ins import on_meta

# torch has no formula for some operations of these kinds, and would count them as nothing.
_HEAVY = re.compile(r"mm(_|$)|attention|convolution|rnn")


class UncountableError(Exception):
    """Its text says why."""


def count_flops(module: torch.nn.Module, blank_inputs: Any) -> int:
    """Of the forward and the backward pass, without what activation checkpointing repeats.

    Attention counts in full, as in the usual formula, since the meta device has no fused kind.
    """
    if not hasattr(torch.compiler, "set_stance"):  # Or a compiled function would stay uncompiled.
        raise UncountableError("counting them needs torch 2.6")
    if (base := DISPATCH_MODE.read(torch)) is None:
        raise UncountableError("this version of torch cannot count them")
    counter = type("Counter", (_Counter, base), {})()
    with _leaving_no_trace(), torch.enable_grad():
        copy, (args, kwargs) = on_meta(module, blank_inputs)
        with _NoPointers(), counter:
            results = [one for one in _tensors_in(copy(*args, **kwargs)) if one.requires_grad]
            if not results:
                raise UncountableError("its forward pass returns no tensor that has a gradient")
        counter.is_in_backward = True
        with _NoPointers(), counter:
            torch.autograd.backward(results, list(map(torch.ones_like, results)))
    return int(counter.flops)


class _Counter:
    flops, is_in_backward = 0, False

    def __torch_dispatch__(
        self, operation: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = _off_the_device(kwargs)
        formula = flop_registry.get(operation.overloadpacket)
        is_known = operation.namespace in ("aten", "prim", "prims", "profiler")
        if formula is None and (not is_known or _HEAVY.search(operation.overloadpacket.__name__)):
            raise UncountableError(f"it calls {operation.name()}")  # A collective, say.
        if any(not (one.is_meta or one.is_cpu) for one in _tensors_in((args, kwargs))):
            raise UncountableError("it uses a tensor from outside the model and its inputs")
        result = operation(*args, **kwargs)
        if formula is not None and not (self.is_in_backward and torch.is_grad_enabled()):
            self.flops += formula(*args, **kwargs, out_val=result)
        return result


class _NoPointers(TorchFunctionMode):
    """Triton would launch its kernel on a meta tensor's null pointer."""

    def __torch_function__(
        self, function: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(function, "__name__", None) == "data_ptr":
            raise UncountableError("it has a kernel of its own")
        return function(*args, **_off_the_device(kwargs))  # `torch.tensor` is no operation.


def _off_the_device(kwargs: dict[str, Any] | None) -> dict[str, Any]:
    """For a model that names its GPU."""
    kwargs = dict(kwargs or {})
    if (device := kwargs.get("device")) is not None and torch.device(device).type != "cpu":
        kwargs["device"] = torch.device("meta")
    return kwargs


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """The model's own code may draw random numbers, log, warn and call compiled functions."""
    states, thread, show = (random.getstate(), np.random.get_state()), threading.get_ident(), None

    def show_if_anothers(*args: Any, **kwargs: Any) -> None:
        if threading.get_ident() != thread and show is not None:
            show(*args, **kwargs)

    try:
        with (
            torch.random.fork_rng(devices=[]),
            torch.compiler.set_stance("force_eager"),
            warnings.catch_warnings(),
            rehearsing(),
        ):
            show, warnings.showwarning = warnings.showwarning, show_if_anothers
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _tensors_in(tree: Any) -> Iterator[torch.Tensor]:
    if isinstance(tree, torch.Tensor):
        yield tree
    elif isinstance(tree, Mapping | list | tuple):
        for part in tree.values() if isinstance(tree, Mapping) else tree:
            yield from _tensors_in(part)
    elif hasattr(tree, "__dataclass_fields__"):
        yield from _tensors_in([getattr(tree, name) for name in tree.__dataclass_fields__])
