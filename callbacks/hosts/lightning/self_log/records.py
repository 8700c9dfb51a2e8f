"""Updates Lightning's record of a logged name in a few operations, and checks that against it."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .epoch_sums import EpochSums
from .private import new_results

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

# The reduction, `on_step` and `on_epoch`.
_CASES = (("mean", True, False), ("mean", True, True), ("sum", False, True), ("max", False, True))


def update(item: Any, value: Tensor, weight: Any, sums: EpochSums) -> None:
    """For a tensor that is not synced across ranks."""
    meta, record = item.meta, vars(item)
    record["_computed"] = None
    record["_update_count"] += 1
    if meta.on_step:
        record["_forward_cache"] = value
    if not meta.on_epoch:
        record["value"] = value
    elif not sums.add(item, value, weight):
        sums.catch_up()
        _add(item, value, weight)


def _add(item: Any, value: Tensor, weight: Any) -> None:
    if item.meta.is_mean_reduction:
        item.value = item.value + value * weight
        item.cumulated_batch_size = item.cumulated_batch_size + weight
    elif item.meta.is_sum_reduction:
        item.value = item.value + value
    else:
        item.value = item.meta.reduce_fx(item.value, value)


def check_update(trainer: Trainer) -> None:
    """Raises unless `update` leaves a record as this version of Lightning does."""
    first, second = (torch.tensor(value, device="cpu") for value in (0.5, 2.0))
    for reduce_fx, on_step, on_epoch in _CASES:
        options = {"reduce_fx": reduce_fx, "on_step": on_step, "on_epoch": on_epoch}
        results = new_results(trainer)
        for name, value in (("ours", first), ("theirs", first), ("theirs", second)):
            results.log("probe", name, value, batch_size=3, **options)
        update(results["probe.ours"], second, 3, sums := EpochSums())
        sums.close()
        ours, theirs = (_state_of(item) for item in results.values())
        for one, other in itertools.zip_longest(ours, theirs):
            if not (torch.equal(one, other) if isinstance(one, Tensor) else one == other):
                raise ValueError("self.log keeps its values in another way")


def _state_of(item: Any) -> list[Any]:
    return [value for value in vars(item).values() if isinstance(value, Tensor | int | float)]
