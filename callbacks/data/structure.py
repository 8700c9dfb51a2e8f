"""Takes nested examples and batches apart, and puts them together again."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

_TEXT = {str, bytes, np.str_, np.bytes_, type(None)}


@dataclasses.dataclass(frozen=True)
class TensorSpec:
    """One field of a batch. For what is no tensor, such as strings, `dtype` is the Python type."""

    shape: tuple[int, ...]
    dtype: torch.dtype | type


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The parts of a container by key, place or name, or None for a leaf."""
    if isinstance(value, dict):
        return value
    if isinstance(value, tuple) or (isinstance(value, list) and not is_flat_list(value)):
        return dict(enumerate(value))
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def is_flat_list(value: list[Any]) -> bool:
    """Lists of numbers or of strings, such as a Hugging Face column gives, are one field."""
    kinds = set(map(type, value))
    if kinds == {list}:
        return all(map(is_flat_list, value))
    return kinds <= {bool, int, float, complex} or kinds <= _TEXT


def rebuilt(like: Any, fields: dict[Any, Any]) -> Any:
    """A container of the same type as `like`, with other parts."""
    if type(like) is dict:
        return fields
    if isinstance(like, tuple):
        return getattr(like, "_make", tuple)(fields.values())
    if isinstance(like, list):
        return list(fields.values())
    if isinstance(like, Mapping):
        kind: Any = type(like)
        try:
            return kind(fields)
        except TypeError:  # Its constructor wants something else, as a defaultdict's does.
            return fields
    twin = copy.copy(like)
    for name, part in fields.items():
        object.__setattr__(twin, name, part)  # It may be frozen.
    return twin


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor) or (fields := fields_of(value)) is None:
        return function(value)
    return rebuilt(value, {key: map_leaves(function, part) for key, part in fields.items()})


def spec_of(value: Any) -> Any:
    def spec(leaf: Any) -> TensorSpec:
        if isinstance(leaf, torch.Tensor):
            return TensorSpec(tuple(leaf.shape), leaf.dtype)
        if isinstance(leaf, list) and leaf:
            return TensorSpec((len(leaf),), type(leaf[0]))
        return TensorSpec((), type(leaf))

    return map_leaves(spec, value)
