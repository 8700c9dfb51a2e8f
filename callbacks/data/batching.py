"""Stacks examples into tensors."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .structure import fields_of, is_flat_list, map_leaves, rebuilt
from .transport import shared_batch

_NUMBERS = (numbers.Number, np.bool_)


def stacked(values: Sequence[Any], indices: list[int], field: str = "example") -> Any:
    """One batch of `values`. The source's `indices` and the `field` are for errors."""
    first = values[0]
    kinds = set(map(type, values))
    if list in kinds and _stay_lists(values):
        return list(values)
    if kinds == {list}:
        return _stacked_lists(values, indices, field)
    if len(kinds) > 1:
        _require_equal(_kind, values, indices, field, "Give the field one type in every example.")
    if isinstance(first, torch.Tensor):
        stack: Callable[[Sequence[Any]], Any] = _stacked_tensors
    elif _is_array(first):
        stack = _stacked_arrays
    elif (fields := fields_of(first)) is not None:
        return rebuilt(first, _stacked_fields(values, list(fields), indices, field))
    else:
        return list(values)
    return _stacked_with(stack, values, indices, field)


def _stacked_with(
    stack: Callable[[Sequence[Any]], Any], values: Sequence[Any], indices: list[int], field: str
) -> Any:
    try:
        return stack(values)
    except (RuntimeError, ValueError) as error:
        fix = "Pad or crop it in a transform, or pass batch_size=None."
        _require_equal(_shape, values, indices, field, fix)
        raise ValueError(f"The field {field} cannot be batched: {error}") from error


def unbatched(example: Any) -> Any:
    """A single example, with tensors for its NumPy arrays."""

    def converted(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray | np.generic):
            return leaf
        tensor = _as_tensor(np.array(leaf, order="C"))
        return leaf if tensor is None else tensor

    return map_leaves(converted, example)


def zeros_like(example: Any) -> Any:
    """What fills a short batch up."""

    def zero(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return torch.zeros_like(leaf)
        if isinstance(leaf, list):
            return list(map(zero, leaf))
        if isinstance(leaf, (*_NUMBERS, str, bytes)):
            return type(leaf)()
        return np.zeros_like(leaf) if _is_array(leaf) else None

    return map_leaves(zero, example)


def _stay_lists(values: Sequence[Any]) -> bool:
    """Whether all is text or empty. An empty list has no type, so the others decide."""
    return all(_is_empty(v) or not (_is_array(v) or fields_of(v) is not None) for v in values)


def _stacked_lists(values: Sequence[Any], indices: list[int], field: str) -> Any:
    """Asks every example what the field is, so that their order does not matter."""
    try:
        if any(_is_array(value) and not _is_empty(value) for value in values):
            return _stacked_with(_stacked_arrays, values, indices, field)
    except ValueError:
        if not any(map(_is_text, values)):
            raise
    if any(map(_is_text, values)):
        return list(values)
    return list(_stacked_fields(values, list(range(len(values[0]))), indices, field).values())


def _is_empty(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_empty, value))


def _is_text(value: list[Any]) -> bool:
    return is_flat_list(value) and not _is_array(value)


def _stacked_fields(
    values: Sequence[Any], keys: list[Any], indices: list[int], field: str
) -> dict[Any, Any]:
    plain = isinstance(values[0], dict | tuple | list)
    rows: Sequence[Any] = values if plain else [fields_of(value) for value in values]
    try:
        columns = [[row[key] for row in rows] for key in keys]
    except LookupError:
        columns = []
    if len(columns) != len(keys) or len(set(map(len, rows))) > 1:
        _require_equal(_field_names, rows, indices, field, "Give every example the same fields.")
    return {
        key: stacked(column, indices, f"{field}[{key!r}]")
        for key, column in zip(keys, columns, strict=True)
    }


def _stacked_tensors(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.stack(list(tensors), out=shared_batch(tensors))


def _stacked_arrays(values: Sequence[Any]) -> Any:
    if isinstance(values[0], np.ndarray) and (shared := shared_batch(values)) is not None:
        np.stack(values, out=shared.numpy())
        return shared
    if not isinstance(values[0], (np.ndarray, list, *_NUMBERS)):
        values = [np.asarray(value) for value in values]
    tensor = _as_tensor(np.array(values, order="C"))
    return list(values) if tensor is None else tensor


def _as_tensor(array: NDArray[Any]) -> torch.Tensor | None:
    """None if torch has no such dtype, as for strings and dates."""
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    try:
        return torch.from_numpy(array)
    except TypeError:
        dtype = getattr(torch, array.dtype.name, None)  # As for the bfloat16 of ml_dtypes.
        if not isinstance(dtype, torch.dtype):
            return None
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)


def _is_array(value: Any) -> bool:
    if isinstance(value, list):
        inner: Any = value
        while isinstance(inner, list) and inner:
            inner = next((part for part in inner if not _is_empty(part)), [])
        return isinstance(inner, (list, *_NUMBERS)) and is_flat_list(value)
    if isinstance(value, str | bytes):
        return False
    kind = type(value)
    return (
        isinstance(value, _NUMBERS)
        or hasattr(kind, "__array__")
        or hasattr(kind, "__array_interface__")
    )


def _require_equal(
    aspect: Callable[[Any], str], values: Sequence[Any], indices: list[int], field: str, fix: str
) -> None:
    expected = aspect(values[0])
    for index, value in zip(indices, values, strict=True):
        if (found := aspect(value)) != expected:
            raise ValueError(
                f"The examples of a batch differ in {field}: it has {expected} in example "
                f"{indices[0]}, and {found} in example {index}. {fix}"
            ) from None


def _kind(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return "a tensor"
    if _is_array(value):
        return "a number or an array"
    if fields_of(value) is None:
        return "text, None or another plain object"
    return "a sequence" if isinstance(value, tuple | list) else "named fields"


def _shape(value: Any) -> str:
    try:
        return f"shape {tuple(value.shape if hasattr(value, 'shape') else np.shape(value))}"
    except ValueError:
        return "rows of unequal length"


def _field_names(row: Any) -> str:
    if isinstance(row, tuple | list):
        return f"length {len(row)}"
    return f"the fields {sorted(row, key=repr)}"
