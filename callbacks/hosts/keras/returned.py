"""Tells, on the device, which of the values that a user's step returns are running results."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np

from ...values.scalars.absent import LOST
from .sums import Shares

_SAME_RESULT = 1e-6  # A compiled step may round its division in another way.
_SAME_SHARE = 2e-3


def flattened(logs: Mapping[str, Any] | None) -> dict[str, Any]:
    """As Keras does it: the key of an inner dict is dropped."""
    flat: dict[str, Any] = {}
    for name, value in (logs or {}).items():
        flat.update(flattened(value) if isinstance(value, dict) else {name: value})
    return flat


def could_be_a_result(value: Any) -> bool:
    if isinstance(value, float):
        return True
    is_float = any(kind in str(getattr(value, "dtype", "")) for kind in ("float32", "float64"))
    return is_float and len(value.shape) == 0


class ReturnedValues:
    """A key is a metric's for as long as it has had that metric's result at every step.

    So one equality by chance misleads nobody. At an epoch's first step there are many, but there
    each result is also the step's own value.

    Args:
        metrics: The names of the means, and then those of the other metrics.
    """

    def __init__(self, keys: Sequence[str], metrics: Sequence[str]) -> None:
        self._keys = keys
        is_namesake = np.array([[key == name for name in metrics] for key in keys])
        self._is_namesake = keras.ops.convert_to_tensor(is_namesake)
        self._always_equal = keras.ops.convert_to_tensor(np.ones_like(is_namesake))
        self._compare = _for_the_backend()

    def of_the_step(
        self,
        logs: Mapping[str, Any],
        shares: Sequence[Shares],
        other_results: Sequence[Any],
        is_first: bool,
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The values to write, and the rough ones. `is_first` is about the epoch."""
        own, rough, self._always_equal = self._compare(
            [keras.ops.convert_to_tensor(v) if _needs_a_tensor(v) else v for v in self._of(logs)],
            [(one.sums, list(one.own), list(one.rough)) for one in shares],
            list(other_results),
            self._is_namesake,
            self._always_equal,
            is_first,
        )
        return dict(zip(self._keys, own, strict=True)), dict(zip(self._keys, rough, strict=True))

    def _of(self, logs: Mapping[str, Any]) -> list[Any]:
        return [logs[key] for key in self._keys]


def _needs_a_tensor(value: Any) -> bool:
    """TensorFlow would trace anew for each number."""
    return keras.backend.backend() == "tensorflow" and isinstance(value, float | np.generic)


def _compare(
    arrays: Any,
    values: Sequence[Any],
    means: Sequence[tuple[Any, Sequence[Any], Sequence[Any]]],
    others: Sequence[Any],
    is_namesake: Any,
    always_equal: Any,
    is_first: bool,
) -> tuple[Sequence[Any], Sequence[Any], Any]:
    """Each matrix has a row for each key and a column for each metric."""
    vector = arrays.vectors_like(is_namesake, [*values, *(sums for sums, _, _ in means)])
    columns = []
    for sums, own, rough in means:
        totals, counts = sums[: len(own)], sums[len(own) :]
        result = arrays.where(counts == 0, counts, totals / counts)
        columns.append((vector(result), vector(own), vector(rough), counts != 0))
    if others:
        result = vector(others)
        own = arrays.where((result == 0) | is_first, result, LOST)
        columns.append((result, own, result, result != 0))
    results, own, rough, is_used = (
        arrays.concatenate(parts, 0) for parts in zip(*columns, strict=True)
    )
    returned = vector(values)
    always_equal = always_equal & _is_close(arrays, returned, results, _SAME_RESULT)
    matches = always_equal & (is_used | is_namesake)  # An unused metric's 0 says nothing.
    by_name = matches & is_namesake
    matches = arrays.where(arrays.any(by_name, 1)[:, None], by_name, matches)
    best, is_result = arrays.argmax(arrays.where(matches, 1, 0), 1), arrays.any(matches, 1)
    chosen = arrays.take(own, best)
    is_unsure = arrays.any(matches & ~_is_close(arrays, chosen, own, _SAME_SHARE), 1)
    written = arrays.where(is_unsure, LOST, arrays.where(is_result, chosen, returned))
    shown = arrays.where(is_result, arrays.take(rough, best), returned)
    return arrays.unstack(written), arrays.unstack(shown), always_equal


def _is_close(arrays: Any, rows: Any, columns: Any, tolerance: float) -> Any:
    rows = rows[:, None]
    is_near = abs(rows - columns) / abs(columns) <= tolerance
    return is_near | (rows == columns) | (arrays.isnan(rows) & arrays.isnan(columns))


def _for_the_backend() -> Any:
    backend = keras.backend.backend()
    if backend == "tensorflow":
        tf = sys.modules["tensorflow"]
        return tf.function(functools.partial(_compare, _tensorflow_arrays(tf)), autograph=False)
    return _on_jax() if backend == "jax" else functools.partial(_compare, _torch_arrays())


def _widest(values: Sequence[Any]) -> str:
    kinds = (str(getattr(value, "dtype", "float64")) for value in values)
    return "float64" if any("float64" in kind for kind in kinds) else "float32"


def _arrays(module: Any, **own: Any) -> SimpleNamespace:
    names = ("where", "any", "argmax", "take", "isnan", "concatenate", "unstack")
    return SimpleNamespace(**{n: getattr(module, n) for n in names if n not in own}, **own)


def _tensorflow_arrays(tf: Any) -> SimpleNamespace:
    def vectors_like(_: Any, values: Sequence[Any]) -> Callable[[Any], Any]:
        cast = functools.partial(tf.cast, dtype=_widest(values))
        return lambda parts: cast(parts) if tf.is_tensor(parts) else tf.stack([*map(cast, parts)])

    renamed = {"any": tf.reduce_any, "take": tf.gather, "concatenate": tf.concat}
    return _arrays(tf, vectors_like=vectors_like, isnan=tf.math.is_nan, **renamed)


def _torch_arrays() -> SimpleNamespace:
    import torch

    def vectors_like(placed: Any, values: Sequence[Any]) -> Callable[[Any], Any]:
        device = placed.device
        dtype = torch.float32 if device.type == "mps" else getattr(torch, _widest(values))

        def tensor(part: Any) -> Any:
            part = getattr(part, "value", part)  # That of a Keras variable.
            if torch.is_tensor(part) and device.type in ("cpu", part.device.type):
                return part.detach().to(device, dtype)
            if torch.is_tensor(part) and part.ndim:
                return part.to(device, dtype)
            return torch.full((), float(part), dtype=dtype, device=device)  # A copy would wait.

        return lambda p: tensor(p) if torch.is_tensor(p) else torch.stack([*map(tensor, p)])

    return _arrays(torch, vectors_like=vectors_like, unstack=torch.unbind)


@functools.cache
def _on_jax() -> Any:
    import jax

    arrays = _arrays(jax.numpy, vectors_like=lambda *_: jax.numpy.asarray, unstack=tuple)
    return jax.jit(functools.partial(_compare, arrays))
