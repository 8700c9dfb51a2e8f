"""A stand-in for the parts of torch that `tensors/cuda.py` uses, by CUDA's rules of order.

Streams run apart from each other, and as late as those rules allow unless a test lets one run.
"""

import math
import threading
from functools import partial
from types import SimpleNamespace


class Stream:
    def __init__(self, device, priority=0):
        self.device, self.work, self.completed = device, [], 0

    def run(self, count=math.inf):
        while self.completed < min(count, len(self.work)):
            self.work[self.completed]()
            self.completed += 1

    def record_event(self):
        (event := Event()).record(self)
        return event

    def wait_event(self, event):
        self.work.append(event.synchronize)


class Event:
    def __init__(self, blocking=False):
        self.stream, self.count = None, 0

    def record(self, stream):
        self.stream, self.count = stream, len(stream.work)

    def synchronize(self):
        self.stream.run(self.count)

    def query(self):
        return self.stream.completed >= self.count


class Tensor:
    """Once freed, its memory goes to the next tensor of its stream, unless another is recorded."""

    dtype = float

    def __init__(self, torch, size, device):
        self.torch, self.shape, self.device = torch, (size,), device
        self.memory = [math.nan] * size
        self.owner = None if device == "cpu" else torch.cuda.current_stream(device)

    def __del__(self):
        if self.owner is not None:
            self.owner.work.append(partial(write, self.memory, [[math.inf] * self.shape[0]]))

    def record_stream(self, stream):
        self.owner = None

    def copy_(self, source, non_blocking=False):
        stream = self.torch.cuda.current_stream(source.device)
        stream.work.append(partial(write, self.memory, [source.memory]))
        if not (non_blocking and self.is_pinned):
            stream.run()


def write(memory, sources):
    memory[:] = [value for source in sources for value in source]


class LateTorch:
    def __init__(self):
        self._defaults = [Stream(0), Stream(1)]
        self._thread = threading.local()
        self.cuda = SimpleNamespace(
            Event=Event, Stream=Stream, current_stream=self._current, set_stream=self._select
        )

    def _current(self, device):
        return vars(self._thread).get(f"stream {device}", self._defaults[device])

    def _select(self, stream):
        vars(self._thread)[f"stream {stream.device}"] = stream

    def empty(self, shape, dtype, device, pin_memory=False):
        tensor = Tensor(self, *shape, device)
        tensor.is_pinned = pin_memory
        return tensor

    def tensor(self, values, device):
        return self._computed([values], device)

    def cat(self, tensors):
        return self._computed([tensor.memory for tensor in tensors], tensors[0].device)

    def _computed(self, sources, device):
        result = Tensor(self, sum(map(len, sources)), device)
        result.owner.work.append(partial(write, result.memory, sources))
        return result
