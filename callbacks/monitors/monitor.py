"""The base class of the callbacks that see every step's numbers in the background."""

import re
from collections.abc import Mapping
from typing import Any

from .._utils.problems import warn
from ..hooks.binding import fit_of
from ..hooks.callback import Callback
from ..hooks.fit import Fit
from ..hooks.loop import check_log_arguments
from ..metrics.aggregation.observer import Observer
from ..values.keys import ON_EPISODE_CLOCK
from .copies import is_news

NO_MODEL = "has no model. Pass model= to CallbackList, or to Fabric's on_train_begin."


class Monitor(Callback, Observer):
    """A callback that also sees every step's numbers, in the background and at no cost to a step.

    Override `observe_rows`. It gets a block of `Rows` about once a second, and may call `log_at`,
    `warn_once` and `self.loop.request_stop()`. An exception in it is a warning.

    Example:
        class StopWhenLow(Monitor):
            def observe_rows(self, rows):
                if (rows.curve("train/loss").values < 0.01).any():
                    self.loop.request_stop()
    """

    # Attributes that belong to the running fit, such as threads. In a copy they are None.
    not_copied: tuple[str, ...] = ()
    # Those of its hooks that it can do without, so that a loop which lacks one is no warning.
    optional_hooks: tuple[str, ...] = ()

    @property
    def running_fit(self) -> Fit:
        if (fit := fit_of(self)) is None:
            raise AttributeError(
                f"{type(self).__name__}.running_fit exists only during training or evaluation. "
                "Read it inside a hook."
            )
        return fit  # type: ignore[no-any-return]

    def log_at(
        self,
        step: Any,
        values: Mapping[str, Any],
        *,
        reduce: str = "mean",
        is_episode: bool = False,
    ) -> None:
        """From any thread of rank 0. Names are keys as they are, and no ranks are merged.

        Args:
            step: One step; or an array of them, with an array as long for each key.
            is_episode: Whether `step` counts episodes, which have an axis of their own.
        """
        check_log_arguments(values, reduce)
        if (fit := fit_of(self)) is not None and (pipeline := fit.pipeline) is not None:
            pipeline.observers.log_at(
                step, values, reduce, ON_EPISODE_CLOCK if is_episode else None
            )

    def warn_once(self, problem: str) -> None:
        """`problem` follows the class's name. Once a fit, whatever numbers it holds."""
        message = f"{type(self).__name__} {problem}"
        if (fit := fit_of(self)) is None:
            return warn(message)
        topic = (id(self), re.sub(r"[\d.,+-]+", "", problem))
        if is_news(fit, topic) and is_news(fit, message):  # A copy of it may have said the same.
            fit.warn_once(topic, message)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | dict.fromkeys(self.not_copied)
