"""Logs the norms of an update's gradients, and how far the update moves the weights."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from .._utils.arguments import checked_flag, checked_steps
from .._utils.tensors import cuda
from .._utils.tensors import private as internals
from ..hooks.callback import Logs
from ..values.keys import NON_FINITE
from .copies import not_yet_logged
from .monitor import NO_MODEL
from .parameters import (
    CHUNK,
    NormMonitor,
    chunks_of,
    local_part,
    log_roots,
    meeting_device,
    shares_of,
    squares_of,
    summed,
    torch_parameters,
    why_no_norms,
)

if TYPE_CHECKING:
    import torch
    from torch import Tensor

_WEIGHTS_COPIED = 2**23


class _Gradients(NamedTuple):
    names: list[str]
    squares: Tensor
    non_finite: Tensor


class GradientMonitor(NormMonitor):
    """Logs the true gradients of an update: accumulated, unscaled and not yet clipped.

    | Key | Meaning |
    |---|---|
    | `grad/norm` | The L2 norm of all gradients, each as its own optimizer gets it |
    | `grad_norm/<layer>` | That of one module's own parameters |
    | `grad/non_finite` | How many of their values are NaN or inf |
    | `grad/update_ratio` | The norm of the weights' change, over that of the weights; 1 from zero |

    Args:
        every: It measures each update whose step is a multiple of this.
        per_layer: Whether to log each layer's norm.
        update_ratio: Whether to log the ratio, which holds a copy of the weights over an update.
            Of more than 8 million weights it copies an even sample of that many.
    """

    prefixes = ("grad/", "grad_norm/")
    not_copied = ("_before", "_gradients", "_layers")

    def __init__(self, every: int = 10, *, per_layer: bool = True, update_ratio: bool = True):
        self._every = checked_steps("every", every)
        self._per_layer = checked_flag("per_layer", per_layer)
        self._update_ratio = checked_flag("update_ratio", update_ratio)
        self._before: dict[str, tuple[Tensor, Tensor]] = {}  # Each parameter, and its copy.
        self._gradients: list[_Gradients] = []  # One for each optimizer of the update.
        self._is_sharded, self._stride = False, 1
        self._layers: tuple[list[str], list[str], Tensor] | None = None
        self._measured: int | None = None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._before, self._gradients, self._layers, self._measured = {}, [], None, None
        if self.loop.model is None:
            self.warn_once(NO_MODEL)
        internals.verify_wrappers(self.loop.model)

    def on_gradients(self) -> None:
        loop = self.loop
        if (loop.step + 1) % self._every:
            return
        self._measured = loop.step + 1
        if why := why_no_norms(self.running_fit):
            return self.warn_once(why)
        if not (named := self._parameters_of_the_update()):
            return
        given = [summed(parameter.grad) for parameter in named.values()]
        shares = shares_of(given, named.values(), self.running_fit)
        grads = list(map(local_part, given))
        found = _Gradients(list(named), squares_of(grads, shares), _non_finite(grads, shares))
        self._gradients = [*(g for g in self._gradients if not named.keys() >= {*g.names}), found]
        self._is_sharded = shares is not None
        if self._update_ratio and (new := [n for n in named if n not in self._before]):
            if not self._before:
                self._stride = _stride_for(sum(local_part(one).numel() for one in named.values()))
            copies = internals.products([self._sample(named[name]) for name in new], 1)
            self._before |= {n: (named[n], copy) for n, copy in zip(new, copies, strict=True)}

    def on_update(self) -> None:
        loop, gradients, before = self.loop, self._gradients, self._before
        self._gradients, self._before = [], {}
        if gradients:
            self._log_norms(gradients)
        if before:
            self._log_update_ratio(*zip(*before.values(), strict=True))
        if self._measured is None and loop.step % self._every == 0:
            self._measured = loop.step
            if not self.running_fit.host.lacks:  # The fit has said why.
                self.warn_once(
                    "sees no gradients, so it logs nothing. Call your CallbackList's "
                    "on_gradients() between loss.backward() and optimizer.step()."
                )

    def _parameters_of_the_update(self) -> dict[str, Tensor]:
        """With several optimizers, the others' gradients may be stale, or a by-product."""
        named = {n: p for n, p in torch_parameters(self.loop.model).items() if p.grad is not None}
        groups = getattr(self.running_fit.next_optimizer, "param_groups", ())
        own = {id(parameter) for group in groups for parameter in group["params"]}
        # A sharding optimizer holds other tensors than the model does.
        return {name: p for name, p in named.items() if id(p) in own} or named

    def _log_norms(self, gradients: Sequence[_Gradients]) -> None:
        import torch

        parameters, squares, count = gradients[0]
        if len(gradients) > 1:
            latest = {n: s for g in gradients for n, s in zip(g.names, g.squares, strict=True)}
            parameters = list(latest)
            squares = torch.stack([square.to(squares.device) for square in latest.values()])
            count = sum((one.non_finite.to(squares.device) for one in gradients[1:]), count)
        names, sums = ["grad/norm"], squares.sum()[None]
        if self._per_layer:
            layers, indices = self._layers_of(parameters, squares.device)
            by_layer = squares.new_zeros(len(layers)).index_add_(0, indices, squares)
            names, sums = [*names, *layers], torch.cat([sums, by_layer])
        log_roots(self.running_fit, names, sums, self._is_sharded)
        counts = not_yet_logged(self.running_fit, {NON_FINITE: count})
        self.running_fit.log(counts, "sum" if self._is_sharded else "max")

    def _log_update_ratio(self, parameters: Sequence[Tensor], copies: Sequence[Tensor]) -> None:
        shares = shares_of(parameters, parameters, self.running_fit)
        weights = squares_of(copies, shares).sum()[None] * self._stride
        internals.subtract_in_place(copies, list(map(self._sample, parameters)))
        change = squares_of(copies, shares).sum()[None] * self._stride
        log_roots(self.running_fit, ["grad/update_ratio"], change, shares is not None, weights)

    def _sample(self, parameter: Tensor) -> Tensor:
        part = local_part(parameter)
        if self._stride == 1:
            return part
        sample = part.reshape(-1)[:: self._stride]
        return sample if part.is_contiguous() else sample.clone()  # Or it keeps a whole copy alive.

    def _layers_of(self, names: list[str], device: torch.device) -> tuple[list[str], Tensor]:
        if self._layers is None or self._layers[0] != names:
            import torch

            layers: dict[str, int] = {}
            keys = (f"grad_norm/{name.rpartition('.')[0] or name}" for name in names)
            indices = torch.tensor(
                [layers.setdefault(key, len(layers)) for key in keys], device="cpu"
            )
            indices = cuda.pinned(indices) if device.type == "cuda" else indices
            self._layers = (names, list(layers), indices.to(device, non_blocking=True))
        return self._layers[1], self._layers[2]


def _stride_for(weights: int) -> int:
    """One that shares no factor with a usual width, so that it meets every column."""
    least = -(-weights // _WEIGHTS_COPIED) or 1
    return next(stride for stride in itertools.count(least) if math.gcd(stride, 30) == 1)


def _non_finite(grads: Sequence[Tensor], shares: Sequence[float] | None) -> Tensor:
    """Joins small tensors, so that the number of operations goes by their size."""
    import torch

    buckets: dict[tuple[torch.device, torch.dtype, float], list[list[Tensor]]] = {}
    sizes: dict[tuple[torch.device, torch.dtype, float], int] = {}
    whole = zip(grads, shares or [1] * len(grads), strict=True)
    for grad, share in ((chunk, share) for one, share in whole for chunk in chunks_of(one)):
        kind = (grad.device, grad.dtype, share)
        sizes[kind] = sizes.get(kind, CHUNK) + grad.numel()
        if sizes[kind] > CHUNK or kind not in buckets:
            buckets.setdefault(kind, []).append([])
            sizes[kind] = grad.numel()
        buckets[kind][-1].append(grad)
    counts, device = [], meeting_device(grads)
    for (_, _, share), parts in buckets.items():
        for part in parts:
            # Zero times a value is zero, unless the value is NaN or inf.
            count = torch.count_nonzero(internals.flattened(part) * 0)
            counts.append((count if share == 1 else count * share).to(device, non_blocking=True))
    return sum(counts[1:], counts[0])
