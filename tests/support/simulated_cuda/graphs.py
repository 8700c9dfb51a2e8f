"""CUDA graphs: a capture notes the kernels, and a replay runs them into the same tensors."""

import contextlib
import threading

import torch

from .driver import process
from .kernels import tensors_in
from .streams import Stream, every_stream, on_stream, sync


class CUDAGraph:
    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, outputs in self.calls:
            fresh = tensors_in(func(*args, **kwargs))
            for old, new in zip(tensors_in(outputs), fresh, strict=False):
                old.data.copy_(new)


@contextlib.contextmanager
def capture(graph, pool=None, stream=None, capture_error_mode="global"):
    sync("synchronize", *every_stream)
    graph.calls, graph.broken_by, graph.mode = [], None, capture_error_mode
    graph.stream, graph.thread = stream or Stream(), threading.current_thread()
    with on_stream(graph.stream):
        process.graph = graph
        try:
            yield
        finally:
            process.graph = None
    if graph.broken_by:
        raise RuntimeError(f"CUDA error: the capture was invalidated by {graph.broken_by}")
