"""An epoch's running sums, as one vector for all the names that are logged together."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

# All the ways to a record's sum and weight. `to` and a copy read its `__dict__`.
_READS = ("value", "cumulated_batch_size", "to", "__reduce_ex__")


@dataclass
class _Vector:
    records: list[_Held]
    sums: Tensor


@dataclass(eq=False)
class _Held:
    """A record whose sum is here. `weight` has yet to be added to its own."""

    item: Any
    combine: Callable[[Tensor, Tensor], Tensor]
    is_mean: bool
    form: tuple[torch.dtype, torch.device]
    weight: int = 0
    vector: _Vector | None = None


class EpochSums:
    """Each name gets Lightning's operations in Lightning's order, and so the same bits.

    A record has a subclass for as long as its sum is here, by which any use of it puts that back.

    Args:
        before_adding: Completes the values that `add` has been given.

    Attributes:
        lock: For whoever adds, catches up or reads the values, since any thread may log or look.
    """

    def __init__(self, before_adding: Callable[[], None] = lambda: None) -> None:
        self.lock = threading.RLock()
        self._before_adding = before_adding
        self._held: dict[int, _Held] = {}
        self._new: dict[_Held, tuple[Tensor, int]] = {}
        self._subclasses: dict[type, type] = {}

    def add(self, item: Any, value: Tensor, weight: Any) -> bool:
        """Returns False if the caller must add it. Nobody may change `value` until `catch_up`."""
        held = self._held.get(id(item)) or self._hold(item)
        if held is None or held.form != (value.dtype, value.device):
            return False
        if held.is_mean and type(weight) is not int:
            return False
        if held in self._new:
            self.catch_up()
        self._new[held] = (value, weight if held.is_mean else 1)
        return True

    def catch_up(self) -> None:
        """Takes three operations for the names that are reduced alike, however many they are."""
        self._before_adding()
        alike: dict[tuple[Any, ...], dict[_Held, Tensor]] = defaultdict(dict)
        new, self._new = self._new, {}
        for held, (value, weight) in new.items():
            alike[held.combine, held.form, weight][held] = value
            held.weight += weight
        for (combine, _, weight), values in alike.items():
            vector, stacked = self._vector_of(list(values)), torch.stack(list(values.values()))
            vector.sums = combine(vector.sums, stacked if weight == 1 else stacked * weight)

    def close(self) -> None:
        with self.lock:
            self.catch_up()
            for held in list(self._held.values()):
                self._release(held.item)

    def _hold(self, item: Any) -> _Held | None:
        meta, kind = item.meta, type(item)
        is_sum = meta.is_mean_reduction or meta.is_sum_reduction
        if not is_sum and meta.reduce_fx not in (torch.min, torch.max):
            return None
        combine, form = (
            torch.add if is_sum else meta.reduce_fx,
            (item.value.dtype, item.value.device),
        )
        if kind not in self._subclasses:
            reads = {name: self._releasing(name) for name in _READS}
            self._subclasses[kind] = type(kind.__name__, (kind,), reads)
        held = self._held[id(item)] = _Held(item, combine, meta.is_mean_reduction, form)
        item.__class__ = self._subclasses[kind]
        return held

    def _releasing(self, name: str) -> property:
        return property(
            lambda item: getattr(self._release(item), name),
            lambda item, value: setattr(self._release(item), name, value),
        )

    def _release(self, item: Any) -> Any:
        with self.lock:
            if (held := self._held.pop(id(item), None)) is None:  # Another thread was first.
                return item
            if held in self._new:
                self.catch_up()
            _take_apart(held.vector)
            if held.is_mean and held.weight:
                record = vars(item)
                record["cumulated_batch_size"] = record["cumulated_batch_size"] + held.weight
            item.__class__ = type(item).__base__
        return item

    def _vector_of(self, records: list[_Held]) -> _Vector:
        vector = records[0].vector
        if vector is None or vector.records != records:
            for held in records:
                _take_apart(held.vector)
            vector = _Vector(records, torch.stack([vars(held.item)["value"] for held in records]))
            for held in records:
                held.vector = vector
        return vector


def _take_apart(vector: _Vector | None) -> None:
    if vector is not None:
        for held, total in zip(vector.records, vector.sums.unbind(), strict=True):
            vars(held.item)["value"], held.vector = total, None
