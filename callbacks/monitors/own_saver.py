"""Lets a user's `saver` write a checkpoint, on every rank and under one name."""

import os
import sys
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from .._utils.problems import describe, is_permanent
from .checkpoint_files import CheckpointFiles


def checked_saver(argument: str, saver: Any) -> Any:
    if not callable(getattr(saver, "save", None)):
        raise TypeError(f"{argument}={saver!r} has no save(path, step). Give it that method.")
    return saver


def save_with(
    saver: Any, folder: Path, name: str, step: int, files: CheckpointFiles | None, world_size: int
) -> list[Path]:
    """Returns what it has written, on rank 0, which alone has `files`."""
    group = sys.modules.get("torch.distributed") if world_size > 1 else None
    group = group if group is not None and group.is_initialized() else None
    names = [name if files is None else files.make_room(name, step)]
    if group is not None:
        group.broadcast_object_list(names)
    try:
        result = saver.save(os.fspath(folder / names[0]), step)
        if isinstance(result, Future):  # Until it is done, the one before must be kept.
            result.result()
    except BaseException as error:
        if files is not None:
            files.remove_unfinished(names[0])
        if isinstance(error, Exception) and not is_permanent(error):
            raise RuntimeError(describe(error)) from error  # Libraries wrap a disk's faults.
        raise
    if group is not None:
        group.barrier()
    return [] if files is None else files.add(names[0], step)
