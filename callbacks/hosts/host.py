"""The base class of an adapter, which turns a loop's events into our hooks."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from .._utils.wrapping import wrap_method
from ..hooks.hooks import Hooks
from ..hooks.saved_state import STATE_FILE, write_state_file
from ..hooks.training_loop import TrainingLoop

_Result = TypeVar("_Result")


class Host(TrainingLoop):
    """Teaches the callbacks a fit loop.

    Call `self.hooks` from the loop's own events, as a hand-written loop calls a `CallbackList`.
    Override what the loop can answer, such as `request_stop`. See docs/own-loop.md.

    Args:
        callbacks: One callback or a list.
        model, optimizer, total_steps: As for `CallbackList`.

    Example:
        class MyLoop(callbacks.Host):
            def iteration_completed(self, engine):
                self.hooks.on_train_batch_end(engine.index, {"loss": engine.loss})
    """

    def __init__(
        self,
        callbacks: object,
        *,
        model: Any = None,
        optimizer: Any = None,
        total_steps: int | None = None,
    ) -> None:
        self.hooks = Hooks(callbacks, self)
        self.describe(model=model, optimizer=optimizer, total_steps=total_steps)

    def guarded(self, function: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result:
        """Calls `function`. An exception fails the fit, since few loops have a hook for that."""
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            try:
                self.before_failure()
            finally:
                self.hooks.on_failure(error)
            raise

    def before_failure(self) -> None:
        """Hands over what the host still holds, when `guarded` has met an exception."""

    def deliver_before(self, owner: object, *methods: str) -> None:
        """For those that write the library's own checkpoints, which have no state of ours.

        In a run that `continue_run` names, they first wait for the loggers as `state_dict` does.
        So a kill just after a checkpoint leaves no gap before it.
        """
        if (fit := self.hooks.fit) is None or not self.hooks.continue_run:
            return

        def save(method: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result:
            self.catch_up()
            self.hooks.state_dict()
            unwrap()  # It may save the owner's attributes.
            try:
                return method(*args, **kwargs)
            finally:
                wrapped.extend(wrap_method(owner, name, save) for name in methods if fit.is_open)

        def unwrap() -> None:
            while wrapped:
                wrapped.pop().remove()

        wrapped = [wrap_method(owner, name, save) for name in methods]
        fit.call_at_close(unwrap)

    def save_state_beside(self, checkpoint: str | os.PathLike[str]) -> None:
        """Writes the callbacks' state to `<checkpoint>.fit_callbacks.pt`."""
        write_state_file(Path(f"{os.fspath(checkpoint)}.{STATE_FILE}"), self.hooks.state_dict())
