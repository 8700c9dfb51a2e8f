"""What the training thread is doing, for the monitors that measure time."""

import functools
from collections.abc import Callable
from typing import Any

from .._utils import clock

DATA, COMPUTE, EVAL, SAVING, CALLBACKS = ACTIVITIES = (
    "data",
    "compute",
    "eval",
    "saving",
    "callbacks",
)
PAUSES = (EVAL, SAVING)

# What follows a hook. After any other, the loop fetches a batch, if it announces its batches.
_AFTER = {"on_train_batch_begin": COMPUTE, "on_gradients": COMPUTE}


class Timeline:
    """It costs nothing until `start`, which wraps the driver's hooks.

    Attributes:
        on_pause: Each is called with True when training pauses, and with False when it goes on.
        step_is_blurred: Whether the step under way could not be told from a save before it.
    """

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(ACTIVITIES, 0.0)
        self.on_pause: list[Callable[[bool], None]] = []
        self.step_is_blurred = False
        self.announces_batches = False
        self._activity = CALLBACKS
        self._since: float | None = None
        self._is_paused = False
        self._depth = 0

    def start(self, driver: Any, hooks: tuple[str, ...]) -> None:
        if self._since is None:
            self._since = clock.now()
            for name in (*hooks, "log"):
                setattr(driver, name, functools.partial(self._timed, driver, name))

    def stop(self, driver: Any, hooks: tuple[str, ...]) -> None:
        for name in (*hooks, "log"):
            vars(driver).pop(name, None)

    def switch(self, activity: str) -> str:
        """Returns the activity that ends."""
        earlier, self._activity = self._activity, activity
        if self._since is not None:
            now = clock.now()
            self.seconds[earlier] += max(now - self._since, 0.0)
            self._since = now
        if activity != CALLBACKS and (activity in PAUSES) != self._is_paused:
            self._set_paused(activity in PAUSES)
        return earlier

    def note_save(self) -> None:
        """Somebody takes the callbacks' state, so a save lasts until the next hook."""
        if self._activity in (DATA, COMPUTE):
            self.switch(SAVING)

    def _set_paused(self, is_paused: bool) -> None:
        self._is_paused = is_paused
        for listener in self.on_pause:
            listener(is_paused)

    def _timed(self, driver: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        earlier = self.switch(CALLBACKS)
        if name == "on_train_batch_begin":
            self.announces_batches = True
        elif name == "on_train_batch_end" and earlier == SAVING:
            self.step_is_blurred = True
        self._depth += 1
        try:
            return getattr(type(driver), name)(driver, *args, **kwargs)
        finally:
            self._depth -= 1
            if self._depth or name == "log":
                self.switch(earlier)
            else:
                self.go_on(name, driver.progress.evaluating)

    def go_on(self, hook: str, evaluating: bool) -> None:
        """Called when a hook returns to the loop."""
        following = _AFTER.get(hook, DATA if self.announces_batches else COMPUTE)
        self.switch(EVAL if evaluating else following)
