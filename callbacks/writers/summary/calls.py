"""A call that waits for the background thread, with copies of its tensors."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._utils.tensors.scalars import is_on_device, is_tensor
from ...values.arrays import Snapshot, as_array, size_in_bytes

# A plain `add_scalar`, which is nearly every call: its tag, value, step and time.
Scalar = tuple[str, Any, Any, float]


class Call(NamedTuple):
    method: str
    arguments: dict[str, Any]

    @property
    def subject(self) -> str:
        """For messages."""
        tag = self.arguments.get("tag", self.arguments.get("main_tag"))
        return f"A call of {self.method}" if tag is None else repr(tag)


class Copied:
    """A tensor or an array as it was at the call."""

    def __init__(self, data: Any) -> None:
        self._is_tensor = is_tensor(data)
        array = as_array(data, kinds="biufcSUO")
        self.size = size_in_bytes(array)
        self._snapshot = Snapshot(array)

    def as_given(self) -> Any:
        """On the CPU. torch would round bfloat16 to float16, so that comes as float32."""
        array = self._snapshot.wait()
        if not self._is_tensor:
            return array
        import torch

        return torch.from_numpy(array)


def copied(value: Any, copies: list[Copied]) -> Any:
    """Reads no tensor. Each `Copied` in the result is added to `copies`."""
    if is_on_device(value) or isinstance(value, np.ndarray):
        copies.append(Copied(value))
        return copies[-1]
    if isinstance(value, Mapping):
        return {name: copied(part, copies) for name, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(copied(part, copies) for part in value)
    return copy.copy(value)


def fetched(value: Any) -> Any:
    """Waits for the copies."""
    if isinstance(value, Copied):
        return value.as_given()
    if type(value) is dict:
        return {name: fetched(part) for name, part in value.items()}
    return type(value)(map(fetched, value)) if type(value) in (list, tuple) else value
