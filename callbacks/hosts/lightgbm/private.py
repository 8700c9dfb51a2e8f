"""What LightGBM has no public call for."""

from types import FrameType
from typing import Any, NamedTuple

from ..frames import variables_of


class RoundCallbacks(NamedTuple):
    """LightGBM's own lists of what it calls before and after each round."""

    before: list[Any]
    after: list[Any]


def lightgbm_callbacks(call: FrameType) -> RoundCallbacks | None:
    variables = variables_of(call)
    before, after = (variables.get(f"callbacks_{when}_iter") for when in ("before", "after"))
    if isinstance(before, list) and isinstance(after, list):
        return RoundCallbacks(before, after)
    return None
