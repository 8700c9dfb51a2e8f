"""A typed value with its key and its step, as a backend gets it."""

from typing import NamedTuple

from .value import Value


class Item(NamedTuple):
    """A typed value in its normal form, and where it belongs."""

    step: int
    epoch: int
    time: float
    key: str
    value: Value
