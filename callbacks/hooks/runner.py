"""The callbacks of one fit: their order, and who listens to what."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..metrics.aggregation.observer import Observer
from ..metrics.export.handle import BackendHandle
from . import gate
from .binding import binding_of
from .callback import HOOKS, Callback
from .gate import behind_the_gate, has_own

Listeners = dict[str, list[Callable[..., Any]]]


class HookRunner:
    """Calls a hook on each callback that has it.

    Attributes:
        callbacks: Monitors come before destinations, whatever the order of the list.
        active: Those that have work to do. A disabled destination has none.
        backends: Those of the destinations that are not disabled.
        depth: How many hooks are running.
    """

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self.callbacks = sorted(callbacks, key=lambda one: binding_of(one).backend is not None)
        handles = [handle for one in callbacks if (handle := binding_of(one).backend)]
        self.has_destination = bool(handles)
        self.backends: list[BackendHandle] = [h for h in handles if h.mode != "disabled"]
        self.active = list(filter(self._has_work, self.callbacks))
        told = [c for c in self.callbacks if binding_of(c).backend or self._has_work(c)]
        self.listeners: Listeners = {
            name: [behind_the_gate(one, name) for one in told if has_own(one, name)]
            for name in HOOKS
        }
        self.depth = 0

    @property
    def idle(self) -> list[Callback]:
        return [callback for callback in self.callbacks if not self._has_work(callback)]

    def call(self, listeners: Iterable[Callable[..., Any]], args: Sequence[Any]) -> None:
        self.depth += 1
        try:
            for hook in listeners:
                hook(*args)
        finally:
            self.depth -= 1

    def remove_listener(self, callback: Callback, name: str) -> None:
        own = behind_the_gate(callback, name)
        self.listeners[name] = [hook for hook in self.listeners[name] if hook != own]

    def _has_work(self, callback: Callback) -> bool:
        if (handle := binding_of(callback).backend) is not None:
            return handle in self.backends
        if self.backends or not isinstance(callback, Observer):
            return True
        is_enabled = callback.works_when == "enabled" and not self.has_destination
        return is_enabled or callback.works_when == "always"


def as_callbacks(given: object) -> list[Callback]:
    """Takes one callback, or lists of them. Each counts once."""
    if isinstance(given, Callback):
        return [given]
    if given is None or gate.door.was_appended_by_a_host(given):
        return list(getattr(given, "fit_callbacks", ()))
    if isinstance(given, type) and issubclass(given, Callback):
        raise TypeError(f"{given.__name__} is a class. Pass an instance: {given.__name__}().")
    if isinstance(given, str | dict) or not isinstance(given, Iterable):
        raise TypeError(
            f"{given!r} is not a callback. Pass instances of callbacks.Callback, or a list of them."
        )
    return list({id(one): one for item in given for one in as_callbacks(item)}.values())
