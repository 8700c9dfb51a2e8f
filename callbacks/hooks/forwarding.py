"""A callback of a host's own kind that passes the host's calls on to ours."""

from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

from .._internals.frames import variables_of

_MOST_FRAMES_BETWEEN = 4


class Forwarding(NamedTuple):
    wrapper: Any
    base: Any  # The class of the host's own callbacks.
    dispatch: FrameType  # The host's own call.

    def lacks(self, hooks: Iterable[str]) -> list[str]:
        """Those of the host's hooks that the wrapper has left as they are, doing nothing."""
        kind, base = type(self.wrapper), self.base
        known = (name for name in hooks if hasattr(base, name) and name not in vars(self.wrapper))
        return [name for name in known if getattr(kind, name) is getattr(base, name)]

    def held(self) -> list[Any]:
        """The wrapper's attributes, and the items of its lists."""
        values = vars(self.wrapper).values()
        return [one for v in values for one in (v if isinstance(v, list | tuple) else [v])]


def forwarding_in(caller: FrameType, modules: tuple[str, ...], base: Any) -> Forwarding | None:
    frame = caller
    for _ in range(_MOST_FRAMES_BETWEEN):
        if (above := frame.f_back) is None:
            break
        if str(above.f_globals.get("__name__")).startswith(modules):
            wrapper = variables_of(frame).get("self")
            return Forwarding(wrapper, base, above) if isinstance(wrapper, base) else None
        frame = above
    return None
