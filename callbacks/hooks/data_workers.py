"""Lets a step end after a signal to all of a job's processes, which would kill a loader's workers.

SLURM and torchrun both send it so. A forked worker of torch's `DataLoader` gets a handler that
looks at one byte of shared memory. A spawned one cannot be reached, and dies.
"""

import mmap
import os
import signal
import traceback
from pathlib import PurePath

from .._utils.tensors.private import after_worker_signal_handlers, verify_worker_signal_handlers
from .._utils.threads import reset_after_fork

# How many of this process's fits save on a signal. None until there is a `CheckpointSaver`.
_saving_fits: mmap.mmap | None = None


def prepare() -> None:
    """Before the fit, since a loop may start its workers before any hook."""
    global _saving_fits
    verify_worker_signal_handlers()
    if _saving_fits is None:
        _saving_fits = mmap.mmap(-1, 1)


def keep_alive(is_wanted: bool) -> None:
    """At other times they must obey SIGTERM, with which Python ends them at its exit."""
    prepare()
    assert _saving_fits is not None
    _saving_fits[0] = max(_saving_fits[0] + (1 if is_wanted else -1), 0)


def ignore_deaths() -> None:
    """torch's handler would raise wherever the main thread is, as in the middle of the save."""
    handler = signal.getsignal(signal.SIGCHLD) if hasattr(signal, "SIGCHLD") else None
    if getattr(handler, "__module__", "").startswith("torch."):
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def has_raised(error: BaseException) -> bool:
    """Whether it came while the loop was waiting for a loader's batch."""
    files = (PurePath(call.filename) for call in traceback.extract_tb(error.__traceback__))
    return any(file.match("torch/utils/data/dataloader.py") for file in files)


def _in_a_forked_child() -> None:
    global _saving_fits
    if (of_the_parent := _saving_fits) is None:
        return
    _saving_fits = mmap.mmap(-1, 1)

    def handle(number: int, frame: object) -> None:
        if number == signal.SIGTERM and not of_the_parent[0]:
            os._exit(0)  # As torch's handler does for the parent's signal.

    def install() -> None:
        signal.signal(signal.SIGTERM, handle)
        if signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL:
            signal.signal(signal.SIGUSR1, handle)

    after_worker_signal_handlers(install)


reset_after_fork(_in_a_forked_child)
