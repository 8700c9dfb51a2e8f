"""The state of the process and of each thread, and the calls that CUDA refuses."""

import os
import threading
import types

import torch

from . import seen

COUNT = 2
_RELAXED = 2
lock = threading.RLock()
process = types.SimpleNamespace(pid=os.getpid(), has_started=False, graph=None, sync_mode="default")
os.register_at_fork(after_in_child=lock._at_fork_reinit)


class _Thread(threading.local):
    device, is_relaxed, is_unwatched = 0, False, False

    def __init__(self):
        self.streams = {}


thread = _Thread()


def is_forked():
    return os.getpid() != process.pid


def use(index):
    if is_forked() and process.has_started:
        raise RuntimeError("CUDA error: initialization error (a forked process)")
    process.has_started = True
    if index not in seen.contexts:
        seen.contexts[index] = seen.now(f"context on cuda:{index}")


def refuse_in_a_capture(what):
    """A capture in global mode forbids some calls to every thread that is not relaxed."""
    graph = process.graph
    if graph is None or thread.is_relaxed:
        return
    if graph.mode == "global" or graph.thread is threading.current_thread():
        graph.broken_by = seen.now(what)
        raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing ({what})")


def exchange_capture_mode(mode):
    thread.is_relaxed = mode._obj.value == _RELAXED


def index_of(device):
    """None for a device that is no GPU."""
    if isinstance(device, int):
        return device
    device = torch.device("cuda" if device is None else device)
    if device.type != "cuda":
        return None
    return thread.device if device.index is None else device.index


def set_device(device):
    thread.device = index_of(device)
    use(thread.device)


class OnDevice:
    """As in torch, leaving it opens no context on the device that the thread goes back to."""

    def __init__(self, device):
        self.idx = index_of(device)

    def __enter__(self):
        self._before = thread.device
        if self.idx is not None and self.idx >= 0:
            set_device(self.idx)

    def __exit__(self, *error):
        thread.device = self._before
