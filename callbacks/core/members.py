"""The callbacks of one loop: their order, and their saved state."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from ..engine.outlet import check_version
from .callback import Callback
from .gate import host_of

STATE_VERSION = 1


def as_members(given: object) -> list[Callback]:
    """Takes one callback, or lists of them. Each counts once."""
    if isinstance(given, Callback):
        return [given]
    # Lightning appends its own callbacks to the list that the user gave it.
    if given is None or host_of(given) is not None:
        return []
    if isinstance(given, type) and issubclass(given, Callback):
        raise TypeError(f"{given.__name__} is a class. Pass an instance: {given.__name__}().")
    if isinstance(given, str | dict) or not isinstance(given, Iterable):
        raise TypeError(
            f"{given!r} is not a callback. Pass instances of callbacks.Callback, or a list of them."
        )
    return list({id(member): member for item in given for member in as_members(item)}.values())


def saved_state(members: Sequence[Callback], step: int, epoch: int) -> dict[str, Any]:
    states = {key: state for key, member in _keyed(members) if (state := member.state_dict())}
    return {"version": STATE_VERSION, "step": step, "epoch": epoch, "callbacks": states}


def restore_state(members: Sequence[Callback], state: dict[str, Any]) -> tuple[int, int]:
    """Gives each member its state. Returns the step and the epoch."""
    check_version(state, STATE_VERSION)
    for key, member in _keyed(members):
        if key in state["callbacks"]:
            member.load_state_dict(state["callbacks"][key])
    return state["step"], state["epoch"]


def _keyed(members: Sequence[Callback]) -> Iterable[tuple[str, Callback]]:
    """Keys that are the same in the next process, and hold no module path."""
    seen: Counter[str] = Counter()
    for member in members:
        kind = type(member).__name__
        yield f"{kind}#{seen[kind]}", member
        seen[kind] += 1
