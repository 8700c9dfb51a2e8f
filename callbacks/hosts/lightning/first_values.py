"""Values that the logger gets with `step=0` in a fit's first update, where every counter is 0.

`global_step` means that update, which is step 1. The epoch's number, or a count of samples, means
step 0. So such a value waits for one update, in which its key may come again and show which it is.
"""

import numbers
from collections.abc import Callable
from typing import Any

from ..._utils.tensors.scalars import is_tensor

FIRST_UPDATE = 1


class FirstValues:
    """`write` takes a key, a value and its step."""

    def __init__(self, write: Callable[[str, Any, int], None]) -> None:
        self._write = write
        self.waiting: dict[str, list[tuple[Any, Any]]] = {}  # Each value, with its batch's size.

    def add(self, key: str, value: Any, weight: Any) -> None:
        self.waiting.setdefault(key, []).append((value, weight))

    def place(self, key: str, *, in_the_update: bool) -> None:
        entries = self.waiting.pop(key, [])
        are_numbers = all(isinstance(v, numbers.Real) or is_tensor(v) for v, _ in entries)
        if in_the_update and len(entries) > 1 and are_numbers:
            total = sum(value * weight for value, weight in entries)
            entries = [(total / sum(weight for _, weight in entries), None)]
        for value, _ in entries:
            self._write(key, value, FIRST_UPDATE if in_the_update else 0)
