"""What is given to the algorithm's own logger, at the step at which it is given.

Its output formats would get an update's values one rollout late, and the last update's never.
"""

import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common import logger as theirs

from ..._utils.config import flatten_config
from ..._utils.problems import describe
from ..._utils.tensors.scalars import is_tensor
from ..._utils.wrapping import WrappedMethod, wrap_method
from ...values.histogram import Histogram
from ...values.image import Image
from ...values.keys import is_evaluation_key
from ...values.text import Text
from ...values.video import Video
from ..host import Host

_SOURCE = "Stable-Baselines3's logger"
_NUMBERS = (int, float, np.number)
# These count episodes on their x axis, and a record counts steps.
_OF_EPISODES = frozenset(("episode/return", "episode/length", "episode/step"))
# What each logger still held when its last fit ended, all of which has been written.
_written: weakref.WeakKeyDictionary[theirs.Logger, dict[str, Any]] = weakref.WeakKeyDictionary()


class Records:
    """Holds a step's values until it is over, since a later `record` replaces an earlier one."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._logger: Any = None
        self._wrapped: list[WrappedMethod] = []
        self._values: dict[str, Any] = {}
        self._results: dict[str, Any] = {}

    def listen_to(self, logger: theirs.Logger) -> None:
        """In place of the one so far, since a callback may call `set_logger`."""
        if logger is self._logger:
            return
        self.stop_listening()
        self._logger, written = logger, _written.get(logger, {})
        for key, value in list(logger.name_to_value.items()):
            is_old = key.startswith("train/") or written.get(key) is value
            if not (is_old or key in logger.name_to_count):
                self._take(key, value)
        self._wrapped = [
            wrap_method(logger, "record", self._record),
            wrap_method(logger, "dump", self._dump),
        ]

    def stop_listening(self) -> None:
        if self._wrapped:
            _written[self._logger] = dict(self._logger.name_to_value)
        while self._wrapped:
            self._wrapped.pop().remove()

    def end_step(self) -> None:
        if self._results:
            self._end_evaluation()
        if self._values:
            values, self._values = self._values, {}
            self._host.hooks.report(values, _SOURCE, to="last batch")

    def end_fit(self) -> None:
        self._take_means()
        self.end_step()

    def _record(self, record: Callable[..., None], key: str, value: Any, *a: Any, **k: Any) -> None:
        record(key, value, *a, **k)
        if self._host.is_alive():  # A logger of the user's outlasts a fit that has died.
            self._take(key, value)

    def _dump(self, dump: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        if self._host.is_alive():
            self._take_means()
            if self._results:
                self._end_evaluation()
        dump(*args, **kwargs)

    def _take_means(self) -> None:
        for key in self._logger.name_to_count:
            self._take(key, self._logger.name_to_value[key])

    def _end_evaluation(self) -> None:
        results, self._results = self._results, {}
        self._host.hooks.on_eval_begin()
        self._host.hooks.on_eval_end(results)

    def _take(self, key: str, value: Any) -> None:
        if key in _OF_EPISODES:
            key = self._renamed(key)
        if not isinstance(value, _NUMBERS):
            if (fit := self._host.hooks.fit) is None:
                return
            try:
                if self._write_if_typed(key, value):
                    return
                value = _copy_of(value)
            except Exception as error:
                return fit.warn_once(("value", key), f"{key!r} was not logged: {describe(error)}.")
        (self._results if is_evaluation_key(key) else self._values)[key] = value

    def _renamed(self, key: str) -> str:
        if (fit := self._host.hooks.fit) is not None:
            fit.warn_once(
                ("taken", key),
                f"What {_SOURCE} records as {key!r} is written as '{key}_2', since that key has "
                "each episode by its number. Record it under another key.",
            )
        return f"{key}_2"

    def _write_if_typed(self, key: str, value: Any) -> bool:
        """At once, while it is as it was recorded."""
        hooks = self._host.hooks
        if isinstance(value, theirs.HParam) and hooks.fit is not None:
            hooks.fit.log_config(flatten_config(value.hparam_dict))
            return True
        if (typed := _typed(value)) is not None:
            hooks.report({key: typed}, _SOURCE, to="last batch")
        if isinstance(value, theirs.Figure) and value.close and "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(value.figure)
        return typed is not None


def _copy_of(value: Any) -> Any:
    """It is held while the environments step, and they may write into the same array."""
    if is_tensor(value):
        return value.detach().clone()
    return value.copy() if isinstance(value, np.ndarray) else value


def _typed(value: Any) -> Any:
    """As Stable-Baselines3 would show it in TensorBoard. None for a scalar."""
    if isinstance(value, theirs.Video):
        return Video(value.frames, value.fps, "ntchw")
    if isinstance(value, theirs.Figure):
        return Image(value.figure)
    if isinstance(value, theirs.Image):
        return Image(value.image, value.dataformats)
    if isinstance(value, str):
        return Text(value)
    is_array = isinstance(value, np.ndarray) or is_tensor(value)
    return Histogram(value) if is_array and np.prod(value.shape) > 1 else None
