"""How far an optimizer has come, for loops that count their steps from 0 in each fit."""

import contextlib
import weakref
from collections.abc import Sequence
from typing import Any

from ..metrics.progress import Progress

_MOST_WRAPPERS = 3

# Each optimizer's last fit, by the kind of loop. Loading a state into the optimizer clears it.
_last_fits: weakref.WeakKeyDictionary[Any, dict[str, Progress]] = weakref.WeakKeyDictionary()


def note_fit(optimizers: Sequence[Any], loop: str, progress: Progress) -> None:
    for optimizer in map(_unwrapped, optimizers):
        with contextlib.suppress(TypeError, AttributeError):  # Not torch's.
            if optimizer not in _last_fits:
                optimizer.register_load_state_dict_post_hook(_forget)
            _last_fits[optimizer] = {loop: progress}


def end_of_last_fit(optimizers: Sequence[Any], loop: str) -> Progress | None:
    """Where these optimizers stopped in this process, if the same kind of loop goes on."""
    for optimizer in map(_unwrapped, optimizers):
        with contextlib.suppress(TypeError):
            progress = _last_fits.get(optimizer, {}).get(loop)
            if progress and progress.step and not progress.training:
                return progress
    return None


def counted_updates(optimizers: Sequence[Any]) -> int:
    """By the state of torch's optimizers, most of which count. It may wait for the device."""
    states = (getattr(_unwrapped(optimizer), "state", None) for optimizer in optimizers)
    each = (one for state in states if isinstance(state, dict) for one in state.values())
    return max((int(one.get("step", 0)) for one in each if isinstance(one, dict)), default=0)


def _forget(optimizer: Any) -> None:
    """One that is put back during a fit, as after a spike, is still that fit's."""
    if not any(progress.training for progress in _last_fits.get(optimizer, {}).values()):
        _last_fits[optimizer] = {}


def _unwrapped(optimizer: Any) -> Any:
    """Accelerate and Fabric may wrap one optimizer anew for each fit."""
    for _ in range(_MOST_WRAPPERS):
        optimizer = getattr(optimizer, "optimizer", optimizer)
    return optimizer
