"""How the training libraries say that they have split a job."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._utils.modules import loaded
from .._utils.ranks import current_rank

if TYPE_CHECKING:
    from transformers import Trainer

    from ..hooks.meshes import Mesh


def mesh_of_strategy(strategy: object) -> Mesh | None:
    """In Lightning and Fabric, `ModelParallelStrategy` has one."""
    try:
        return getattr(strategy, "device_mesh", None)
    except RuntimeError:  # Its processes are not launched yet.
        return None


def mesh_of_accelerate() -> Mesh | None:
    state = loaded("accelerate.state")
    if state is None or not state.is_initialized():
        return None
    if (config := getattr(state.AcceleratorState(), "parallelism_config", None)) is None:
        return None
    return _sizes(config.cp_size * getattr(config, "sp_size", 1), config.tp_size)


def mesh_of_trainer(trainer: Trainer) -> Mesh | None:
    """transformers also knows of DeepSpeed's tensor parallelism. Older versions have none."""
    cp, sp, tp = (getattr(trainer, f"get_{n}_size", lambda: 1)() for n in ("cp", "sp", "tp"))
    return _sizes(cp * sp, tp)


def _sizes(context: int, tensor: int) -> Mesh | None:
    """In Accelerate's order. With neither, the model may have been split by hand."""
    if context * tensor == 1:
        return None
    return {"dp": current_rank()[1] // (context * tensor), "cp": context, "tp": tensor}
