"""Keeps `torch.compile` out of a function, without importing torch."""

import functools
import sys
from collections.abc import Callable
from types import CodeType
from typing import ParamSpec

from .._utils.modules import loaded

_Arguments = ParamSpec("_Arguments")


def uncompiled(function: Callable[_Arguments, None]) -> Callable[_Arguments, None]:
    """A call of the result is one graph break, and its arguments cause no recompiling."""
    hidden: Callable[_Arguments, None] | None = None

    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> None:
        nonlocal hidden
        if hidden is None:
            if loaded("torch._dynamo") is None:  # Nothing compiles, and its import is slow.
                return function(*args, **kwargs)
            hidden = _hide(function, call.__code__)
        return hidden(*args, **kwargs)

    return functools.wraps(function)(call)


def _hide(function: Callable[_Arguments, None], caller: CodeType) -> Callable[_Arguments, None]:
    torch = sys.modules["torch"]
    skip_code = getattr(sys.modules.get("torch._dynamo.eval_frame"), "skip_code", None)

    def skipping(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> None:
        # Or the caller's frame is compiled anew for each set of keys. torch has no public call for
        # it, and a reset of the compiler forgets it.
        if skip_code is not None:
            skip_code(caller)
        function(*args, **kwargs)

    return torch.compiler.disable(skipping)  # type: ignore[no-any-return]
