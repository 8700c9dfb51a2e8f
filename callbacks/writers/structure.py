"""The names, shapes and dtypes in nested data, found without reading any value."""

import dataclasses
import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

_MAX_DEPTH = 16
_LONGEST_LIST = 1000


class Leaf(NamedTuple):
    name: str
    shape: tuple[int | None, ...] | None
    dtype: str

    @property
    def size(self) -> int | None:
        known = self.shape is not None and None not in self.shape
        return math.prod(self.shape) if known else None  # type: ignore[arg-type]


def leaves(tree: Any, name: str = "", depth: int = 0) -> Iterator[Leaf]:
    if all(inspect.getattr_static(tree, n, None) is not None for n in ("shape", "dtype")):
        yield Leaf(name, _shape(tree), str(tree.dtype).removeprefix("torch."))
    elif depth < _MAX_DEPTH and (branches := _branches(tree)):
        for key, branch in branches.items():
            yield from leaves(branch, f"{name}/{key}" if name else str(key), depth + 1)
    else:
        length = (len(tree),) if isinstance(tree, list | tuple) else None
        yield Leaf(name, length, type(tree).__name__)


def context_of(given: Any) -> Any:
    """What a trainer's step holds. Anything else is that already."""
    if isinstance(given, Mapping):
        return given
    if hasattr(type(given), "context_specs") or "context_specs" in getattr(given, "__dict__", ()):
        return given.context_specs
    if dataclasses.is_dataclass(given) or hasattr(given, "named_parameters"):
        return given
    model = getattr(given, "model", None) or getattr(given, "net", None)
    optimizers = getattr(given, "optimizers", None) or getattr(given, "optimizer", None)
    is_trainer = hasattr(model, "named_parameters") and not isinstance(given, tuple)
    return {"params": model, "opt_state": optimizers} if is_trainer else given


def _shape(array: Any) -> tuple[int | None, ...] | None:
    try:
        return tuple(None if size is None else int(size) for size in array.shape)
    except (RuntimeError, TypeError, ValueError):  # A lazy parameter, or a nested tensor.
        return None


def _branches(tree: Any) -> Mapping[Any, Any] | None:
    if isinstance(tree, Mapping):
        return tree
    if isinstance(tree, type):
        return None
    if hasattr(tree, "named_parameters"):
        return dict(tree.named_parameters())
    if hasattr(tree, "param_groups"):
        parameters = (p for group in tree.param_groups for p in group["params"])
        return {index: tree.state[p] for index, p in enumerate(parameters) if p in tree.state}
    if dataclasses.is_dataclass(tree):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    if hasattr(tree, "_asdict"):
        return dict(tree._asdict())
    if isinstance(tree, list | tuple) and len(tree) <= _LONGEST_LIST:
        is_plain = all(isinstance(item, str | int | float) for item in tree)
        return None if is_plain else dict(enumerate(tree))
    return None
