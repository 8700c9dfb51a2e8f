"""The one door: tells which loop is calling a callback, and hands the call to that loop's adapter.

A loop is known by the class of what it passes first, or else by the module that calls. A call
from any other module is a hand-written loop's.
"""

import functools
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..hooks.binding import binding_of
from ..hooks.callback import Callback
from ..hooks.training_loop import HandWritten
from .call import Call, Forwarding
from .frames import callers, frame_at, module_of, receiver_of
from .loops import LOOPS, KnownLoop, imported_class
from .standalone import StandaloneHooks

_NO_HOST = object()  # In place of an adapter's answer, which may be None.
_OTHER_HOOKS = ("setup", "teardown", "set_model", "set_params")
_MOST_CALLS_IN_A_WRAPPER = 4


class Detector:
    """The `Door` of `hooks.gate`. Two frames up from each method is the code that asks."""

    def call(self, callback: Callback, name: str, hook: Any, args: Any, kwargs: Any) -> Any:
        if (answer := _hand_over(Call(callback, name, args, kwargs, frame_at(2)))) is not _NO_HOST:
            return answer
        hooks = attached[0] if (attached := binding_of(callback).attached) else None
        if name == "__call__" or (hooks is not None and hooks.is_in_hook):
            return hook(callback, *args, **kwargs)  # As through `super()`, in a hook that we call.
        if hooks is None or (name == "on_train_begin" and not isinstance(hooks.host, HandWritten)):
            hooks = StandaloneHooks(callback)  # A host that still has it has died.
        return getattr(hooks, name)(*args, **kwargs)

    def attribute(self, callback: Callback, name: str) -> Any:
        adapter = _adapter_in(module_of(frame_at(2)))
        if adapter is not None and name in adapter.attributes:
            return adapter.attributes[name]
        if not (
            name.startswith("on_") or name in _OTHER_HOOKS or (adapter and adapter.has_hook(name))
        ):
            # Raises what Python would have: also the error from inside a property.
            return object.__getattribute__(callback, name)
        if adapter is None and not any(hasattr(imported_class(loop.base), name) for loop in LOOPS):
            raise _no_such_hook(callback, name)
        return _hook_of_a_host(callback, name)

    def may_assign(self, name: str) -> bool:
        adapter = _adapter_in(module_of(frame_at(2)))
        return adapter is None or name not in adapter.attributes

    def apparent_class(self, callback: Callback) -> type:
        loop = _loop_in(module_of(frame_at(2)))
        if loop and loop.adds_silently:
            loop.import_adapter().on_init_end()
        return (loop and loop.checks_types and imported_class(loop.base)) or type(callback)

    def was_appended_by_a_host(self, thing: object) -> bool:
        bases = (imported_class(loop.base) for loop in LOOPS if loop.appends_own)
        return isinstance(thing, tuple(filter(None, bases)))


def register(loop: KnownLoop) -> None:
    LOOPS.insert(0, loop)
    _loop_in.cache_clear()
    _adapter_in.cache_clear()


def forwarding_to(adapter: type) -> Forwarding | None:
    """The nearest callback of that host's own kind which is passing a hook on."""
    loops = [loop for loop in LOOPS if imported_class(loop.adapter) is adapter]
    return next(filter(None, (_forwarding(loop, f) for f in callers() for loop in loops)), None)


def _hand_over(call: Call) -> Any:
    """Returns the adapter's answer to its loop, or `_NO_HOST` if it is no host that calls."""
    if call.args and (adapter := _adapter_that_passes(type(call.args[0]))):  # type: ignore[arg-type]
        return adapter.receive(call)
    if (loop := _loop_in(module := module_of(call.frame))) and not loop.passes_first:
        return _adapter_in(module).receive(call)
    attached = binding_of(call.callback).attached
    for loop in () if attached and attached[0].is_in_hook else LOOPS:
        if not loop.passes_first and (forwarding := _forwarding(loop, call.frame)):
            return None if loop.import_adapter().receive_forwarded(call, forwarding) else _NO_HOST
    return _NO_HOST


def _hook_of_a_host(callback: Callback, name: str) -> Callable[..., Any]:
    def hook(*args: Any, **kwargs: Any) -> Any:
        if (answer := _hand_over(Call(callback, name, args, kwargs, frame_at(1)))) is _NO_HOST:
            raise _no_such_hook(callback, name)
        return answer

    return hook


def _no_such_hook(callback: object, name: str) -> AttributeError:
    return AttributeError(
        f"{type(callback).__name__} has no hook {name!r}, and no such attribute. "
        "See help(callbacks.Callback) for the hooks' names."
    )


def _forwarding(loop: KnownLoop, frame: FrameType) -> Forwarding | None:
    base = imported_class(loop.base)
    for _ in range(_MOST_CALLS_IN_A_WRAPPER if base else 0):
        if (above := frame.f_back) is None:
            break
        if module_of(above).startswith(loop.modules):
            wrapper = receiver_of(frame)
            return Forwarding(wrapper, base, above) if isinstance(wrapper, base) else None
        frame = above
    return None


@functools.lru_cache(maxsize=1024)
def _loop_in(module: str) -> KnownLoop | None:
    return next((loop for loop in LOOPS if module.startswith(loop.modules)), None)


@functools.lru_cache(maxsize=1024)
def _adapter_in(module: str) -> Any:
    return (loop := _loop_in(module)) and loop.import_adapter()


@functools.lru_cache(maxsize=256)
def _adapter_that_passes(kind: type) -> Any:
    for loop in LOOPS:
        if (first := imported_class(loop.passes_first)) is not None and issubclass(kind, first):
            return loop.import_adapter()
    return None
