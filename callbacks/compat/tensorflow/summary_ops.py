"""The three ways in which TensorFlow's summary hooks are given their functions."""

from collections.abc import Callable
from typing import Any

from ..._utils.arguments import checked_function

# It returns a dict of values, a TensorBoard `Summary`, the bytes of one, or None.
SummaryFunction = Callable[[], Any]


class SummaryOps:
    def __init__(self, summary_fn: object, summary_op: object, scaffold: Any) -> None:
        if sum(given is not None for given in (summary_fn, summary_op, scaffold)) != 1:
            raise ValueError("Set exactly one of summary_fn, summary_op and scaffold.")
        if scaffold is not None and not hasattr(scaffold, "summary_op"):
            raise TypeError(f"scaffold={scaffold!r} has no summary_op. Give it one.")
        self.scaffold, self._functions = scaffold, _functions("summary_op", summary_op)
        if summary_fn is not None:
            self._functions = [checked_function("summary_fn", summary_fn)]

    def functions(self) -> list[SummaryFunction]:
        """A scaffold may be filled in after the hook is made."""
        if self.scaffold is None:
            return self._functions
        return _functions("scaffold.summary_op", self.scaffold.summary_op)


def _functions(argument: str, given: object) -> list[SummaryFunction]:
    listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return [checked_function(argument, one) for one in listed]
