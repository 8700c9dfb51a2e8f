"""Hyperparameters, flattened once into plain values that every backend can hold."""

import enum
import itertools
import math
import os
from collections.abc import Sequence, Set, Sized
from typing import Any

from .config_objects import Fields, fields_of
from .nesting import MAX_DEPTH, MAX_NESTED, MAX_VALUES, SizeCheck
from .problems import warn
from .secrets import hidden_if_secret, name_of_item, without_secrets
from .text import encodable

Config = dict[str, Any]

MAX_TEXT = 10_000
MAX_ITEMS = 1_000  # Of one list.
# Names this deep are judged one by one, so that a model's labels do not take its sizes with them.
_SECTION_LEVELS = 2
_CUT = "..."


def flatten_config(config: object) -> Config:
    """Returns `{"a/b": value}`, where a value is None, a bool, a number, text or a list of them."""
    fields = fields_of(config)
    if fields is None:
        raise TypeError(
            "Hyperparameters must be a mapping, a dataclass or a config object such as an "
            f"argparse.Namespace, not a {type(config).__name__}. Give each one a name, as in "
            '{"lr": 0.1}.'
        )
    is_huge = isinstance(fields.names, Sized) and len(fields.names) > MAX_VALUES
    flattening = _Flattening(MAX_ITEMS // 10 if is_huge else MAX_VALUES)
    flattening.add(fields, "", (config,))
    if cut := list(flattening.cut):
        more = f" (and {len(cut) - 1:,} more)" if cut[1:] else ""
        warn(
            f"The hyperparameter {cut[0]!r}{more} was logged only in part: it contains itself, or "
            f"is past a limit ({MAX_ITEMS:,} items in a list, {MAX_NESTED:,} values under a "
            f"name, {MAX_VALUES:,} in all, {MAX_DEPTH} levels). Leave it out of the config, and "
            "log data as a callbacks.Table or Array."
        )
    return without_secrets(flattening.flat)


class _Flattening:
    """`parents` are the objects around a value, by which a cycle shows."""

    def __init__(self, most: int) -> None:
        self.flat: Config = {}
        self.cut: dict[str, None] = {}
        self._left = most
        self._sizes = SizeCheck((dict, list, tuple))
        self._key, self._left_at_its_end = "", 0

    def add(self, fields: Fields, prefix: str, parents: tuple[Any, ...]) -> bool:
        """Returns whether there were any."""
        has_any = False
        for name in fields.names:
            key, has_any = encodable(f"{prefix}{name}"), True
            self._key = key
            if len(parents) <= _SECTION_LEVELS:
                self._left_at_its_end = max(self._left - MAX_NESTED, 0)
            if self._left <= self._left_at_its_end:
                self._cut()
                break
            try:
                value = fields.read(name)
                if self._is_too_large(value, len(parents)):
                    self.flat[key] = self._cut()
                    continue
                nested = fields_of(value) if _is_new(value, parents) else None
                if not (nested and self.add(nested, f"{key}/", (*parents, value))):
                    self.flat[key] = self._plain(key, value, parents)
            except Exception as error:  # Lazy configs and __str__ run the user's code.
                self.flat[key] = f"<unreadable: {type(error).__name__}>"
        return has_any

    def _is_too_large(self, value: Any, level: int) -> bool:
        """Told at once for plain containers. Other objects are cut while they are read."""
        if not isinstance(value, dict | list | tuple) or level > _SECTION_LEVELS:
            return False
        is_section = level < _SECTION_LEVELS and isinstance(value, dict) and len(value) <= MAX_ITEMS
        return not (is_section or self._sizes.passes(value))

    def _plain(self, name: str, value: Any, parents: tuple[Any, ...], in_text: bool = False) -> Any:
        self._left -= 1
        if hasattr(value, "tolist") and hasattr(value, "shape") and not isinstance(value, type):
            if math.prod(value.shape) > MAX_ITEMS:
                return f"{type(value).__name__} of shape {tuple(value.shape)}"
            value = value.tolist()
        if not isinstance(value, str | bytes | int | float | enum.Enum):
            fields = fields_of(value)
            if fields is not None or isinstance(value, Sequence | Set):
                if len(parents) >= MAX_DEPTH:  # Its neighbours may all be as deep.
                    self._left_at_its_end = self._left
                if not _is_new(value, parents):
                    return self._cut()
                return self._parts(name, value, fields, (*parents, value), in_text)
        return _shortened(hidden_if_secret(name, _leaf(value)))

    def _parts(
        self, name: str, value: Any, fields: Fields | None, parents: tuple[Any, ...], in_text: bool
    ) -> Any:
        """A list stays one. Fields inside a list become text, since not every backend nests."""
        if fields is None:
            items = itertools.islice(value, MAX_ITEMS + 1)
            listed = sorted(items, key=str) if isinstance(value, Set) else list(items)
            pairs: Any = (
                (name_of_item(previous, item) or name, item)
                for previous, item in zip([None, *listed], listed, strict=False)
            )
        else:
            pairs = ((str(field), fields.read(field)) for field in fields.names)
            if isinstance(value, dict) and value.keys() == {"name", "value"}:  # As in Kubernetes.
                hidden_if_secret(str(value["name"]), value["value"])
        parts: list[tuple[str, Any]] = []
        for own_name, part in pairs:
            if len(parts) == MAX_ITEMS or self._left <= self._left_at_its_end:
                parts.append((own_name, self._cut()))
                break
            parts.append((own_name, self._plain(own_name, part, parents, in_text or bool(fields))))
        if fields is None:
            return [part for _, part in parts]
        return dict(parts) if in_text else _shortened(_leaf(dict(parts)))

    def _cut(self) -> str:
        self.cut[self._key] = None
        return _CUT


def _is_new(value: Any, parents: tuple[Any, ...]) -> bool:
    return len(parents) < MAX_DEPTH and all(value is not parent for parent in parents)


def _leaf(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value) if abs(value) < 2**63 else str(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, os.PathLike):
        text = os.fsdecode(value)
    elif callable(value) and hasattr(value, "__qualname__"):
        text = value.__qualname__  # Its repr holds an address, which differs in every run.
    else:
        text = str(value[: 2 * MAX_TEXT] if isinstance(value, bytes) else value)
    return encodable(text[: 2 * MAX_TEXT])  # Longer than it stays, so that no secret is halved.


def _shortened(value: Any) -> Any:
    is_long = isinstance(value, str) and len(value) > MAX_TEXT
    return f"{value[:MAX_TEXT]}{_CUT}" if is_long else value
