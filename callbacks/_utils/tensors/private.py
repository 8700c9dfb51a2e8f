"""What torch has no public call for."""

import sys
from collections.abc import Sequence
from typing import Any

from ..frames import callers
from ..libraries import Library
from ..modules import loaded

TORCH = Library("torch", ("torch",), "2.4", "2.13")

_MODULE_CALL = ("torch.nn.modules.module", "_call_impl")


def _torch() -> Any:
    return sys.modules["torch"]


def norms(tensors: Sequence[Any], **options: Any) -> list[Any]:
    return list(_torch()._foreach_norm(list(tensors), 2, **options))


def products(tensors: Sequence[Any], factors: float | list[float]) -> list[Any]:
    return list(_torch()._foreach_mul(list(tensors), factors))


def subtract_in_place(tensors: Sequence[Any], others: Sequence[Any]) -> None:
    _torch()._foreach_sub_(list(tensors), list(others))


def flattened(tensors: Sequence[Any]) -> Any:
    return _torch()._utils._flatten_dense_tensors(tensors)


def is_profiling() -> bool:
    return bool(_torch()._C._autograd._profiler_enabled())


def is_recomputing() -> bool:
    """Whether activation checkpointing runs a forward pass again, inside the backward pass."""
    torch = loaded("torch")
    if torch is None or torch._C._current_graph_task_id() == -1:
        return False
    for module, function in callers():
        if module.startswith("torch.autograd") and function == "_engine_run_backward":
            break  # Only a backward hook lies between.
        if "checkpoint" in module or (module, function) == _MODULE_CALL:
            return True
    return False


def default_store() -> Any:
    return _torch().distributed.distributed_c10d._get_default_store()


def shared_storage(size: int) -> Any:
    return _torch().UntypedStorage._new_shared(size)


def is_view(tensor: Any) -> bool:
    return tensor._base is not None


def end_workers(loader_iterator: Any) -> None:
    loader_iterator._shutdown_workers()


def uncompiled_module(model: Any) -> Any:
    return getattr(model, "_orig_mod", model)


def is_compiled(module: Any) -> bool:
    return "_orig_mod" in module._modules or module._compiled_call_impl is not None


def unscales_in_its_step(optimizer: Any) -> bool:
    return bool(getattr(optimizer, "_step_supports_amp_scaling", False))
