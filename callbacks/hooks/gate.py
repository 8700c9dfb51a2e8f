"""Lets one object be a callback in every host, with no host imported or patched.

Hosts do not check their callbacks' types. They fetch hooks by name, and some of those names are
also ours, with other arguments. So each of our hooks stands behind a gate, which sorts out who is
calling: our own `HookRunner`, a host, or a hand-written loop. A host is known by the module that
calls, or by the class of what it passes first.
"""

import functools
import importlib
import sys
import weakref
from collections.abc import Callable
from types import FrameType, MethodType
from typing import Any, NamedTuple, TypeVar, cast

from .._internals.frames import frame_at
from .binding import binding_of
from .forwarding import Forwarding, forwarding_in
from .training_loop import HandWritten

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OTHER_HOST_HOOKS = ("setup", "teardown", "set_model", "set_params")
_NO_HOST = object()  # In place of a host's answer, which may be None.


class Caller(NamedTuple):
    """How to know one host's calls.

    Attributes:
        modules: What the names of the modules that call start with.
        host: Its `ListHost`, or `"module:Class"` for one that is imported when it is met.
        base: `"module:Class"` of the host's own callbacks, whose hooks ours answer to.
        passes_first: `"module:Class"` of what each of its calls passes first, if anything.
    """

    modules: tuple[str, ...]
    host: Any
    base: str | None = None
    passes_first: str | None = None


_callers: list[Caller] = []
# Makes the `Hooks` of a callback that a hand-written loop calls with no list around it.
_standalone: list[Callable[[Any], Any]] = []
# Every gate, and whether the hook behind it is the base class's empty one.
_gates: weakref.WeakKeyDictionary[Callable[..., Any], bool] = weakref.WeakKeyDictionary()


def register(*callers: Caller) -> None:
    _callers[:0] = callers
    _host_in_module.cache_clear()


def register_standalone(make_hooks: Callable[[Any], Any]) -> None:
    _standalone[:] = [make_hooks]


def gated(hook: Callable[..., Any], name: str, does_nothing: bool) -> Callable[..., Any]:
    @functools.wraps(hook)
    def gate(callback: Any, *args: Any, **kwargs: Any) -> Any:
        if (answer := _pass_to_host(callback, name, frame_at(1), args, kwargs)) is not _NO_HOST:
            return answer
        hooks = attached[0] if (attached := binding_of(callback).attached) else None
        if hooks is not None and hooks.is_in_hook:
            return hook(callback, *args, **kwargs)  # `super()`, below the runner's call.
        if hooks is None or (name == "on_train_begin" and not isinstance(hooks.host, HandWritten)):
            hooks = _standalone[0](callback)  # A host that still has it has died.
        return getattr(hooks, name)(*args, **kwargs)

    _gates[gate] = does_nothing
    return gate


def for_hosts_alone(refuse: _Function) -> _Function:
    """Gates a method that Python looks up on the class, past `__getattr__`."""

    @functools.wraps(refuse)
    def gate(callback: Any, *args: Any, **kwargs: Any) -> Any:
        answer = _pass_to_host(callback, refuse.__name__, frame_at(1), args, kwargs)
        return refuse(callback, *args, **kwargs) if answer is _NO_HOST else answer

    _gates[gate] = True
    return cast(_Function, gate)


def is_a_hosts_own(name: str, asker: FrameType) -> bool:
    """Whether a host sets this attribute on every callback, for a purpose that ours lack."""
    host = _host_in_module(asker.f_globals.get("__name__"))
    return host is not None and name in host.attributes


def is_gate(hook: Callable[..., Any]) -> bool:
    return hook in _gates


def has_own(callback: object, name: str) -> bool:
    """Whether the user has given it a hook of this name, be that one of ours or a host's."""
    hook = getattr(type(callback), name, None)
    return name in vars(callback) or (callable(hook) and not _gates.get(hook, False))


def behind_the_gate(callback: object, name: str) -> Callable[..., Any]:
    """The hook as the runner calls it, since it needs no sorting out."""
    hook: Callable[..., Any] = getattr(callback, name)
    function = getattr(hook, "__func__", None)
    if function is not None and is_gate(function):
        return MethodType(function.__wrapped__, hook.__self__)  # type: ignore[attr-defined]
    return hook


def host_attribute(callback: Any, name: str, asker: FrameType) -> Any:
    """Answers for a hook of a host's own, also one that a later version of that host adds."""
    if name == "async_safe":  # Or Keras would read every value on the training thread.
        return True
    host = _host_in_module(asker.f_globals.get("__name__"))
    if host is not None and name in host.attributes:
        return host.attributes[name]
    if not (name.startswith("on_") or name in _OTHER_HOST_HOOKS or (host and host.has_hook(name))):
        # Raises what Python would have: also the error from inside a property.
        return object.__getattribute__(callback, name)

    def hook(*args: Any, **kwargs: Any) -> Any:
        if (answer := _pass_to_host(callback, name, frame_at(1), args, kwargs)) is _NO_HOST:
            raise _no_such_hook(callback, name)
        return answer

    if host is not None or any(hasattr(_loaded(caller.base), name) for caller in _callers):
        return hook
    raise _no_such_hook(callback, name)


def _no_such_hook(callback: object, name: str) -> AttributeError:
    return AttributeError(
        f"{type(callback).__name__} has no hook {name!r}, and no such attribute. "
        "See help(callbacks.Callback) for the hooks' names."
    )


def _pass_to_host(
    callback: Any, name: str, caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Returns the host's answer to its loop, or `_NO_HOST` if it is no host that calls."""
    host = _host_that_passes(type(args[0])) if args else None  # type: ignore[arg-type]
    if host := host or _host_in_module(caller.f_globals.get("__name__"), True):
        return host.receive(callback, name, caller, args, kwargs)
    attached = binding_of(callback).attached
    if attached and attached[0].is_in_hook:
        return _NO_HOST
    for known in _callers:
        if known.passes_first is None and (found := _forwarding(known, caller)):
            is_taken = _imported(known.host).receive_forwarded(callback, name, found, args, kwargs)
            return None if is_taken else _NO_HOST
    return _NO_HOST


def forwarding_to(host: type, caller: FrameType) -> Forwarding | None:
    """None unless a callback of the host's own kind makes this call."""
    own = (
        known for known in _callers if isinstance(known.host, str) and _loaded(known.host) is host
    )
    return next(filter(None, (_forwarding(known, caller) for known in own)), None)


def _forwarding(known: Caller, caller: FrameType) -> Forwarding | None:
    base = _loaded(known.base)
    return None if base is None else forwarding_in(caller, known.modules, base)


@functools.lru_cache(maxsize=1024)
def _host_in_module(module: str | None, by_module_alone: bool = False) -> Any:
    for caller in _callers:
        if str(module).startswith(caller.modules) and not (by_module_alone and caller.passes_first):
            return _imported(caller.host)
    return None


@functools.lru_cache(maxsize=256)
def _host_that_passes(kind: type) -> Any:
    for caller in _callers:
        if (first := _loaded(caller.passes_first)) is not None and issubclass(kind, first):
            return _imported(caller.host)
    return None


def _loaded(path: str | None) -> Any:
    module, _, name = (path or ":").partition(":")
    return getattr(sys.modules.get(module), name, None)


def _imported(host: Any) -> Any:
    if isinstance(host, str):
        importlib.import_module(host.partition(":")[0])
        return _loaded(host)
    return host
