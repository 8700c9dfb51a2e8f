"""Logs the norms and histograms of a model's weights."""

from typing import Any

from .._utils.arguments import checked_steps
from .._utils.tensors.foreign import sum_of_squares
from .._utils.tensors.private import verify_wrappers
from .._utils.tensors.scalars import is_tensor
from ..compat.tensorflow.own_writer import Folder
from ..hooks.callback import Logs
from ..values.histogram import Histogram
from .copies import not_yet_logged
from .monitor import NO_MODEL
from .parameters import (
    NormMonitor,
    flat_shard_count,
    local_part,
    log_roots,
    named_parameters,
    shares_of,
    squares_of,
    why_no_norms,
)


class WeightSummary(NormMonitor):
    """Logs the trainable parameters after an update.

    | Key | Meaning |
    |---|---|
    | `weights/<parameter>` | Its histogram |
    | `weight_norm/<parameter>` | Its L2 norm |
    | `weight_norm/all` | The norm of them all |

    Args:
        every: It logs at each step that is a multiple of this.
        bins: The histograms' bins. None logs the norms alone. For a histogram, a DTensor is
            gathered, so every rank needs this callback.
        working_dir: It also writes there, by itself.
    """

    prefixes = ("weight_norm/",)

    def __init__(
        self, every: int = 500, *, bins: int | None = 64, working_dir: Folder = None
    ) -> None:
        self._every = checked_steps("every", every)
        self._bins = bins
        if bins is not None:
            Histogram([], bins)
        self.write_also_to("working_dir", working_dir)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if self.loop.model is None:
            self.warn_once(NO_MODEL)
        verify_wrappers(self.loop.model)

    def on_update(self) -> None:
        if not self.running_fit.has_reached_multiple(self._every):
            return
        named = named_parameters(self.loop.model)
        if why := why_no_norms(self.running_fit):
            self.warn_once(why)
        elif named:
            self._log_norms(named)
            if self._bins is not None:
                self._log_histograms(named, self._bins)

    def _log_norms(self, named: dict[str, Any]) -> None:
        names, tensors = [f"weight_norm/{name}" for name in (*named, "all")], list(named.values())
        if not is_tensor(tensors[0]):
            tensors = [t.detach() if hasattr(t, "detach") else t for t in tensors]
            sums = list(map(sum_of_squares, tensors))
            self._log({n: s**0.5 for n, s in zip(names, [*sums, sum(sums)], strict=True)})
            return
        import torch

        shares = shares_of(tensors, tensors, self.running_fit)
        squares = squares_of(list(map(local_part, tensors)), shares)
        squares = torch.cat([squares, squares.sum()[None]])
        self.write_own(
            self.loop.step, log_roots(self.running_fit, names, squares, shares is not None)
        )

    def _log_histograms(self, named: dict[str, Any], bins: int) -> None:
        if flat_shard_count(self.loop.model) > 1:
            self.warn_once(
                "logs no histograms under FullyShardedDataParallel. To get them, shard the model "
                "with FSDP2's fully_shard()."
            )
            return
        histograms = {}
        for name, tensor in named.items():
            if is_tensor(tensor) and hasattr(tensor, "placements"):
                # One at a time, since all might not fit.
                self._log({f"weights/{name}": Histogram(tensor.detach().full_tensor(), bins)})
            else:
                histograms[f"weights/{name}"] = Histogram(tensor, bins)
        self._log(histograms)

    def _log(self, values: dict[str, Any]) -> None:
        self.loop.log(not_yet_logged(self.running_fit, values))
        self.write_own(self.loop.step, values)
