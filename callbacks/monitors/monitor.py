"""What monitors share."""

import numbers
from collections.abc import Mapping
from typing import Any

from .._utils.problems import warn
from ..hooks.callback import Callback
from ..hooks.hooks import Driver

NO_MODEL = "has no model. Pass model= to CallbackList, or to Fabric's on_train_begin."


class Monitor(Callback):
    """A callback that may use the insides of its loop. What it holds of a fit is not copied."""

    _only_logs = True
    # Attributes that belong to the running fit.
    _of_the_fit: tuple[str, ...] = ()

    @property
    def _running(self) -> Driver:
        assert self._driver is not None
        return self._driver

    def _is_due(self, every: int) -> bool:
        """In `on_update`: whether the step has reached a multiple. A host may skip steps."""
        driver = self._running
        return driver.progress.step // every > driver.previous_step // every

    def _post(
        self, values: Mapping[str, Any], step: int | None = None, epoch: int | None = None
    ) -> None:
        """From any thread: a row of this rank's alone, with names as keys."""
        driver = self._driver
        if driver is not None and (recorder := driver.recorder) is not None:
            recorder.post(values, step, epoch)

    def _warn(self, problem: str) -> None:
        """Once for each fit."""
        driver, message = self._driver, f"{type(self).__name__} {problem}"
        if driver is None or driver.session is None:
            warn(message)
        elif driver.loop.rank == 0:
            driver.session.reporter.report((id(self), problem[:20]), message)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | dict.fromkeys(self._of_the_fit)


def checked_steps(argument: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"{argument}={value!r} is not a whole number above zero.")
    return int(value)


def checked_amount(argument: str, value: Any) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and 0 < value < float("inf")):
        raise ValueError(f"{argument}={value!r} is not a number above zero.")
    return float(value)


def checked_function(argument: str, value: Any) -> Any:
    if not callable(value):
        raise TypeError(f"{argument}={value!r} is not a function. Pass it without calling it.")
    return value
