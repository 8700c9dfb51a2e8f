"""Tells Lightning's own calls of `Logger.log_metrics` from those of the user's code."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from .private import wrap_forwarding

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

Metrics = Mapping[str, Any]


class LoggerCalls:
    """The callbacks have `self.log`'s values already, and Lightning would read each tensor.

    Args:
        log: Gets what else goes to the loggers by way of the trainer.
        has_other_loggers: Whether any of the trainer's loggers needs Lightning's calls.
    """

    def __init__(
        self,
        trainer: Trainer,
        log: Callable[[Metrics, Any], None],
        has_other_loggers: Callable[[], bool],
    ) -> None:
        self._trainer, self._log, self._has_other_loggers = trainer, log, has_other_loggers
        self._is_forwarding = self._is_calling_loggers = False
        self._wrapped = wrap_forwarding(trainer, self._forward, self._log_metrics)

    def close(self) -> None:
        for method in self._wrapped:
            method.remove()

    def are_lightnings(self, metrics: Metrics) -> bool:
        """Whether a logger that gets these now has them from Lightning itself."""
        if self._wrapped:
            return self._is_calling_loggers
        return all(name == "epoch" or name in self._trainer.logged_metrics for name in metrics)

    def _forward(self, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self._is_forwarding = True
        try:
            original(*args, **kwargs)
        finally:
            self._is_forwarding = False

    def _log_metrics(
        self, original: Callable[..., None], metrics: Metrics, step: int | None = None
    ) -> None:
        if not self._is_forwarding and self._trainer.is_global_zero:
            values = dict(metrics)
            self._log(values, values.pop("step", None) if step is None else step)
        if not self._is_forwarding or self._has_other_loggers():
            self._is_calling_loggers = True
            try:
                original(metrics, step=step)
            finally:
                self._is_calling_loggers = False
