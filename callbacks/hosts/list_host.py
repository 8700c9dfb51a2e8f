"""The base class of an adapter for a loop that calls a list of callbacks."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from .._utils.problems import warn
from ..hooks import gate
from ..hooks.binding import binding_of, fit_of
from ..hooks.callback import HOOKS, Callback, allow_shortcut
from ..hooks.runner import as_callbacks
from . import detect
from .call import Call, Forwarding
from .host import Host
from .loops import KnownLoop

_Self = TypeVar("_Self", bound="ListHost")


class ListHost(Host):
    """A `Host` for a loop that calls a list of callbacks, so that ours go straight into that list.

    One is made for each fit or lone evaluation. Its methods are the loop's own hooks, and each is
    called once, however many of our callbacks the list holds.

    Attributes:
        dispatcher: The loop's object that holds the list and makes the calls.
        thread: The one that runs the loop.
    """

    # What the names of the modules that make the calls start with.
    called_from: ClassVar[tuple[str, ...]] = ()
    # The loop's hooks that always begin something new, and those that do when nothing is running.
    begins: ClassVar[tuple[str, ...]] = ("on_train_begin",)
    may_begin: ClassVar[tuple[str, ...]] = ()
    # Those that a callback must pass on, if it stands between the loop and ours.
    needs: ClassVar[tuple[str, ...]] = ()
    # All of its other hooks. A test holds the sets against the loop's base class.
    ignores: ClassVar[tuple[str, ...]] = ()
    # What the loop reads from each callback. What it assigns to these names is dropped.
    attributes: ClassVar[Mapping[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if modules := vars(cls).get("called_from"):
            detect.register(KnownLoop(tuple(modules), cls))

    def __init__(self, dispatcher: Any, callbacks: Sequence[Callback]) -> None:
        super().__init__(callbacks)
        self.dispatcher = dispatcher
        self.thread = threading.current_thread()
        self._leaders: dict[str, Callback | None] = {}
        self.hooks.attach()

    @classmethod
    def callbacks_of(cls, dispatcher: Any) -> Sequence[Any]:
        """The loop's list. Others than ours may be in it."""
        return getattr(dispatcher, "callbacks", ())

    @classmethod
    def has_hook(cls, name: str) -> bool:
        """For a name that does not start with `on_`."""
        return name in (*cls.begins, *cls.may_begin, *cls.needs, *cls.ignores)

    @classmethod
    def receive(cls, call: Call) -> Any:
        """Takes each of the loop's calls on each of our callbacks. The loop gets its result."""
        if (host := cls.serving(call.callback, call.name, call.dispatcher)) is not None:
            host.handle(call.name, *call.args, **call.kwargs)

    @classmethod
    def receive_forwarded(cls, call: Call, forwarding: Forwarding) -> bool:
        """False if the call is left to count as a hand-written loop's."""
        if not forwarding.lacks(cls.needs):
            is_the_loops = hasattr(forwarding.base, call.name)
            if is_the_loops:
                cls.receive(call._replace(frame=forwarding.frame))
            return is_the_loops
        if call.name in HOOKS and fit_of(call.callback) is None:
            cls._warn_of_gaps(forwarding)
        return call.name not in HOOKS

    @classmethod
    def serving(cls: type[_Self], callback: Callback, name: str, dispatcher: Any) -> _Self | None:
        """None if another of the list's callbacks stands for this call, or it means nothing."""
        if name not in cls.begins:
            for hooks in reversed(binding_of(callback).attached):
                if isinstance(host := hooks.host, cls) and host.dispatcher is dispatcher:
                    return host if host.leader(name) is callback else None
            if name not in cls.may_begin:
                return None
        ours, forwarding = cls.ours_in(dispatcher), None
        if not any(one is callback for one in ours):
            forwarding = detect.forwarding_to(cls)
            ours = as_callbacks([*(forwarding.held() if forwarding else ()), callback])
        if first_listener(ours, name) is not callback:
            return None
        if forwarding is not None and forwarding.lacks(cls.needs):
            cls._warn_of_gaps(forwarding)
        return cls(dispatcher, ours)

    @classmethod
    def _warn_of_gaps(cls, forwarding: Forwarding) -> None:
        warn(
            f"{type(forwarding.wrapper).__name__} forwards some of {cls.label}'s hooks to the "
            f"logging callbacks that it wraps, but not {', '.join(forwarding.lacks(cls.needs))}. "
            "So values may be missing, be logged at wrong steps, or be running means. Put the "
            f"logging callbacks directly in {cls.label}'s list of callbacks."
        )

    @classmethod
    def ours_in(cls, dispatcher: Any) -> list[Callback]:
        listed = cls.callbacks_of(dispatcher)
        return as_callbacks(
            [one for one in listed if isinstance(one, Callback) or hasattr(one, "fit_callbacks")]
        )

    def calls(self, name: str) -> bool:
        return hasattr(self, name) or name in (*self.begins, *self.may_begin, *self.ignores)

    def leader(self, name: str) -> Callback | None:
        if name not in self._leaders:
            self._leaders[name] = first_listener(self.hooks.callbacks, name)
        return self._leaders[name]

    def handle(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        """An exception fails the fit, since few loops have a hook that would tell us."""
        if (handler := getattr(self, name, None)) is not None:
            self.guarded(handler, *args, **kwargs)

    def other_hosts(self) -> list[Any]:
        """Those of the running fits that its callbacks are in."""
        attached = (hooks for one in self.hooks.callbacks for hooks in binding_of(one).attached)
        return list({h.host: None for h in attached if h is not self.hooks and h.fit is not None})

    def add_shortcuts(
        self,
        handlers: Mapping[str, Callable[..., Any] | None],
        others: Callable[..., Any] | None = None,
    ) -> None:
        """For hooks of every batch: the leader gives the handler at once, and the other callbacks
        `others`, which is None for a loop that skips such a hook."""
        if not {*map(id, self.ours_in(self.dispatcher))} >= {*map(id, self.hooks.callbacks)}:
            return  # A callback that forwards its hooks would call the None.
        for name in handlers:
            allow_shortcut(name)
        for callback in self.hooks.callbacks:
            binding_of(callback).set_shortcuts(
                {
                    name: handler if self.leader(name) is callback else others
                    for name, handler in handlers.items()
                    if not gate.has_own(callback, name)
                }
            )


def first_listener(callbacks: Sequence[Callback], name: str) -> Callback | None:
    """The first callback through which this hook reaches us: a user's own method hides it."""
    return next((one for one in callbacks if name in HOOKS or not gate.has_own(one, name)), None)
