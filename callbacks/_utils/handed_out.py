"""Tells whoever listens which examples are in the batches that a `Pipeline` hands out."""

from collections.abc import Callable
from typing import Any, NamedTuple


class HandedOut(NamedTuple):
    batch: Any
    indices: Callable[[], list[Any]]


listeners: set[Callable[[HandedOut], None]] = set()
