"""What counts as a scalar, decided without reading any tensor's value."""

import decimal
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..modules import loaded
from ..nesting import MAX_DEPTH, TOO_LARGE, Refused, is_mapping, within_limits
from ..problems import BadValueError
from . import foreign


def is_tensor(value: object) -> bool:
    # Whoever holds a tensor has imported torch, so this package never has to.
    torch = loaded("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_on_device(value: object) -> bool:
    """Whether reading it may wait."""
    return is_tensor(value) or foreign.is_foreign(value)


def is_keras_variable(value: object) -> bool:
    """In Keras 3.0, they are no instances of `keras.Variable`."""
    kind = type(value)
    return kind.__module__.startswith("keras.") and kind.__name__.endswith("Variable")


def is_metric(value: object) -> bool:
    return callable(getattr(type(value), "compute", None)) and hasattr(type(value), "update")


def flattened(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in (values if prefix else within_limits(values)).items():
        if is_mapping(type(value)):
            yield from flattened(value, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", value


def as_scalar(value: Any) -> Any:
    """Returns a float, an int that fits 64 bits, a 0-d tensor, or None for a value to skip."""
    depth = 0
    while isinstance(value, list | tuple) and len(value) == 1 and depth < MAX_DEPTH:
        value, depth = value[0], depth + 1
    if value is None or type(value) is float:
        return value
    if is_tensor(value):
        return _scalar_tensor(value)
    if foreign.is_foreign(value):
        return _foreign_scalar(foreign.usable(value))
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        if value.size != 1:
            raise _many(f"an array of shape {value.shape}")
        value = value.item()
    if isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**63:
        return int(value)
    if isinstance(value, numbers.Real | decimal.Decimal):
        return _float(value)
    if isinstance(value, Refused) or depth == MAX_DEPTH:
        raise BadValueError(value.why if isinstance(value, Refused) else TOO_LARGE)
    if isinstance(value, list | tuple):
        raise _many(f"a {type(value).__name__} of {len(value)} items")
    if is_keras_variable(value):
        return as_scalar(value.value)
    if is_metric(value):
        raise BadValueError(
            "it is a metric object, and computing it at each step would stall training. Log the "
            "batch's value, metric(outputs, targets), or give the object to on_epoch_end."
        )
    raise BadValueError(
        f"it is a {type(value).__name__}, not a real number. Log a number or a tensor of one "
        "value. Text goes in callbacks.Text, and a setting in callbacks.log_config."
    )


def scalars_of(
    values: Mapping[Any, Any], refuse: Callable[[str, str], None]
) -> Iterator[tuple[str, Any]]:
    """Yields each name with its scalar, and calls `refuse(name, why)` for what is none."""
    for name, value in flattened(values):
        try:
            scalar = as_scalar(value)
        except BadValueError as problem:
            refuse(name, str(problem))
        else:
            if scalar is not None:
                yield name, scalar


def _float(value: numbers.Real | decimal.Decimal) -> float:
    try:
        return float(value)
    except OverflowError:
        return -np.inf if value < 0 else np.inf


def _scalar_tensor(tensor: Any) -> Any:
    import torch

    tensor = plain_tensor(tensor)
    if tensor.is_complex():
        raise BadValueError("it is a complex tensor. Log its .abs() or its .real.")
    if tensor.is_meta:
        raise BadValueError("it is a meta tensor, which has no value. Log a real tensor.")
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise BadValueError("it is a sparse, nested or quantized tensor. Log a dense one.")
    if tensor.numel() != 1:
        raise _many(f"a tensor of shape {tuple(tensor.shape)}")
    return tensor.detach().reshape(()) if tensor.ndim else tensor


def _foreign_scalar(array: Any) -> Any:
    if foreign.dtype_of(array).kind not in "biuf":
        raise BadValueError(f"it is an array of {array.dtype}. Log a real number.")
    if any(size != 1 for size in array.shape):
        raise _many(f"an array of shape {tuple(array.shape)}")
    return foreign.without_axes(array) if array.ndim else array


def plain_tensor(tensor: Any) -> Any:
    import torch

    if type(tensor) in (torch.Tensor, torch.nn.Parameter):
        return tensor
    if not hasattr(tensor, "placements"):
        return tensor.detach().as_subclass(torch.Tensor)
    if not all(placement.is_replicate() for placement in tensor.placements):
        raise BadValueError(
            "it is a DTensor, of which this rank holds only a part. Log its .full_tensor()."
        )
    return tensor.detach().to_local()


def _many(what: str) -> BadValueError:
    return BadValueError(
        f"it is {what}, and a curve takes one number. Reduce it, as with .mean(), or wrap it in "
        "callbacks.Histogram, Image or Array."
    )
