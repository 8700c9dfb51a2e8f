"""Online, offline or disabled: the most restrictive wish wins."""

import os
from typing import Literal

Mode = Literal["online", "offline", "disabled"]
MODES: tuple[Mode, ...] = ("online", "offline", "disabled")


def effective_mode(argument: str | None, backend_mode: Mode = "online") -> Mode:
    """Combines the argument, `CALLBACKS_MODE` and what the backend's own variable says."""
    wishes = [backend_mode]
    if argument is not None:
        wishes.append(_checked("mode", argument))
    if variable := os.environ.get("CALLBACKS_MODE", "").strip():
        wishes.append(_checked("CALLBACKS_MODE", variable.lower()))
    return max(wishes, key=MODES.index)


def _checked(source: str, mode: str) -> Mode:
    for known in MODES:
        if mode == known:
            return known
    raise ValueError(f'{source}={mode!r} is not a mode. Use "online", "offline" or "disabled".')
