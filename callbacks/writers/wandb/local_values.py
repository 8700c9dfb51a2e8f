"""What TensorBoard, the datatables and the monitors get of the values of a `wandb.log` call."""

from typing import Any

import numpy as np

from ..._utils.tensors.scalars import flattened, is_tensor
from ...backends.wandb.objects import from_wandb
from ...values.histogram import Histogram
from ...values.native import WandbObject
from ...values.text import Text
from ...values.value import Value

_NUMBERS = frozenset([float, int, bool])
_LONGEST_LIST = 32  # W&B makes a histogram of an array with more items.


class LocalValues:
    """What only W&B can show is left out. W&B also says what is wrong with a value."""

    def __init__(self) -> None:
        self._kinds: dict[str, str] = {}
        self._numbers: set[str] = set()

    def of(self, values: dict[str, Any]) -> dict[str, Any]:
        if self._numbers.issuperset(values) and _NUMBERS.issuperset(map(type, values.values())):
            return values
        local = {}
        for key, given in flattened(values):
            # Such as `_timestamp`, these are W&B's own.
            if not key.startswith("_") and (value := _local_form(given)) is not None:
                kind = value.kind if isinstance(value, Value) else "scalar"
                if self._kinds.setdefault(key, kind) != kind:  # Only in W&B can a key hold both.
                    key = f"{key}_{kind}"
                elif kind == "scalar":
                    self._numbers.add(key)
                local[key] = value
        return local


def _local_form(value: Any) -> Any:
    if isinstance(value, int | float | Value):
        return value
    if isinstance(value, str):
        return Text(value)
    try:
        if is_tensor(value) or isinstance(value, np.ndarray | np.generic):
            array = np.asarray(value)
            if array.dtype.kind in "biuf" and array.size == 1:
                return array.item()
            is_spread = array.dtype.kind in "iuf" and array.size > _LONGEST_LIST
            return Histogram(array) if is_spread and np.isfinite(array).all() else None
        typed = from_wandb(value)
    except Exception:
        return None
    return None if typed is value or isinstance(typed, WandbObject) else typed
