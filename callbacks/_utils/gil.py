"""Keeps a long loop of a background thread from holding up the training thread."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

_Item = TypeVar("_Item")
_SECONDS_A_TURN = 0.0005


def sharing_the_gil(items: Iterable[_Item]) -> Iterator[_Item]:
    """Python would let the loop keep the GIL for 5 ms, each time that torch lets go of it."""
    now = time.perf_counter
    until = now() + _SECONDS_A_TURN
    for item in items:
        yield item
        if now() > until:
            time.sleep(0)
            until = now() + _SECONDS_A_TURN
