"""What the door hands to an adapter: a loop's call on one of our callbacks."""

from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

from ..hooks.callback import Callback
from .frames import receiver_of


class Call(NamedTuple):
    """`name` is that of the loop's hook, and `frame` is the loop's own code that calls it."""

    callback: Callback
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    frame: FrameType

    @property
    def dispatcher(self) -> Any:
        """The loop's object that makes the call."""
        return receiver_of(self.frame)


class Forwarding(NamedTuple):
    """A callback of the host's own kind, which passes the host's calls on to ours."""

    wrapper: object
    base: type  # The class of the host's own callbacks.
    frame: FrameType  # The host's call on the wrapper.

    def lacks(self, hooks: Iterable[str]) -> list[str]:
        """Those of the host's hooks that the wrapper has left as they are, doing nothing."""
        kind, base = type(self.wrapper), self.base
        known = (name for name in hooks if hasattr(base, name) and name not in vars(self.wrapper))
        return [name for name in known if getattr(kind, name) is getattr(base, name)]

    def held(self) -> list[Callback]:
        """Ours among the wrapper's attributes, and among the items of its lists."""
        values = vars(self.wrapper).values()
        items = (one for v in values for one in (v if isinstance(v, list | tuple) else [v]))
        return [one for one in items if isinstance(one, Callback)]
