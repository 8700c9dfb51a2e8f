"""The limits on the size and the nesting of logs and configs, checked with bounded work."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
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
        """For one of the containers."""
        if id(value) in self._refused:
            return False
        level, room = [value], min(self._limit, self._left)
        for _ in range(MAX_DEPTH):
            items = list(itertools.islice(_items_of(level), max(room + 1, 1)))
            room, self._left = room - len(items), self._left - len(items)
            if items and room < 0:
                break
            if not (level := _among(items, self._containers)):
                return True
        self._refused[id(value)] = value
        return False


def within_limits(values: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """One `Refused` takes the place of all that is past a limit."""
    if len(values) > MAX_VALUES:
        values = shortened(values)
    elif _is_small_and_shallow(values):
        return values
    check = None
    refused = {
        name: None
        for name, value in values.items()
        if is_mapping(type(value)) and not (check := check or SizeCheck()).passes(value)
    }
    if not refused:
        return values
    more = f" The same goes for {len(refused) - 1:,} more." if len(refused) > 1 else ""
    kept = {name: value for name, value in values.items() if name not in refused}
    return {**kept, next(iter(refused)): Refused(TOO_LARGE + more)}


def shortened(values: Mapping[Any, Any]) -> dict[Any, Any]:
    """For logs of over `MAX_VALUES` entries: the first ones, and the loss."""
    *first, (name, _) = itertools.islice(values.items(), _FIRST_ENTRIES + 1)
    why = (
        f"its logs have {len(values):,} entries, and the limit is {MAX_VALUES:,}, so only the loss "
        f"and the first {_FIRST_ENTRIES} are written. Log data as a callbacks.Table or Array."
    )
    loss = {"loss": values["loss"]} if "loss" in values else {}
    return {**dict(first), (name if name != "loss" else "..."): Refused(why), **loss}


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


# Quicker than `isinstance` with an abstract class.
is_mapping: Callable[[type], bool] = functools.lru_cache(1024)(
    lambda kind: issubclass(kind, Mapping)
)


@functools.lru_cache(maxsize=1024)
def _is_of(kind: type, kinds: Kinds) -> bool:
    return issubclass(kind, kinds)


def _is_small_and_shallow(values: Mapping[Any, Any]) -> bool:
    """Nearly all logs are, and this is the cheap way to tell."""
    for value in values.values():
        if is_mapping(type(value)):
            if len(value) * len(values) > MAX_NESTED:
                return False
            for part in value.values():
                if is_mapping(type(part)):
                    return False
    return True


def _among(items: list[Any], containers: Kinds) -> list[Any]:
    kinds = {kind for kind in set(map(type, items)) if _is_of(kind, containers)}
    return (
        list(itertools.compress(items, map(kinds.__contains__, map(type, items)))) if kinds else []
    )


def _items_of(level: list[Any]) -> Iterable[Any]:
    if set(map(type, level)) == {dict}:  # With no loop in Python.
        return itertools.chain.from_iterable(map(dict.values, level))
    parts = (one.values() if is_mapping(type(one)) else one for one in level)
    return itertools.chain.from_iterable(parts)
