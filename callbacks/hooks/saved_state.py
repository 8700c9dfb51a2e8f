"""The callbacks of one loop: their order, and their saved state."""

import contextlib
import io
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .._utils.problems import warn
from .._utils.ranks import current_rank
from .._utils.storage import replace_file
from ..pipeline.export.handle import check_version
from .callback import Callback
from .gate import is_from_lightning
from .hooks import Driver

STATE_VERSION = 1
# Where the state is in a checkpoint that is a dict, and in one that is a folder.
CHECKPOINT_KEY, STATE_FILE = "fit_callbacks", "fit_callbacks.pt"


def as_members(given: object) -> list[Callback]:
    """Takes one callback, or lists of them. Each counts once."""
    if isinstance(given, Callback):
        return [given]
    # Lightning appends its own callbacks to the list that the user gave it.
    if given is None or is_from_lightning(given):
        return list(getattr(given, "fit_callbacks", ()))
    if isinstance(given, type) and issubclass(given, Callback):
        raise TypeError(f"{given.__name__} is a class. Pass an instance: {given.__name__}().")
    if isinstance(given, str | dict) or not isinstance(given, Iterable):
        raise TypeError(
            f"{given!r} is not a callback. Pass instances of callbacks.Callback, or a list of them."
        )
    return list({id(member): member for item in given for member in as_members(item)}.values())


def saved_state(members: Sequence[Callback], step: int, epoch: int) -> dict[str, Any]:
    driver = members[0]._driver if members else None
    session = driver.session if driver is not None and driver.progress.training else None
    if driver is not None:
        driver.timeline.note_save()
    with contextlib.nullcontext() if session is None else session.carrying():
        states = {key: state for key, member in _keyed(members) if (state := member.state_dict())}
    state = {"version": STATE_VERSION, "step": step, "epoch": epoch, "callbacks": states}
    return {**state, "rank": driver.loop.rank} if driver is not None and driver.loop.rank else state


def restore_state(members: Sequence[Callback], state: dict[str, Any]) -> tuple[int, int]:
    """Gives each member its state. Returns the step and the epoch."""
    check_version(state, STATE_VERSION)
    if state.get("rank") and current_rank()[0] == 0:
        warn(
            f"This state was taken on rank {state['rank']}, which does not know the run, so the "
            "fit starts a new one. Save rank 0's state, or name the run with continue_run=."
        )
    for key, member in _keyed(members):
        member._restored_position = (state["step"], state["epoch"])
        if key in state["callbacks"]:
            member.load_state_dict(state["callbacks"][key])
    return state["step"], state["epoch"]


def start_of_resumed_fit(
    members: Sequence[Callback], counted: tuple[int, int] | None
) -> tuple[int, int]:
    """The step and the epoch for a host that restores nothing. `counted` is by its own counter."""
    for member in members:
        if member._restored_position is not None:
            return member._restored_position
    outlets = (m._outlet for m in members if m._outlet and m._outlet.mode != "disabled")
    return counted or next(filter(None, (outlet.last_epoch_end() for outlet in outlets)), (0, 0))


def save_state_file(path: Path, driver: Driver) -> None:
    import torch

    content = io.BytesIO()
    torch.save(saved_state(driver.members, driver.progress.step, driver.progress.epoch), content)
    replace_file(path, content.getvalue())


def save_state_beside(checkpoint: Path, driver: Driver) -> None:
    save_state_file(checkpoint.with_name(f"{checkpoint.name}.{STATE_FILE}"), driver)


def load_state_file(path: Path, members: Sequence[Callback]) -> None:
    import torch

    if path.is_file():
        restore_state(members, torch.load(path, "cpu", weights_only=True))


def _keyed(members: Sequence[Callback]) -> Iterable[tuple[str, Callback]]:
    """Keys that are the same in the next process, and hold no module path."""
    seen: Counter[str] = Counter()
    for member in members:
        kind = type(member).__name__
        yield f"{kind}#{seen[kind]}", member
        seen[kind] += 1
