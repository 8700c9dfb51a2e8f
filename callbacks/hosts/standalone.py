"""A callback whose hooks are called on it directly, with no list around it."""

from collections.abc import Mapping
from typing import Any

from ..hooks import current_fit
from ..hooks.binding import binding_of
from ..hooks.callback import Callback
from ..hooks.fit import Fit
from ..hooks.hooks import Hooks
from ..hooks.training_loop import HandWritten


class _Standalone(HandWritten):
    pass


class StandaloneHooks(Hooks):
    """A loop may call several callbacks one by one. `callbacks.log` then reaches them all."""

    def __init__(self, callback: Callback) -> None:
        super().__init__(callback, _Standalone())

    def log(self, values: Mapping[str, Any], reduce: str = "mean", weight: Any = None) -> None:
        running = (fits[-1] for fits in current_fit.fits_of_this_caller())
        others = [fit for fit in running if fit is not self.fit]
        if binding_of(self.callbacks[0]).backend is not None or not others:
            super().log(values, reduce, weight)
        elif others[-1].runner.depth:  # Another callback calls this one from its hooks.
            others[-1].record(values, reduce, weight)
        elif self.fit is not None:
            self.fit.reporter.report(
                "alone",
                f"Nothing from {type(self.callbacks[0]).__name__} is logged, because its hooks "
                "are called separately from those of the callbacks that write logs, such as "
                "TensorBoardCallback. Put them all in one CallbackList, and call its hooks.",
            )

    def _become_current(self, fit: Fit) -> None:
        others = current_fit.own_fits()
        if others and others[-1].runner.depth:
            return
        if others and isinstance(others[-1].host, _Standalone) and others[-1].progress.step <= 1:
            fit.log_config(others[-1].logged_config)
            current_fit.add(*others, fit)
        else:
            current_fit.add(fit)
