"""The logs dict that hooks get, and what they may put into it."""

import functools
import operator
import sys
from collections.abc import Mapping
from typing import Any

from ..values.keys import bare_name


class HookLogs:
    """A copy of the logs with detached tensors, which all hooks of one event share.

    Args:
        logs: Values that are recorded after the hooks have run.
        also: Values that are only shown.
        phase: The word to drop from the front of names, or None to keep them as they are.
    """

    def __init__(self, logs: Mapping[str, Any], also: Mapping[str, Any], phase: str | None) -> None:
        self._given = logs
        shown = {**logs, **also}
        self._origins = {} if phase is None else _origins(tuple(shown), phase)
        if self._origins:
            shown = {name: shown[origin] for name, origin in self._origins.items()}
        tensor = getattr(sys.modules.get("torch"), "Tensor", None)
        for name, value in shown.items():
            if value.requires_grad if type(value) is tensor else _has_graph(value):
                shown[name] = value.detach()
        self.logs = shown
        self._before = shown.copy()

    def to_record(self) -> Mapping[str, Any]:
        """The given logs, with whatever the hooks have added or replaced."""
        logs, before = self.logs, self._before
        if list(logs) == list(before) and all(map(operator.is_, logs.values(), before.values())):
            return self._given
        changed = {
            self._origins.get(name, name): value
            for name, value in logs.items()
            if before.get(name) is not value
        }
        return {**self._given, **changed}


@functools.lru_cache(maxsize=256)
def _origins(names: tuple[Any, ...], phase: str) -> dict[str, Any]:
    """The given name behind each bare one, or nothing where all are bare."""
    origins: dict[str, Any] = {}
    for name in names:
        bare = bare_name(str(name), phase)
        if name != "loss" or bare not in origins:  # A loss logged by name wins.
            origins[bare] = name
    return {} if tuple(origins) == names else origins


def _has_graph(value: Any) -> bool:
    # Paddle has another name for it.
    has_graph = getattr(value, "requires_grad", False) or not getattr(value, "stop_gradient", True)
    return has_graph and hasattr(value, "detach")
