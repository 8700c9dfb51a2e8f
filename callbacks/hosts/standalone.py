"""The driver of a callback whose hooks are called on it directly, with no list around it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._utils.config import Config
from ..hooks import current_fit as running
from ..hooks.hooks import Driver
from ..hooks.loop import Loop

if TYPE_CHECKING:
    from ..hooks.callback import Callback


class LoneDriver(Driver):
    """A loop may call several callbacks one by one. `callbacks.log` then reaches them all."""

    def __init__(self, member: "Callback") -> None:
        super().__init__([member])
        self.loop = Loop(self.progress, self._log_for_member)
        self._config: Config = {}

    def log_config(self, config: Config) -> None:
        self._config |= config
        super().log_config(config)

    def _start_running(self) -> None:
        last = running.loops[-1] if running.loops else None
        if last is not None and last.depth:  # Another callback calls this one from its hooks.
            return
        if isinstance(last, LoneDriver) and last.progress.step <= 1:
            self.beside = (*last.beside, last)
            self.log_config(last._config)
        super()._start_running()

    def _log_for_member(self, values: Mapping[str, Any], reduce: str, weight: Any) -> None:
        others = [loop for loop in running.loops if loop is not self]
        if self.members[0]._outlet is not None or not others:
            self.log(values, reduce, weight)
        elif others[-1].depth:
            others[-1].log(values, reduce, weight)
        else:
            self._reporter.report(
                "alone",
                f"What {type(self.members[0]).__name__} logs is not written, because its hooks are "
                "called apart from any destination. Put them together in one CallbackList.",
            )
