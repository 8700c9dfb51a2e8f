"""Lets one object be a callback in every host, with no host imported or patched.

Hosts do not check their callbacks' types. They fetch hooks by name, and some of those names are
also ours, with other arguments. So each of our hooks stands behind a gate, which sorts out who is
calling: our own driver, a host, or a hand-written loop. Lightning is known by the trainer that it
passes first, and the other hosts by the module that calls.
"""

import functools
import importlib
import sys
import weakref
from collections.abc import Callable, Mapping
from types import FrameType, MethodType, ModuleType
from typing import Any

_LIGHTNING = ("lightning", "pytorch_lightning")
# The start of a calling module's name, and the module in `hosts/` that translates its calls.
_CALLERS = {
    "keras.": "keras.host",
    "paddle.hapi.": "paddle",
    "transformers.trainer_callback": "transformers",
    "lightning.fabric.": "fabric",
    "lightning_fabric.": "fabric",
}
_OTHER_HOST_HOOKS = ("setup", "teardown", "set_model", "set_params")
_SHORTCUTS = "_shortcuts_of_the_fit"

# Every gate, and whether the hook behind it is the base class's empty one.
_gates: weakref.WeakKeyDictionary[Callable[..., Any], bool] = weakref.WeakKeyDictionary()


def is_from_lightning(thing: object) -> bool:
    return _is_lightnings(type(thing))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=256)
def _is_lightnings(kind: type) -> bool:
    return any(base.__module__.partition(".")[0] in _LIGHTNING for base in kind.__mro__)


@functools.lru_cache(maxsize=256)
def _is_trainer(kind: type) -> bool:
    """Not Lightning's exceptions, say, which `on_failure` gets."""
    return _is_lightnings(kind) and hasattr(kind, "fit")


@functools.lru_cache(maxsize=256)
def _host_that_calls(module: str) -> ModuleType | None:
    names = (name for start, name in _CALLERS.items() if module.startswith(start))
    return next(map(_adapter_module, names), None)


@functools.cache
def _adapter_module(name: str) -> ModuleType:
    return importlib.import_module(f"..hosts.{name}", __package__)


def _pass_to_host(
    callback: Any, name: str, caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> bool:
    """False if it is no host that calls."""
    if (host := _host_that_calls(caller.f_globals.get("__name__", ""))) is not None:
        host.Adapter.receive(callback, name, caller, args, kwargs)
    elif args and _is_trainer(type(args[0])):  # type: ignore[arg-type]
        _adapter_module("lightning.host").receive(callback, name, args, kwargs)
    else:
        return False
    return True


def gated(hook: Callable[..., Any], name: str, does_nothing: bool) -> Callable[..., Any]:
    @functools.wraps(hook)
    def gate(callback: Any, *args: Any, **kwargs: Any) -> Any:
        if _pass_to_host(callback, name, sys._getframe(1), args, kwargs):
            return None
        driver = callback._driver
        if driver is not None and driver.depth:
            return hook(callback, *args, **kwargs)  # The driver, or `super()` below it.
        if driver is not None and driver.host is not None and name == "on_train_begin":
            driver = None  # The host's fit has died.
        return getattr(driver or callback._drive_alone(), name)(*args, **kwargs)

    _gates[gate] = does_nothing
    return gate


def is_gate(hook: Callable[..., Any]) -> bool:
    return hook in _gates


def is_overridden(callback: object, name: str) -> bool:
    hook = getattr(callback, name)
    return not _gates.get(getattr(hook, "__func__", is_overridden), False)


def behind_the_gate(callback: object, name: str) -> Callable[..., Any]:
    """The hook as the driver calls it, since it needs no sorting out."""
    hook: Callable[..., Any] = getattr(callback, name)
    function = getattr(hook, "__func__", None)
    if function is not None and is_gate(function):
        return MethodType(function.__wrapped__, hook.__self__)  # type: ignore[attr-defined]
    return hook


def has_own(callback: object, name: str) -> bool:
    """Whether the user has given it a hook of this name, be that one of ours or a host's."""
    return name in vars(callback) or (
        hasattr(type(callback), name) and is_overridden(callback, name)
    )


def host_attribute(callback: Any, name: str) -> Any:
    """Answers a host that asks for a hook of its own, also one that a later version adds."""
    if name == "async_safe":  # Or Keras would read every value on the training thread.
        return True
    if not (name.startswith("on_") or name in _OTHER_HOST_HOOKS):
        # Raises what Python would have: also the error from inside a property.
        return object.__getattribute__(callback, name)

    def hook(*args: Any, **kwargs: Any) -> None:
        if not _pass_to_host(callback, name, sys._getframe(1), args, kwargs):
            raise AttributeError(
                f"{type(callback).__name__} has no hook {name!r}. "
                "See help(callbacks.Callback) for the hooks' names."
            )

    return hook


def set_shortcuts(callback: Any, hooks: Mapping[str, Callable[..., None] | None]) -> None:
    """Lets a host skip the gate for these hooks of its own, until the next call of this."""
    own = vars(callback)
    for name in own.pop(_SHORTCUTS, ()):
        own.pop(name, None)
    if hooks:
        own.update(hooks, **{_SHORTCUTS: tuple(hooks)})


def without_shortcuts(attributes: Mapping[str, Any]) -> dict[str, Any]:
    left_out = (_SHORTCUTS, *attributes.get(_SHORTCUTS, ()))
    return {name: value for name, value in attributes.items() if name not in left_out}


def is_planted(name: str, value: object) -> bool:
    """Lightning overwrites `log` and `log_dict`, which may be the user's own attributes."""
    return name in ("log", "log_dict") and is_from_lightning(getattr(value, "__self__", None))
