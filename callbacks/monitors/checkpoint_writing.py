"""Writes one checkpoint: in the host's format, as a plain dict, or with a user's `saver`.

Every rank takes part. Rank 0 alone has `files`, chooses the name, and gets the paths back.
"""

import os
import sys
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path
from types import ModuleType
from typing import Any

from .._utils.problems import describe, is_permanent
from .._utils.tensors.private import uncompiled_module
from ..hooks.fit import Fit
from ..hooks.training_loop import TrainingLoop
from .checkpoint_files import CheckpointFiles


def checked_saver(argument: str, saver: Any) -> Any:
    if not callable(getattr(saver, "save", None)):
        raise TypeError(f"{argument}={saver!r} has no save(path, step). Give it that method.")
    return saver


def check_that_it_saves_all(fit: Fit) -> None:
    if fit.layout.split.pipeline > 1 and not _has_a_format(fit):
        raise ValueError(
            "CheckpointSaver would save only rank 0's stages of this pipeline. Pass a saver= whose "
            "save(path, step) writes every rank's, as torch.distributed.checkpoint does."
        )


def save_with(
    fit: Fit, saver: Any, folder: Path, name: str, files: CheckpointFiles | None
) -> list[Path]:
    """It writes in place, since a format may hold its own path."""
    step, group = fit.progress.step, _group_of(fit)
    name = _from_rank_0(group, name if files is None else files.reserve(name))
    try:
        result = saver.save(os.fspath(folder / name), step)
        if isinstance(result, Future):  # Until it is done, the one before must be kept.
            result.result()
        if group is not None:
            group.barrier()
    except BaseException as error:
        if files is not None:
            files.remove_unfinished(name)
        if isinstance(error, Exception) and not is_permanent(error):
            raise RuntimeError(describe(error)) from error  # Libraries wrap a disk's faults.
        raise
    return [] if files is None else files.add(name, step)


def save_through_a_draft(
    fit: Fit, extra: Mapping[str, Any], folder: Path, name: str, files: CheckpointFiles | None
) -> list[Path]:
    draft = f".draft-{name}" if files is None else files.draft
    if _has_a_format(fit) and fit.world_size > 1:  # Any rank may write a part.
        group = _group_of(fit)
        draft = f".draft-{name}" if group is None else _from_rank_0(group, draft)
        (folder / draft).mkdir(parents=True, exist_ok=True)
    elif files is not None:
        (folder / draft).mkdir(parents=True, exist_ok=True)
    try:
        if not fit.host.save_checkpoint(folder / draft / name):
            _write_plain(fit, extra, folder / draft / name)
        return [] if files is None else files.adopt(folder / draft, name, fit.progress.step)
    finally:
        if files is not None:
            files.discard(draft)


def can_save_alone(fit: Fit) -> bool:
    """Whether this rank can write a plain dict while the others are elsewhere."""
    if fit.rank or _has_a_format(fit):
        return False
    model = fit.host.model
    kinds = {type(part).__name__ for part in (*model.modules(), *fit.host.optimizers)}
    return not (
        _is_sharded(model) or kinds & {"FullyShardedDataParallel", "ZeroRedundancyOptimizer"}
    )


def _has_a_format(fit: Fit) -> bool:
    return type(fit.host).save_checkpoint is not TrainingLoop.save_checkpoint


def _is_sharded(model: Any) -> bool:
    return any(hasattr(parameter, "placements") for parameter in model.parameters())


def _group_of(fit: Fit) -> ModuleType | None:
    group = sys.modules.get("torch.distributed") if fit.world_size > 1 else None
    return group if group is not None and group.is_initialized() else None


def _from_rank_0(group: ModuleType | None, name: str) -> str:
    names = [name]
    if group is not None:
        group.broadcast_object_list(names)
    return names[0]


def _write_plain(fit: Fit, extra: Mapping[str, Any], path: Path) -> None:
    import torch

    fit.host.prepare_model()
    model, optimizers = uncompiled_module(fit.host.model), fit.host.optimizers
    if isinstance(model, torch.nn.parallel.DistributedDataParallel):
        model = model.module
    if _is_sharded(model):
        from torch.distributed.checkpoint import state_dict as sharded

        whole = sharded.StateDictOptions(full_state_dict=True, cpu_offload=True)
        weights = sharded.get_model_state_dict(model, options=whole)
        states = [sharded.get_optimizer_state_dict(model, one, options=whole) for one in optimizers]
    else:
        weights, states = model.state_dict(), [one.state_dict() for one in optimizers]
    checkpoint = {name: part.state_dict() for name, part in extra.items()}
    checkpoint["callbacks"] = fit.state_dict()
    if fit.rank == 0:
        torch.save({"model": weights, "optimizers": states, **checkpoint}, path)
