"""What the training thread is doing, for the monitors that measure time."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from .._utils import clock
from ..metrics.progress import Progress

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

_Result = TypeVar("_Result")


class Timeline:
    """It costs nothing until `start`.

    Attributes:
        on_pause: Each is called with True when training pauses, and with False when it goes on.
        announces_batches: Whether the loop has called `on_train_batch_begin`.
        blurred_steps: How many batches could not be told from a save before them.
    """

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(ACTIVITIES, 0.0)
        self.on_pause: list[Callable[[bool], None]] = []
        self._step_includes_save = False
        self.announces_batches = False
        self.blurred_steps = 0
        self._activity = CALLBACKS
        self.is_on, self._since = False, 0.0
        self._is_paused = False
        self._depth = 0

    def start(self) -> None:
        """Call it in `on_train_begin`."""
        if not self.is_on:
            self.is_on, self._since = True, clock.now()

    @contextlib.contextmanager
    def doing(self, activity: str) -> Iterator[None]:
        earlier = self.switch(activity)
        try:
            yield
        finally:
            self.switch(earlier)

    def switch(self, activity: str) -> str:
        """Returns the activity that ends."""
        earlier = self._activity
        if self.is_on:
            now = clock.now()
            self.seconds[earlier] += max(now - self._since, 0.0)
            self._since = now
        self._activity = activity
        if activity != CALLBACKS and (activity in PAUSES) != self._is_paused:
            self._set_paused(activity in PAUSES)
        return earlier

    def so_far(self) -> dict[str, float]:
        """From any thread: `seconds`, with those of the activity under way."""
        while True:
            since, activity, seconds, now = (
                self._since,
                self._activity,
                {**self.seconds},
                clock.now(),
            )
            if since == self._since:  # Or the training thread has switched meanwhile.
                seconds[activity] += max(now - since, 0.0)
                return seconds

    def note_save(self) -> None:
        """Somebody takes the callbacks' state, so a save lasts until the next hook."""
        if self._activity in (DATA, COMPUTE):
            self.switch(SAVING)

    def _set_paused(self, is_paused: bool) -> None:
        self._is_paused = is_paused
        for listener in self.on_pause:
            listener(is_paused)

    def timed(self, hook: Callable[..., _Result], progress: Progress) -> Callable[..., _Result]:
        name = hook.__name__

        def timed_hook(*args: Any, **kwargs: Any) -> _Result:
            earlier = self.switch(CALLBACKS)
            if name == "on_train_batch_begin":
                self.announces_batches = True
            elif name == "on_train_batch_end" and earlier == SAVING:
                self._step_includes_save = True
                self.blurred_steps += 1
            self._depth += 1
            try:
                return hook(*args, **kwargs)
            finally:
                self._depth -= 1
                if not self._depth:
                    self.go_on(name, progress.evaluating)
                else:  # An evaluation inside a hook is a pause like any other.
                    self.switch(EVAL if progress.evaluating else CALLBACKS)

        return timed_hook

    def step_time_includes_save(self) -> bool:
        """Whether the step that ends could not be told from a save before it. It asks once."""
        includes_save, self._step_includes_save = self._step_includes_save, False
        return includes_save

    def go_on(self, hook: str, evaluating: bool) -> None:
        """Called when a hook returns to the loop."""
        following = _AFTER.get(hook, DATA if self.announces_batches else COMPUTE)
        self.switch(EVAL if evaluating else following)
