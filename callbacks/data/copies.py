"""Transforms often assign to a field, which would change a source that is held in memory."""

import copy
import dataclasses
from collections import UserDict, UserList, deque
from collections.abc import Mapping, MutableMapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from .structure import rebuilt

_LEAVES = frozenset(
    {bool, int, float, complex, str, bytes, type(None), np.ndarray, torch.Tensor}
    | set(np.sctypeDict.values())
)
_all_leaves = _LEAVES.issuperset


def own_copy(value: Any) -> Any:
    """Copies the containers at any depth. Arrays and other objects stay the source's."""
    kind = type(value)
    if kind is dict:
        twin = value.copy()
        for key, part in value.items():
            if type(part) not in _LEAVES:
                twin[key] = own_copy(part)
        return twin
    if kind is tuple:
        for part in value:
            if type(part) not in _LEAVES:
                return tuple(map(own_copy, value))
        return value
    if kind in _LEAVES:
        return value
    if kind is list:
        return value.copy() if _all_leaves(map(type, value)) else list(map(own_copy, value))
    return _other_copy(value)


def _other_copy(value: Any) -> Any:
    if isinstance(value, Mapping):
        return _mapping_copy(value)
    if isinstance(value, tuple):
        parts = dict(enumerate(map(own_copy, value)))
        same = all(part is value[place] for place, part in parts.items())
        return value if same else rebuilt(value, parts)
    if isinstance(value, list | UserList | deque):
        twin = copy.copy(value)
        twin.clear()
        twin.extend(map(own_copy, value))
        return twin
    if isinstance(value, set):
        return copy.copy(value)
    if isinstance(value, SimpleNamespace):
        return rebuilt(value, own_copy(vars(value)))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
        return rebuilt(value, {name: own_copy(getattr(value, name)) for name in names})
    return value


def _mapping_copy(value: Mapping[Any, Any]) -> Any:
    """Prefers `copy`, which keeps what is no field, such as a BatchEncoding's word ids."""
    try:
        twin: Any = copy.copy(value)
        if isinstance(value, UserDict):
            twin.data = own_copy(value.data)
            return twin
        if isinstance(value, dict):
            if getattr(value, "__dict__", None) is value:  # Its fields are its attributes.
                twin.__dict__ = twin
            for key, part in value.items():
                if (own := own_copy(part)) is not part:
                    twin[key] = own
            return twin
        # The copy of any other mapping still shares the storage that it wraps.
        vars(twin).update(own_copy(vars(value)))
        return twin
    except Exception:  # It has slots, is frozen, or refuses to be copied.
        parts = {key: own_copy(part) for key, part in value.items()}
        same = all(part is value[key] for key, part in parts.items())
        return value if same and not isinstance(value, MutableMapping) else rebuilt(value, parts)
