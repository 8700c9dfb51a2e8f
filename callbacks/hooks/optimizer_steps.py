"""How far an optimizer has come, for loops that count their steps from 0 in each fit."""

import contextlib
import weakref
from collections.abc import Sequence
from typing import Any

from ..metrics.progress import Progress

# Each optimizer's last fit, and its groups then. Loading a state into it replaces those.
_last_fits: weakref.WeakKeyDictionary[Any, tuple[Progress, object]] = weakref.WeakKeyDictionary()


def note_fit(optimizers: Sequence[Any], progress: Progress) -> None:
    for optimizer in map(_unwrapped, optimizers):
        with contextlib.suppress(TypeError, AttributeError):  # Not torch's.
            _last_fits[optimizer] = (progress, optimizer.param_groups)


def end_of_last_fit(optimizers: Sequence[Any]) -> Progress | None:
    """Where these optimizers stopped in this process, if they go on from there."""
    for optimizer in map(_unwrapped, optimizers):
        with contextlib.suppress(TypeError, KeyError):
            progress, groups = _last_fits[optimizer]
            if groups is optimizer.param_groups and progress.step and not progress.training:
                return progress
    return None


def counted_updates(optimizers: Sequence[Any]) -> int:
    """By the state of torch's optimizers, most of which count. It may wait for the device."""
    states = (getattr(_unwrapped(optimizer), "state", None) for optimizer in optimizers)
    each = (one for state in states if isinstance(state, dict) for one in state.values())
    return max((int(one.get("step", 0)) for one in each if isinstance(one, dict)), default=0)


def _unwrapped(optimizer: Any) -> Any:
    """Accelerate and Fabric may wrap one optimizer anew for each fit."""
    while (inner := getattr(optimizer, "optimizer", None)) is not None and inner is not optimizer:
        optimizer = inner
    return optimizer
