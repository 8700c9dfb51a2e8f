"""Sends each outside call of a hook to the door, which knows the training libraries.

Libraries fetch hooks by name, and some of those names are also ours, with other arguments. So
each of our hooks is wrapped in a gate. Our own `HookRunner` calls the hook behind it.
"""

import functools
import inspect
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any, Protocol


class Door(Protocol):
    """Tells which loop is calling. `Callback` calls it directly from the method that is asked."""

    def call(self, callback: Any, name: str, hook: Any, args: Any, kwargs: Any) -> Any:
        """Takes a call of the gate in front of `hook`, and returns what the caller expects."""

    def attribute(self, callback: Any, name: str) -> Any:
        """One that `callback` lacks: a host's own hook, also one that a later version adds."""

    def may_assign(self, name: str) -> bool:
        """False where a host sets it on every callback, for a purpose that ours lack."""

    def apparent_class(self, callback: Any) -> type:
        """For a host that takes only instances of its own base class, that class."""

    def was_appended_by_a_host(self, thing: object) -> bool:
        """Whether it is a callback that a host may have put into the user's list."""


door: Door
# Every gate, and whether the hook behind it is the base class's empty one.
_gates: weakref.WeakKeyDictionary[Callable[..., Any], bool] = weakref.WeakKeyDictionary()


def install(given: Door) -> None:
    global door
    door = given


def gated(hook: Callable[..., Any], name: str, does_nothing: bool) -> Callable[..., Any]:
    @functools.wraps(hook)
    def gate(callback: Any, *args: Any, **kwargs: Any) -> Any:
        return door.call(callback, name, hook, args, kwargs)

    if inspect.isfunction(hook):
        vars(gate)["__signature__"] = _with_any_keywords(inspect.signature(hook))
    _gates[gate] = does_nothing
    return gate


def _with_any_keywords(signature: inspect.Signature) -> inspect.Signature:
    """A gate also takes those of `CallbackList`, and a host may drop what a signature lacks."""
    parameters = list(signature.parameters.values())
    if parameters and parameters[-1].kind is inspect.Parameter.VAR_KEYWORD:
        return signature
    keywords = inspect.Parameter("keywords", inspect.Parameter.VAR_KEYWORD)
    return signature.replace(parameters=[*parameters, keywords])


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
