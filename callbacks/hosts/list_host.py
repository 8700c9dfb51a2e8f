"""What the adapters share whose host calls its callbacks one by one, from a list."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, ClassVar

from ..hooks.callback import Callback
from ..hooks.hooks import HOOKS, Driver
from ..hooks.saved_state import as_members
from ..hooks.training_loop import Host


class ListAdapter(Host):
    """Serves one fit or one lone evaluation. Its `on_` methods are the host's hooks.

    Attributes:
        dispatcher: The host's object that holds the list and makes the calls.
    """

    # The host's hooks with which a fit, or else an evaluation, may begin.
    starts_fit: ClassVar[tuple[str, ...]] = ("on_train_begin",)
    starts_evaluation: ClassVar[tuple[str, ...]]
    # All of the host's other hooks. A test holds the two sets against the host's base class.
    ignores: ClassVar[tuple[str, ...]] = ()

    def __init__(self, dispatcher: Any, members: Sequence[Callback], trains: bool) -> None:
        self.dispatcher = dispatcher
        self.members = members
        self._leaders: dict[str, Callback | None] = {}
        running = {member._driver for member in members}
        other = running.pop() if len(running) == 1 and not trains else None
        if other is not None and other.is_open and (other.host is None or other.host.is_alive()):
            # An evaluation in the middle of another loop's fit joins that fit's run.
            self.is_guest, self.driver, self._displaced = True, other, other.host
        else:
            self.is_guest, self.driver, self._displaced = False, Driver(members), None
            self.driver.attach()
        self.driver.host = self

    @classmethod
    def receive(
        cls,
        callback: Callback,
        name: str,
        caller: FrameType,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        """Takes one of the host's calls. Of all our callbacks in its list, the first acts."""
        if (adapter := cls.serving(callback, name, caller.f_locals.get("self"))) is not None:
            adapter.handle(name, args, kwargs)

    @classmethod
    def serving(cls, callback: Callback, name: str, dispatcher: Any) -> Any:
        adapter = None if callback._driver is None else callback._driver.host
        if name in cls.starts_fit or not (
            isinstance(adapter, cls) and adapter.dispatcher is dispatcher
        ):
            if name not in cls.starts_fit and name not in cls.starts_evaluation:
                return None
            members = cls.members_of(dispatcher) or [callback]
            if leader(members, name) is not callback:
                return None
            return cls(dispatcher, members, trains=name in cls.starts_fit)
        if name not in adapter._leaders:
            adapter._leaders[name] = leader(adapter.members, name)
        return adapter if adapter._leaders[name] is callback else None

    @classmethod
    def members_of(cls, dispatcher: Any) -> list[Callback]:
        listed = getattr(dispatcher, "callbacks", ())
        return as_members([callback for callback in listed if isinstance(callback, Callback)])

    def handle(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if (handler := getattr(self, name, None)) is None:
            return
        try:
            handler(*args, **kwargs)
        except BaseException as error:  # The host has no hook that would tell us.
            if self.is_guest:
                self.leave()
            else:
                self.driver.on_failure(error)
            raise

    def leave(self) -> None:
        """Call it when an evaluation ends."""
        if self.is_guest:
            self.driver.host = self._displaced


def leader(members: Sequence[Callback], name: str) -> Callback | None:
    """The first callback through which this hook reaches us: a user's own method hides it."""
    return next((m for m in members if name in HOOKS or not hasattr(type(m), name)), None)


def host_variables(marker: str) -> Mapping[str, Any]:
    """The variables of the nearest calling function that has one named `marker`, or none.

    Hosts hand their callbacks less than they have at hand. Each use has a way out for a version in
    which the names have changed.
    """
    return next(all_host_variables(marker), {})


def all_host_variables(marker: str) -> Iterator[Mapping[str, Any]]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if marker in frame.f_code.co_varnames:
            yield frame.f_locals
        frame = frame.f_back
