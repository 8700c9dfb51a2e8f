"""Keeps `torch.compile` out of a function, without importing torch."""

import functools
import sys
from collections.abc import Callable
from types import CodeType
from typing import ParamSpec

from .private import code_skipper, frame_compiler_getter, may_compile

_Arguments = ParamSpec("_Arguments")


def uncompiled(function: Callable[_Arguments, None]) -> Callable[_Arguments, None]:
    """A call of the result is one graph break, and its arguments cause no recompiling."""
    # A list, since torch 2.4 fails to trace an assignment to a nonlocal.
    prepared: list[tuple[Callable[_Arguments, None], Callable[[], bool], Callable[[], object]]] = []

    def prepare() -> None:
        is_traced = sys.modules["torch"].compiler.is_dynamo_compiling
        prepared.append((_hide(function, call.__code__), is_traced, frame_compiler_getter()))

    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> None:
        if not prepared:
            if not may_compile():
                return function(*args, **kwargs)
            sys.modules["torch"].compiler.disable(prepare)()
        hidden, is_traced, compiler_of_frames = prepared[0]
        # Hiding costs more than most of these functions do.
        if is_traced() or compiler_of_frames() is not None:
            return hidden(*args, **kwargs)
        return function(*args, **kwargs)

    return functools.wraps(function)(call)


def _hide(function: Callable[_Arguments, None], caller: CodeType) -> Callable[_Arguments, None]:
    skip_code = code_skipper()

    def skipping(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> None:
        # Or the caller's frame is compiled anew for each set of keys. A reset of the compiler
        # forgets it, so it is said each time.
        skip_code(caller)
        function(*args, **kwargs)

    return sys.modules["torch"].compiler.disable(skipping)  # type: ignore[no-any-return]
