"""The state of a list of callbacks, as a checkpoint holds it."""

import io
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .._utils.arguments import check_version
from .._utils.problems import warn
from .._utils.ranks import current_rank
from .._utils.storage import replace_file
from .binding import binding_of
from .callback import Callback

STATE_VERSION = 2
# Where the state is in a checkpoint that is a dict, and in one that is a folder.
CHECKPOINT_KEY, STATE_FILE = "fit_callbacks", "fit_callbacks.pt"
_OFF_RANK_0 = "version_off_rank_0"


def saved_state(callbacks: Sequence[Callback], step: int, epoch: int, rank: int) -> dict[str, Any]:
    """Its shape suits `torch.distributed.checkpoint`.

    That loads just the keys which a new list's state has, and refuses a checkpoint that lacks one.
    So the callbacks' states travel in a tuple, which it takes whole, under a key that every version
    has. Of a key that several ranks have it keeps any rank's value, so only rank 0 has that key.
    """
    states = {key: state for key, one in _keyed(callbacks) if (state := one.state_dict())}
    content = (STATE_VERSION, states)
    own = {"rank": rank, _OFF_RANK_0: content} if rank else {"version": content}
    return {"step": step, "epoch": epoch, **own}


def callback_states(state: dict[str, Any]) -> dict[str, Any]:
    content: Any = state.get(_OFF_RANK_0, state.get("version"))
    # Version 1 has them under a key of their own.
    is_pair = isinstance(content, tuple | list)
    version, states = content if is_pair else (content, state.get("callbacks", {}))
    check_version({"version": version}, STATE_VERSION)
    return dict(states)


def restore_state(callbacks: Sequence[Callback], state: dict[str, Any]) -> None:
    states = callback_states(state)
    if state.get("rank") and current_rank()[0] == 0:
        warn(
            f"The callbacks' state was saved on rank {state['rank']}, and only rank 0's state "
            "says which run to continue, so logging starts a new run. Save state_dict() on rank "
            "0, or name the run with continue_run=."
        )
    for key, callback in _keyed(callbacks):
        binding_of(callback).set_saved_position(state["step"], state["epoch"])
        if key in states:
            callback.load_state_dict(states[key])


def write_state_file(path: Path, state: dict[str, Any]) -> None:
    import torch

    torch.save(state, content := io.BytesIO())
    replace_file(path, content.getvalue())


def read_state_file(path: Path) -> dict[str, Any]:
    import torch

    return dict(torch.load(path, "cpu", weights_only=True))


def _keyed(callbacks: Sequence[Callback]) -> Iterable[tuple[str, Callback]]:
    """Keys that are the same in the next process, and hold no module path."""
    seen: Counter[str] = Counter()
    for callback in callbacks:
        kind = type(callback).__name__
        yield f"{kind}#{seen[kind]}", callback
        seen[kind] += 1
