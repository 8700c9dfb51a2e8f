"""`train/lr`: the rate that each update used, wherever the loop steps its scheduler."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._utils.tensors.scalars import is_tensor

if TYPE_CHECKING:
    from torch.optim import Optimizer
    from torch.utils.hooks import RemovableHandle


class LearningRates:
    """The first parameter group is `lr`. The others are `lr_<their name>`, or `lr_1`, `lr_2`...

    A group with no name is left out until its rate first differs from its optimizer's first.
    """

    def __init__(self, optimizers: Sequence[Any]) -> None:
        self.optimizers = optimizers
        self._used: dict[int, list[Any]] = {}
        self._handles: list[RemovableHandle] = []
        self._differing: set[int] = set()
        for index, optimizer in enumerate(optimizers):
            while hasattr(optimizer, "optimizer"):  # Accelerate and Fabric wrap torch's.
                optimizer = optimizer.optimizer
            try:
                hook = functools.partial(self._before_step, index)
                self._handles.append(optimizer.register_step_pre_hook(hook))
            except AttributeError:  # Not torch's. It is read after the update.
                continue

    def take(self) -> dict[str, Any]:
        rates: dict[str, Any] = {}
        count = 0
        for index, optimizer in enumerate(self.optimizers):
            groups = getattr(optimizer, "param_groups", ())
            used = self._used.pop(index, None) or [group.get("lr") for group in groups]
            for at, (group, rate) in enumerate(zip(groups, used, strict=False)):
                if count in self._differing or not at or "name" in group or _differ(rate, used[0]):
                    self._differing.add(count)
                    name = f"lr_{group.get('name', count)}" if count else "lr"
                    rates[f"{name}_{count}" if name in rates else name] = rate
                count += 1
        return rates

    def close(self) -> None:
        for handle in self._handles:
            handle.remove()

    def _before_step(self, index: int, optimizer: "Optimizer", *_: object) -> None:
        rates: list[Any] = [group.get("lr") for group in optimizer.param_groups]
        # A scheduler overwrites a tensor rate in place.
        self._used[index] = [
            r.clone() if type(r) is not float and is_tensor(r) else r for r in rates
        ]


def _differ(rate: Any, other: Any) -> bool:
    """Comparing tensors would wait for the device."""
    return is_tensor(rate) or is_tensor(other) or rate != other
