"""How the pipeline refuses bad input, and reports a failure in the user's code."""

import numbers
from typing import Any


class PipelineError(RuntimeError):
    """A source or a transform failed. The message names it, the example and the cause."""


def is_whole(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def whole_number(argument: str, value: Any, least: int) -> int:
    if not is_whole(value):
        raise TypeError(f"{argument}={value!r} is not a whole number. Pass {least} or more.")
    if value < least:
        raise ValueError(f"{argument}={value} is too small. Pass {least} or more.")
    return int(value)


def optional_number(argument: str, value: Any, least: int) -> int | None:
    return None if value is None else whole_number(argument, value, least)


def flag(argument: str, value: Any) -> bool:
    if value not in (True, False):
        raise TypeError(f"{argument}={value!r} is not a boolean. Pass True or False.")
    return bool(value)
