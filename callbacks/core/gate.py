"""Lets one object be a callback in every host, with no host imported or patched.

Hosts do not check their callbacks' types. They fetch hooks by name, and some of those names are
also ours, with other arguments. So each of our hooks stands behind a gate, which sorts out who is
calling: our own driver, a host, or a hand-written loop.
"""

import functools
import importlib
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

# The package of a host's classes, and the module in `hosts/` that translates its calls.
_HOSTS = {"lightning": "lightning", "pytorch_lightning": "lightning"}
_OTHER_HOST_HOOKS = ("setup", "teardown")

# Every gate, and whether the hook behind it is the base class's empty one.
_gates: weakref.WeakKeyDictionary[Callable[..., Any], bool] = weakref.WeakKeyDictionary()


@functools.lru_cache(maxsize=256)
def _host_name(kind: type) -> str | None:
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((_HOSTS[package] for package in packages if package in _HOSTS), None)


def host_of(thing: object) -> ModuleType | None:
    """The adapter module of the host that `thing` comes from, such as its trainer."""
    name = _host_name(type(thing))  # type: ignore[arg-type]
    return None if name is None else _adapter_module(name)


@functools.cache
def _adapter_module(name: str) -> ModuleType:
    return importlib.import_module(f"..hosts.{name}", __package__)


def gated(hook: Callable[..., Any], name: str, does_nothing: bool) -> Callable[..., Any]:
    @functools.wraps(hook)
    def gate(callback: Any, *args: Any, **kwargs: Any) -> Any:
        driver = callback._driver
        if driver is not None and driver.depth and not (args and host_of(args[0])):
            return hook(callback, *args, **kwargs)  # The driver, or `super()` below it.
        if args and (host := host_of(args[0])) is not None:
            return host.receive(callback, name, args, kwargs)
        return getattr(driver or callback._drive_alone(), name)(*args, **kwargs)

    _gates[gate] = does_nothing
    return gate


def is_gate(hook: Callable[..., Any]) -> bool:
    return hook in _gates


def is_overridden(callback: object, name: str) -> bool:
    hook = getattr(callback, name)
    return not _gates.get(getattr(hook, "__func__", is_overridden), False)


def host_hook(callback: Any, name: str) -> Callable[..., Any] | None:
    """Answers a host that asks for a hook of its own, also one that a later version adds."""
    driver = callback._driver
    if driver is not None and driver.host is not None:
        hooks: dict[str, Callable[..., Any] | None] = driver.host.shortcuts[id(callback)]
        if name in hooks:
            return hooks[name]
    if not (name.startswith("on_") or name in _OTHER_HOST_HOOKS):
        # Raises what Python would have: also the error from inside a property.
        return object.__getattribute__(callback, name)  # type: ignore[no-any-return]

    def hook(*args: Any, **kwargs: Any) -> Any:
        host = host_of(args[0]) if args else None
        if host is None:
            raise AttributeError(
                f"{type(callback).__name__} has no hook {name!r}. "
                "See help(callbacks.Callback) for the hooks' names."
            )
        return host.receive(callback, name, args, kwargs)

    return hook


def is_planted(name: str, value: object) -> bool:
    """Lightning overwrites `log` and `log_dict`, which may be the user's own attributes."""
    return name in ("log", "log_dict") and host_of(getattr(value, "__self__", None)) is not None
