"""The named fields of the config objects in common use, as the program itself would read them."""

import argparse
import dataclasses
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class Fields(NamedTuple):
    """Each is read by itself, since a lazy one may fail."""

    names: Iterable[Any]
    read: Callable[[Any], Any]


def fields_of(value: Any) -> Fields | None:
    """None for a value that has none."""
    kind = type(value)
    if isinstance(value, type) or hasattr(kind, "shape"):
        return None
    if callable(getattr(kind, "as_dict", None)):  # jsonargparse's own keys are whole paths.
        return fields_of(dict(value.as_dict()))
    # What `dict()` takes: mappings, OmegaConf and ml_collections.
    if callable(getattr(kind, "keys", None)) and hasattr(kind, "__getitem__"):
        return Fields(value.keys(), value.__getitem__)
    if (names := _attribute_names(value)) is not None:
        return Fields(names, lambda name: getattr(value, name, None))
    for method in ("to_dict", "model_dump", "flag_values_dict"):  # The last is absl's.
        if callable(getattr(kind, method, None)):
            return fields_of(dict(getattr(value, method)()))
    return None


def _attribute_names(value: Any) -> Iterable[str] | None:
    kind = type(value)
    if isinstance(value, argparse.Namespace | types.SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    if hasattr(kind, "model_fields"):  # pydantic's own dump lacks what a subclass adds to a field.
        declared = [name for name, field in kind.model_fields.items() if not field.exclude]
        return [*declared, *kind.model_computed_fields, *(value.model_extra or ())]
    if hasattr(kind, "__fields__"):  # pydantic 1
        return [name for name, _ in value]
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    return getattr(kind, "_fields", None) if isinstance(value, tuple) else None
