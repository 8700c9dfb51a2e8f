"""All that is particular to CUDA: marking a snapshot, and copying blocks without a wait."""

from __future__ import annotations

import contextlib
import ctypes
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..modules import loaded
from ..threads import never_free_after_fork

if TYPE_CHECKING:
    import torch
    from torch import Tensor
    from torch.cuda import Event, Stream

DURING_CAPTURE = (
    "a CUDA graph is being captured, so it has no value yet. "
    "Log the graph's output tensor after each replay."
)
_RELAXED_CAPTURE_MODE = 2
_background = threading.local()


class Marked(NamedTuple):
    """A snapshot, the stream that makes it, and the event that says it is made."""

    tensor: Tensor
    stream: Stream
    made: Event


class PinnedCopy(NamedTuple):
    """A block on its way to pinned memory. `sources` must not be freed before it has arrived."""

    pinned: Tensor
    done: Event
    sources: Sequence[Tensor] = ()

    def wait(self) -> Tensor:
        """In ordinary memory, so that no backlog keeps any pinned, and a fork may free it."""
        with _waiting_for(self.done):
            self.done.synchronize()
        return self.pinned.clone()

    def has_arrived(self) -> bool:
        with _waiting_for(self.done):
            return bool(self.done.query())


def capturing() -> bool:
    """Whether the current stream records a CUDA graph, so that its tensors hold no values."""
    torch = loaded("torch")
    if torch is None or not torch.cuda.is_initialized():
        return False
    return bool(torch.cuda.is_current_stream_capturing())


def device_in_use() -> int | None:
    """A GPU on which this process has memory: the current one, if it can. It starts no CUDA."""
    import torch

    if not torch.cuda.is_initialized():
        return None
    devices = (torch.cuda.current_device(), *range(torch.cuda.device_count()))
    return next((index for index in devices if torch.cuda.memory_reserved(index)), None)


def pinned(tensor: Tensor) -> Tensor:
    """A copy from which a GPU can read with no wait."""
    never_free_after_fork(copy := tensor.pin_memory())
    return copy


def mark(tensor: Tensor) -> Marked:
    import torch

    stream = torch.cuda.current_stream(tensor.device)
    return Marked(tensor, stream, stream.record_event())


def is_current(snapshot: Marked) -> bool:
    import torch

    return bool(snapshot.stream == torch.cuda.current_stream(snapshot.tensor.device))


def timed_event(device: torch.device) -> Event:
    import torch

    event = torch.cuda.Event(enable_timing=True, blocking=True)
    event.record(torch.cuda.current_stream(device))
    return event


def seconds_between(start: Event, end: Event) -> float:
    """Waits for `end`, so it is for the background side."""
    with _waiting_for(end):
        start.synchronize()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000


def start_copy(snapshots: Sequence[Marked], *, in_background: bool) -> PinnedCopy:
    """Queues one gather and one copy for snapshots of one device and dtype."""
    import torch

    device = snapshots[0].tensor.device
    if in_background:
        _use_own_stream(device)
    # No `torch.cuda.stream` context: leaving one starts CUDA on the thread's default device.
    stream = torch.cuda.current_stream(device)
    others = [snapshot for snapshot in snapshots if snapshot.stream != stream]
    for snapshot in others:
        stream.wait_event(snapshot.made)
    copy = copy_to_host(torch.cat([snapshot.tensor for snapshot in snapshots]))
    # Not `record_stream`, after which a forked child could not free them.
    return copy._replace(sources=[snapshot.tensor for snapshot in others])


def copy_to_host(tensor: Tensor) -> PinnedCopy:
    """Queues the copy on the current stream, so that it sees the values as they are now."""
    import torch

    # torch's pinned allocator reuses a buffer only once it is freed and its copy is done.
    buffer = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
    never_free_after_fork(buffer)
    buffer.copy_(tensor, non_blocking=True)
    done = torch.cuda.Event(blocking=True)  # The waiting thread sleeps, and does not spin.
    done.record(torch.cuda.current_stream(tensor.device))
    return PinnedCopy(buffer, done)


@contextlib.contextmanager
def _waiting_for(event: Event) -> Iterator[None]:
    """Gives this thread the event's GPU. A new thread has GPU 0, and would open a context there."""
    import torch

    with torch.cuda.device(event.device):
        spare_captures()
        yield


def _use_own_stream(device: torch.device) -> None:
    """On the default stream, a background thread's work would delay training or break a capture."""
    import torch

    spare_captures()
    streams = vars(_background).setdefault("streams", {})
    if device not in streams:
        # Streams come from pools, one for each priority, and captures use the default one.
        streams[device] = torch.cuda.Stream(device, priority=-1)
    torch.cuda.set_stream(streams[device])  # It selects the stream's device too.


def spare_captures() -> None:
    """Lets this thread wait and allocate while another one captures a graph.

    By default such a call invalidates any capture in the process. torch has no call for this.
    """
    if vars(_background).get("relaxed"):
        return
    _background.relaxed = True
    with contextlib.suppress(OSError, AttributeError):  # ROCm has no such library.
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_RELAXED_CAPTURE_MODE)))
