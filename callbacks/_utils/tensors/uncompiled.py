"""Keeps `torch.compile` out of a function, without importing torch."""

import functools
import sys
from collections.abc import Callable
from types import CodeType
from typing import ParamSpec

from ..modules import loaded

_Arguments = ParamSpec("_Arguments")


def uncompiled(function: Callable[_Arguments, None]) -> Callable[_Arguments, None]:
    """A call of the result is one graph break, and its arguments cause no recompiling."""
    # A list, since torch 2.4 fails to trace an assignment to a nonlocal.
    prepared: list[tuple[Callable[_Arguments, None], Callable[[], bool], Callable[[], object]]] = []

    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> None:
        if not prepared:
            if loaded("torch._dynamo") is None:  # Nothing compiles, and its import is slow.
                return function(*args, **kwargs)
            torch = sys.modules["torch"]
            frames = torch._C._dynamo.eval_frame
            compiler_of_frames = getattr(frames, "get_eval_frame_callback", object)  # Or: maybe.
            hidden = _hide(function, call.__code__)
            prepared.append((hidden, torch.compiler.is_dynamo_compiling, compiler_of_frames))
        hidden, is_traced, compiler_of_frames = prepared[0]
        # Hiding costs more than most of these functions do.
        if is_traced() or compiler_of_frames() is not None:
            return hidden(*args, **kwargs)
        return function(*args, **kwargs)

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
