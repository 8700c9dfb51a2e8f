"""The tag on each storage, and what goes wrong when one is freed too early or in a fork."""

import contextlib
import ctypes
import os
import sys
import weakref

import torch
from torch.utils._python_dispatch import _disable_current_modes

from . import driver, seen, streams

Base = torch._C.TensorBase
_live = weakref.WeakValueDictionary()


class Memory:
    """`index` is None for pinned memory."""

    def __init__(self, index, size):
        self.index, self.size = index, size
        self.write, self.reads, self.recorded = None, {}, set()
        self.owner = None if index is None else streams.current_stream(index)
        _live[id(self)] = self

    def __del__(self):
        if driver.is_forked():
            if self.recorded:  # The allocator's free() records an event, and cannot raise.
                print("CUDA error: initialization error", seen.now("free"), file=sys.stderr)
                os._exit(134)
            return
        for stream, count in self.reads.items() if self.owner else ():
            if stream not in self.recorded and not self.owner.follows(stream, count):
                seen.hazards.append(seen.now("freed while another stream may read it"))
                for arrival in list(streams.arrivals):
                    if arrival.stream is stream and arrival.count >= count:
                        spoil(arrival.values)


class Arrival:
    """A copy to pinned memory, which holds NaN until the stream has come so far."""

    def __init__(self, stream, target):
        self.stream, self.count, self.values = stream, stream.clock[stream], target.clone()
        # The same bytes by another storage, so that the buffer's own may be freed.
        raw = Base.untyped_storage(target)
        self._bytes = (ctypes.c_char * raw.nbytes()).from_address(raw.data_ptr())
        self._place = (target.storage_offset(), target.shape, target.stride())
        spoil(target)
        streams.arrivals.append(self)
        self._cancel = weakref.finalize(memory_of(target), self._leave)

    def arrive(self):
        if self._cancel.detach():
            self._leave()
            with _disable_current_modes(), torch.inference_mode():
                alias = torch.frombuffer(self._bytes, dtype=torch.uint8).untyped_storage()
                self.values.new_empty(0).set_(alias, *self._place).copy_(self.values)

    def _leave(self):
        with driver.lock:
            streams.arrivals.remove(self)


def storage_of(tensor):
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    if is_plain and tensor.layout is torch.strided:
        with contextlib.suppress(RuntimeError):
            return Base.untyped_storage(tensor)


def memory_of(tensor):
    return getattr(storage_of(tensor), "simulated", None)


def gpu_of(tensor):
    return getattr(memory_of(tensor), "index", None)


def tag(tensor, index):
    if (storage := storage_of(tensor)) is not None:
        storage.simulated = Memory(index, storage.nbytes())
    return tensor


def pin(tensor):
    driver.use(next(iter(seen.contexts), driver.thread.device))  # It prefers an open context.
    if not streams.current_stream().is_capturing():
        driver.refuse_in_a_capture("a pinned allocation")
    seen.pinned_sizes.append(tensor.nbytes)
    return tag(tensor, None)


def spoil(tensor):
    with _disable_current_modes(), torch.inference_mode():
        if tensor.layout is torch.strided:
            tensor.detach().fill_(torch.nan if tensor.is_floating_point() else 113)


def allocated(device=None):
    index = driver.index_of(device)
    alive = filter(None, (reference() for reference in _live.valuerefs()))
    sizes = (one.size for one in alive if one.index == index)
    return sum(-(-size // 512) * 512 for size in sizes) if index in seen.contexts else 0
