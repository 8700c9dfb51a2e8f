"""Counts the reads of tensors' values in the current thread. On a GPU each one is a wait.

The one read that is made only of tensors on the CPU is left out. `tests/cuda/` holds that it is so.
"""

import contextlib
import sys
import traceback

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from callbacks.metrics.recording import snapshot


def _is_only_for_the_cpu():
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code is snapshot._read.__code__ for frame, _ in frames)


@contextlib.contextmanager
def counting_reads():
    reads = []

    class Scalars(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten._local_scalar_dense.default and not _is_only_for_the_cpu():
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
