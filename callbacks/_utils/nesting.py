"""The limits on the size and the nesting of logs and configs, checked with bounded work."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .problems import BadValueError

MAX_DEPTH = 16
MAX_NESTED = 10_000  # Values under one name.
MAX_VALUES = 100_000  # In one call.
_FIRST_ENTRIES = 100

TOO_LARGE = (
    f"it holds itself, or is past a limit ({MAX_DEPTH} levels, {MAX_NESTED:,} values under one "
    f"name, {MAX_VALUES:,} in all). Log a part of it, or log data as a callbacks.Table or Array."
)
Kinds = tuple[type, ...]


@dataclass(frozen=True)
class Refused:
    """Stands in for what is past a limit, until it reaches the code that reports bad values."""

    why: str


class SizeCheck:
    """Judges the values of one call. It looks at about `MAX_VALUES` items at most."""

    def __init__(self, containers: Kinds = (Mapping,), limit: int = MAX_NESTED) -> None:
        self._containers, self._limit, self._left = containers, limit, MAX_VALUES
        self._refused: dict[int, object] = {}

    def passes(self, value: Any) -> bool:
        if id(value) in self._refused:
            return False
        level, room = _among([value], self._containers), min(self._limit, self._left)
        for _ in range(MAX_DEPTH):
            items = list(itertools.islice(_items_of(level), max(room + 1, 1)))
            room, self._left = room - len(items), self._left - len(items)
            if items and room < 0:
                break
            if not (level := _among(items, self._containers)):
                return True
        self._refused[id(value)] = value
        return False


def flattened(values: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """Joins nested names with `/`. One `Refused` stands for all that is past a limit."""
    check, refused = None, []
    for name, value in (values if len(values) <= MAX_VALUES else shortened(values)).items():
        if not _is_of(type(value), (Mapping,)):
            yield f"{name}", value
        elif (check := check or SizeCheck()).passes(value):
            yield from _joined(value, f"{name}/")
        else:
            refused.append(name)
    if refused:
        more = f" The same goes for {len(refused) - 1:,} more." if refused[1:] else ""
        yield f"{refused[0]}", Refused(TOO_LARGE + more)


def shortened(values: Mapping[Any, Any]) -> dict[Any, Any]:
    """For logs of over `MAX_VALUES` entries: the first ones, and the loss."""
    *first, (name, _) = itertools.islice(values.items(), _FIRST_ENTRIES + 1)
    why = (
        f"its logs have {len(values):,} entries, and the limit is {MAX_VALUES:,}, so only the loss "
        f"and the first {_FIRST_ENTRIES} are written. Log data as a callbacks.Table or Array."
    )
    rest = name if name != "loss" else "..."
    return {**dict(first), rest: Refused(why), "loss": values.get("loss")}


def check_list(data: Any, most: int = 2**27) -> None:
    """For what is to become an array, whose first items tell its shape."""
    size = 1
    for _ in range(MAX_DEPTH + 1):
        if not (isinstance(data, list | tuple) and data):
            return
        if (size := size * len(data)) > most:
            break
        data = data[0]
    raise BadValueError(
        f"it is a list that holds itself, or is past a limit ({MAX_DEPTH} levels, {most:,} "
        "values). Pass a tensor or an array."
    )


def _joined(values: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if _is_of(type(value), (Mapping,)):
            yield from _joined(value, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", value


@functools.lru_cache(maxsize=1024)
def _is_of(kind: type, kinds: Kinds) -> bool:
    return issubclass(kind, kinds)


def _among(items: list[Any], containers: Kinds) -> list[Any]:
    kinds = {kind for kind in set(map(type, items)) if _is_of(kind, containers)}
    return [item for item in items if type(item) in kinds] if kinds else []


def _items_of(level: list[Any]) -> Iterable[Any]:
    parts = (one.values() if hasattr(one, "values") else one for one in level)
    return itertools.chain.from_iterable(parts)
