"""Checks that work alike on a real GPU and on the simulated ones."""

import collections
import contextlib
import gc
import threading
import warnings
from pathlib import Path

import pytest
import torch

import callbacks
from tests.support.simulated_cuda.seen import caller

IS_SIMULATED = hasattr(torch.cuda, "is_simulated")
PACKAGE = str(Path(callbacks.__file__).parent)


@contextlib.contextmanager
def no_sync():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@contextlib.contextmanager
def counting_syncs():
    """This thread's, by the line that asks for each."""
    found, thread, show = collections.Counter(), threading.current_thread(), warnings.showwarning

    def note(message, *details):
        if "called a synchronizing CUDA operation" not in str(message):
            show(message, *details)
        elif threading.current_thread() is thread:
            found[caller(2)] += 1

    warnings.showwarning = note
    torch.cuda.set_sync_debug_mode("warn")
    try:
        yield found
    finally:
        torch.cuda.set_sync_debug_mode("default")
        warnings.showwarning = show


def ours(syncs):
    return {where: count for where, count in syncs.items() if where.startswith(PACKAGE)}


def keep_busy():
    """Queues about 0.2 ms of work, so that the device runs behind the loop."""
    torch.cuda._sleep(400_000)


def forked_worker_lives():
    """The worker collects garbage, as any does before long."""
    loader = torch.utils.data.DataLoader(
        [1], num_workers=1, collate_fn=lambda _: gc.collect(), multiprocessing_context="fork"
    )
    try:
        return len(list(loader)) == 1
    except RuntimeError as error:
        assert "DataLoader worker" in str(error)
        return False


def skip_if_simulated(why):
    if IS_SIMULATED:
        pytest.skip(f"needs a real GPU: {why}")
