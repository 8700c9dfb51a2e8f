"""`GradientMonitor`."""

from collections.abc import Sequence
from typing import Any

from .._internals import torch as internals
from .._utils.arguments import checked_flag, checked_steps
from ..hooks.callback import Logs
from .monitor import NO_MODEL
from .parameters import (
    NormMonitor,
    local_part,
    log_roots,
    meeting_device,
    shares_of,
    squares_of,
    torch_parameters,
)

_ELEMENTS_AT_ONCE = 2**24


class GradientMonitor(NormMonitor):
    """Logs the true gradients of an update: accumulated, unscaled and not yet clipped.

    | Key | Meaning |
    |---|---|
    | `grad/norm` | The L2 norm of all gradients |
    | `grad_norm/<layer>` | That of one module's own parameters |
    | `grad/non_finite` | How many of their values are NaN or inf |
    | `grad/update_ratio` | The norm of the weights' change, over the norm of the weights |

    Args:
        every: It measures each update whose step is a multiple of this.
        per_layer: Whether to log each layer's norm.
        update_ratio: Whether to log the ratio, which holds a copy of the weights over an update.
    """

    _prefixes = ("grad/", "grad_norm/")
    not_copied = ("_before", "_layers")

    def __init__(self, every: int = 10, *, per_layer: bool = True, update_ratio: bool = True):
        self._every = checked_steps("every", every)
        self._per_layer = checked_flag("per_layer", per_layer)
        self._update_ratio = checked_flag("update_ratio", update_ratio)
        self._before: tuple[list[Any], list[Any], list[float] | None] | None = None
        self._layers: tuple[list[str], list[str], Any] | None = None
        self._measured: int | None = None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._before = self._layers = self._measured = None
        if self.loop.model is None:
            self.warn_once(NO_MODEL)

    def on_gradients(self) -> None:
        loop = self.loop
        if (loop.step + 1) % self._every:
            return
        import torch

        self._measured = loop.step + 1
        named = {n: p for n, p in torch_parameters(loop.model).items() if p.grad is not None}
        if not named:
            return
        given = [parameter.grad for parameter in named.values()]
        shares = shares_of(given, loop.model, loop.world_size)
        grads = list(map(local_part, given))
        squares = squares_of(grads, shares)
        names, sums = ["grad/norm"], squares.sum()[None]
        if self._per_layer:
            layers, indices = self._layers_of(list(named), squares.device)
            by_layer = squares.new_zeros(len(layers)).index_add_(0, indices, squares)
            names, sums = [*names, *layers], torch.cat([sums, by_layer])
        log_roots(self.running_fit, names, sums, shares is not None)
        count = {"grad/non_finite": _non_finite(grads, shares)}
        self.running_fit.log(count, "max" if shares is None else "sum")
        if self._update_ratio and self._before is None:
            parameters = list(named.values())
            copies = internals.products(list(map(local_part, parameters)), 1)
            self._before = (parameters, copies, shares)

    def on_update(self) -> None:
        loop, before, self._before = self.loop, self._before, None
        if before is not None:
            parameters, copies, shares = before
            weights = squares_of(copies, shares).sum()[None]
            internals.subtract_in_place(copies, list(map(local_part, parameters)))
            change = squares_of(copies, shares).sum()[None]
            log_roots(self.running_fit, ["grad/update_ratio"], change, shares is not None, weights)
        elif self._measured is None and loop.step % self._every == 0:
            self._measured = loop.step
            if not self.running_fit.host.lacks:  # The fit has said why.
                self.warn_once("sees no gradients. Call hooks.on_gradients() before each update.")

    def _layers_of(self, names: list[str], device: Any) -> tuple[list[str], Any]:
        if self._layers is None or self._layers[0] != names:
            import torch

            layers: dict[str, int] = {}
            keys = (f"grad_norm/{name.rpartition('.')[0] or name}" for name in names)
            indices = torch.tensor([layers.setdefault(key, len(layers)) for key in keys])
            indices = indices.pin_memory() if device.type == "cuda" else indices
            self._layers = (names, list(layers), indices.to(device, non_blocking=True))
        return self._layers[1], self._layers[2]


def _non_finite(grads: Sequence[Any], shares: Sequence[float] | None) -> Any:
    """Joins small tensors, so that the number of operations goes by their size."""
    import torch

    buckets: dict[Any, list[list[Any]]] = {}
    sizes: dict[Any, int] = {}
    for grad, share in zip(grads, shares or [1] * len(grads), strict=True):
        kind = (grad.device, grad.dtype, share)
        sizes[kind] = sizes.get(kind, _ELEMENTS_AT_ONCE) + grad.numel()
        if sizes[kind] > _ELEMENTS_AT_ONCE or kind not in buckets:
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
