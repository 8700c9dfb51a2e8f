"""Counts the reads of tensors' values in the current thread. On a GPU each one is a wait."""

import contextlib

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode


@contextlib.contextmanager
def counting_reads():
    reads = []

    class Scalars(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten._local_scalar_dense.default:
                reads.append("item")
            return func(*args, **(kwargs or {}))

    class Copies(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            name = getattr(func, "__name__", "")
            if name in ("tolist", "numpy", "cpu", "__array__", "__repr__", "__format__"):
                reads.append(name)
            return func(*args, **(kwargs or {}))

    with Scalars(), Copies():
        yield reads
