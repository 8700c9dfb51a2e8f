"""Streams and events. Work counts as done only once somebody has waited for it."""

import collections
import contextlib
import time
import warnings

import torch

from . import driver, seen
from .driver import lock, process, thread

SYNC_MESSAGE = "called a synchronizing CUDA operation"
done = collections.Counter()  # By stream, how many of its kernels have run.
arrivals = []  # Copies to pinned memory that are under way.


class Stream:
    def __init__(self, device=None, priority=0):
        self.device_index, self.clock = driver.index_of(device), collections.Counter()
        self.device = torch.device("cuda", self.device_index)
        every_stream.append(self)

    def follows(self, other, count):
        return other is self or max(self.clock[other], done[other]) >= count

    def is_capturing(self):
        return process.graph is not None and process.graph.stream is self

    def record_event(self, event=None):
        (event := event or Event()).record(self)
        return event

    def wait_event(self, event):
        with lock:
            self.clock |= event.clock

    def wait_stream(self, other):
        self.wait_event(other.record_event())

    def synchronize(self):
        sync("Stream.synchronize", self)


every_stream = []
defaults = [Stream(index) for index in range(driver.COUNT)]


class Event:
    def __init__(self, enable_timing=False, blocking=False):
        self.clock, self.is_captured, self.device = collections.Counter(), False, None

    def record(self, stream=None):
        stream = stream or current_stream()
        driver.use(stream.device_index)
        with lock:
            self.clock, self.time = stream.clock.copy(), time.perf_counter()
        self.is_captured, self.device = stream.is_capturing(), stream.device

    def query(self):
        self._ask("Event.query")
        return all(done[stream] >= count for stream, count in self.clock.items())

    def synchronize(self):
        self._ask("Event.synchronize")
        _note_sync("Event.synchronize")  # torch's "error" mode lets it pass.
        _complete(self.clock)

    def elapsed_time(self, end):
        if not (self.query() and end.query()):
            raise RuntimeError("Both events must be completed before calculating elapsed time.")
        return (end.time - self.time) * 1000

    def _ask(self, what):
        driver.use(thread.device)  # torch sets no device here, so CUDA starts on the thread's own.
        driver.refuse_in_a_capture(what)
        if self.is_captured:
            raise RuntimeError("CUDA error: event last recorded in a capturing stream")


def current_stream(device=None):
    index = driver.index_of(device)
    return thread.streams.get(index, defaults[index])


def set_stream(stream):
    driver.set_device(stream.device_index)
    thread.streams[stream.device_index] = stream


@contextlib.contextmanager
def on_stream(stream):
    before = current_stream(stream.device), current_stream()
    set_stream(stream)
    try:
        yield
    finally:
        for one in before:
            set_stream(one)


def sync(what, *streams):
    driver.refuse_in_a_capture(what)
    _note_sync(what)
    if process.sync_mode == "error":
        raise RuntimeError(f"{SYNC_MESSAGE} ({what})")
    for stream in streams:
        _complete(dict(stream.clock))


def _note_sync(what):
    seen.syncs.append(seen.now(what))
    if process.sync_mode == "warn":
        warnings.warn(f"{SYNC_MESSAGE} ({what})", stacklevel=1)


def _complete(clock):
    with lock:
        for stream, count in clock.items():
            done[stream] = max(done[stream], count)
        for arrival in list(arrivals):
            if done[arrival.stream] >= arrival.count:
                arrival.arrive()
