"""Hyperparameters, flattened once into plain values that every backend can hold."""

import argparse
import dataclasses
import enum
import os
import types
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from .keys import encodable

Config = dict[str, Any]

_MAX_DEPTH = 16
_MAX_TEXT = 10_000
_MAX_ITEMS = 1_000


def flatten_config(config: object) -> Config:
    """Returns `{"a/b": value}`, where a value is None, a bool, a number, text or a list of them."""
    fields = _fields(config)
    if fields is None:
        raise TypeError(
            f"Hyperparameters must be a mapping, a dataclass or an argparse.Namespace, not a "
            f'{type(config).__name__}. Give each one a name, as in {{"lr": 0.1}}.'
        )
    flat: Config = {}
    _flatten(fields, "", flat, (id(config),))
    return flat


def _fields(value: object) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, argparse.Namespace | types.SimpleNamespace):
        return vars(value)
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):  # pydantic
        return dict(value.model_dump())  # type: ignore[attr-defined]
    return None


def _flatten(
    fields: Mapping[Any, Any], prefix: str, flat: Config, parents: tuple[int, ...]
) -> None:
    for name in fields:
        key = encodable(f"{prefix}{name}")
        try:
            value = fields[name]
            nested = _fields(value)
            if nested and id(value) not in parents and len(parents) < _MAX_DEPTH:
                _flatten(nested, f"{key}/", flat, (*parents, id(value)))
            else:
                flat[key] = _plain(value, len(parents))
        except Exception as error:  # Lazy configs and __str__ run the user's code.
            flat[key] = f"<unreadable: {type(error).__name__}>"


def _plain(value: Any, depth: int) -> Any:
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value) if abs(value) < 2**63 else str(value)
    if isinstance(value, float):
        return float(value)
    if depth < _MAX_DEPTH:
        if hasattr(value, "tolist") and hasattr(value, "shape") and not isinstance(value, type):
            if np.prod(value.shape) > _MAX_ITEMS:
                return f"{type(value).__name__} of shape {tuple(value.shape)}"
            return _plain(value.tolist(), depth + 1)
        if isinstance(value, Sequence | Set) and not isinstance(value, str | bytes):
            items = sorted(value, key=str) if isinstance(value, Set) else value
            if len(items) <= _MAX_ITEMS:
                return [_plain(item, depth + 1) for item in items]
    return _text(value)


def _text(value: Any) -> str:
    if isinstance(value, os.PathLike):
        text = os.fsdecode(value)
    elif callable(value) and hasattr(value, "__qualname__"):
        text = value.__qualname__  # Its repr holds an address, which differs in every run.
    else:
        text = str(value)
    return encodable(text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}...")
