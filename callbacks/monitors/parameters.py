"""A model's trainable parameters, and sums of squares that are right when they are sharded."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._utils.modules import loaded
from .._utils.tensors import private as internals
from .._utils.tensors.devices import widest_float
from .._utils.tensors.scalars import is_tensor
from ..hooks.fit import Fit
from ..values.keys import OVER, SQUARES
from ..values.scalars.rows import Rows
from .copies import copies_in, not_yet_logged
from .writing_monitor import WritingMonitor

if TYPE_CHECKING:
    import torch
    from torch import Tensor

# What is computed on a tensor's every value is done for this many at a time.
CHUNK = 2**21
# Megatron and DeepSpeed set it on the plain tensors that they split over tensor-parallel ranks.
_IS_SPLIT = "tensor_model_parallel"


def named_parameters(model: Any) -> dict[str, Any]:
    """Of a torch, Keras or Paddle model."""
    if hasattr(model, "trainable_weights"):
        return {weight.path: weight.value for weight in model.trainable_weights}
    found = model.named_parameters() if hasattr(model, "named_parameters") else ()
    return {
        internals.bare_layer_name(name): parameter
        for name, parameter in found
        if getattr(parameter, "requires_grad", None) or getattr(parameter, "trainable", False)
        if type(parameter).__name__ != "UninitializedParameter"
    }


def torch_parameters(model: object) -> dict[str, Tensor]:
    if not hasattr(model, "named_parameters"):  # On JAX, Keras's weights may not be readable.
        return {}
    return {name: p for name, p in named_parameters(model).items() if is_tensor(p)}


def flat_shard_count(model: Any) -> int:
    """Over how many ranks the first FSDP has spread the model's plain tensors."""
    fsdp = getattr(loaded("torch.distributed.fsdp"), "FullyShardedDataParallel", ())
    for module in model.modules() if fsdp and hasattr(model, "modules") else ():
        if isinstance(module, fsdp):
            return 1 if module.sharding_strategy.name == "NO_SHARD" else int(module.world_size)
    return 1


def local_part(tensor: Tensor) -> Tensor:
    tensor = tensor.detach()
    tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    return tensor.coalesce().values() if tensor.is_sparse else tensor


def summed(grad: Any) -> Tensor:
    """Under sequence parallelism each rank has one term of some gradients. It is a collective."""
    is_term = any(placement.is_partial() for placement in getattr(grad, "placements", ()))
    return grad.detach().full_tensor() if is_term else grad  # type: ignore[no-any-return]


def shares_of(
    tensors: Sequence[Tensor], parameters: Iterable[Tensor], fit: Fit
) -> list[float] | None:
    """What each tensor's sum counts for in a sum over all ranks. None if each rank holds all.

    The tensors are the parameters themselves, or their gradients.
    """
    flat, (stages, _, across) = flat_shard_count(fit.host.model), fit.layout.split
    shards = [
        math.prod(t.device_mesh.size(d) for d, p in enumerate(t.placements) if not p.is_replicate())
        if hasattr(t, "placements") and hasattr(t, "device_mesh")
        else flat * (across if getattr(parameter, _IS_SPLIT, False) else 1)
        for t, parameter in zip(tensors, parameters, strict=True)
    ]
    return [n * stages / fit.world_size for n in shards] if max(shards) * stages > 1 else None


def meeting_device(tensors: Sequence[Tensor]) -> torch.device:
    """Where results of several devices are joined. A move to the CPU would have to wait."""
    return next((tensor for tensor in tensors if not tensor.is_cpu), tensors[0]).device


def squares_of(tensors: Sequence[Tensor], shares: Sequence[float] | None) -> Tensor:
    """Each tensor's sum of squares, as one vector. It takes a few fused operations."""
    import torch

    device = meeting_device(tensors)
    exact = widest_float(device)
    alike: dict[tuple[torch.device, torch.dtype], list[int]] = {}
    for index, tensor in enumerate(tensors):
        alike.setdefault((tensor.device, tensor.dtype), []).append(index)
    norms: list[Any] = [None] * len(tensors)
    for (_, dtype), indices in alike.items():
        # A norm in 16 bits would round, or overflow.
        options = {"dtype": torch.float32} if dtype.itemsize < 4 else {}
        own = [tensors[index] for index in indices]
        if options and own[0].is_cpu:  # There, that would make a wider copy of each whole tensor.
            own = [_norms_of_chunks(one) if one.numel() > CHUNK else one for one in own]
        found = internals.norms(own, **options)
        for index, norm in zip(indices, found, strict=True):
            norms[index] = norm if len(alike) == 1 else norm.to(device, exact, non_blocking=True)
    if shares is not None:
        norms = internals.products(norms, [share**0.5 for share in shares])
    return torch.stack(norms).to(exact).square()


def _norms_of_chunks(tensor: Tensor) -> Tensor:
    import torch

    return torch.stack(internals.norms(chunks_of(tensor), dtype=torch.float32))


def chunks_of(tensor: Tensor) -> list[Tensor]:
    return list(tensor.reshape(-1).split(CHUNK)) if tensor.numel() > CHUNK else [tensor]


def why_no_norms(fit: Fit) -> str | None:
    """What follows the monitor's name in a warning, if the whole model's cannot be known."""
    if not (parameters := list(torch_parameters(fit.host.model).values())):
        return None
    if any(hasattr(one, "ds_id") for one in parameters):  # They are empty between their passes.
        return (
            "logs nothing under ZeRO 3, where a rank holds no whole parameter. Use ZeRO 2, or FSDP."
        )
    if fit.layout.split.tensor > 1 and not any(
        hasattr(one, "placements") or hasattr(one, _IS_SPLIT) for one in fit.host.model.parameters()
    ):
        return (
            "logs nothing, since it cannot tell which weights tensor parallelism has split. "
            f"Make them DTensors, or set {_IS_SPLIT} = True on each."
        )
    if fit.world_size > 1 and not fit.merges_ranks and shares_of(parameters, parameters, fit):
        return "logs nothing, since the model is split over ranks whose values are kept apart."
    return None


def log_roots(
    fit: Fit, names: Sequence[str], squares: Tensor, is_sharded: bool, over: Tensor | None = None
) -> dict[str, Tensor]:
    """Logs the root of each of `squares`, or of `squares / over`, and returns those that it has.

    Shards are summed first, so their roots come later, from `NormMonitor`.
    """
    if not is_sharded:
        roots = (squares if over is None else _ratio(squares, over)).sqrt()
        named = dict(zip(names, roots.unbind(), strict=True))
        fit.log(not_yet_logged(fit, named), "mean", 1.0)
        return named
    for prefix, sums in ((SQUARES, squares), (OVER, over)):
        if sums is not None:
            named = {prefix + name: one for name, one in zip(names, sums, strict=True)}
            fit.log(not_yet_logged(fit, named), "sum")
    return {}


def _ratio(squares: Any, over: Any) -> Any:
    """Over zero it is 1, or 0 for zero: a model that starts at zero has not diverged."""
    where: Any = np.where if isinstance(over, np.ndarray) else sys.modules["torch"].where
    return where(over == 0, squares > 0, squares / over)


class NormMonitor(WritingMonitor):
    """Takes the roots for `log_roots` on rank 0, once the ranks' sums are merged."""

    works_when = "written"
    prefixes: tuple[str, ...]

    @property
    def observes_rows(self) -> bool:
        return self.running_fit.progress.training and self.loop.world_size > 1

    def observe_rows(self, rows: Rows) -> None:
        copies = copies_in(self.running_fit, NormMonitor)
        first = next(one for one in copies if one.prefixes == self.prefixes)
        sums, write = rows.private, self.log_at if first is self else self.write_own
        for key in sums.keys:
            if (name := key.removeprefix(SQUARES)).startswith(self.prefixes):
                (steps, squares), over = sums.curve(key), sums.curve(OVER + name).values
                with np.errstate(all="ignore"):
                    write(steps, {name: np.sqrt(_ratio(squares, over) if len(over) else squares)})
