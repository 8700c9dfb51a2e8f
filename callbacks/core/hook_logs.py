"""The logs dict that hooks get, and what they may put into it."""

from collections.abc import Mapping
from typing import Any

from ..rules.keys import bare_name


class HookLogs:
    """A copy of the logs with detached tensors, which all hooks of one event share.

    Args:
        logs: Values that are recorded after the hooks have run.
        also: Values that are only shown.
        phase: The word to drop from the front of names, or None to keep them as they are.
    """

    def __init__(self, logs: Mapping[str, Any], also: Mapping[str, Any], phase: str | None) -> None:
        self._given = logs
        self._origins: dict[str, str] = {}
        self.logs: dict[str, Any] = {}
        for name, value in {**logs, **also}.items():
            shown = name if phase is None else bare_name(str(name), phase)
            if name == "loss" and shown in self.logs:  # A loss logged by name wins.
                continue
            self._origins[shown] = name
            self.logs[shown] = _detached(value)
        self._before = dict(self.logs)

    def to_record(self) -> Mapping[str, Any]:
        """The given logs, with whatever the hooks have added or replaced."""
        changed = {
            self._origins.get(name, name): value
            for name, value in self.logs.items()
            if self._before.get(name) is not value
        }
        return {**self._given, **changed} if changed else self._given


def _detached(value: Any) -> Any:
    # Paddle has another name for it.
    has_graph = getattr(value, "requires_grad", False) or not getattr(value, "stop_gradient", True)
    return value.detach() if has_graph and hasattr(value, "detach") else value
