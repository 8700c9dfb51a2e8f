"""Makes checkpoints from which Lightning skips no validation, and repeats none in part."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..._utils.problems import describe, warn
from ..._utils.wrapping import WrappedMethod, wrap_method
from ...hooks.binding import binding_of
from ...hooks.callback import Callback
from ...hooks.hooks import Hooks
from ...hooks.training_loop import HandWritten
from . import private

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

_VALIDATION = "epoch_loop.val_loop.batch_progress"


class RestOfTheStep:
    """After our hook come other callbacks', the module's, and perhaps a validation."""

    def __init__(self, trainer: Trainer, then: Callable[[], None]) -> None:
        self._trainer, self._then = trainer, then
        self._wrapped: WrappedMethod | None = None
        self._loops: dict[str, Any] | None = None

    @property
    def is_awaited(self) -> bool:
        return self._wrapped is not None

    def wait(self) -> bool:
        """From `on_train_batch_end`. False if it cannot."""
        if not private.STEP_END.verify(self._trainer):
            return False
        loop = self._trainer.fit_loop
        self._loops = loop.state_dict()
        self._wrapped = wrap_method(loop.epoch_loop, "on_advance_end", self._finish)
        return True

    def cancel(self) -> None:
        if self._wrapped is not None:
            self._wrapped.remove()
        self._wrapped = self._loops = None

    def correct(self, checkpoint: dict[str, Any]) -> None:
        """Lightning skips the validation only if its counters are those of the batch's end."""
        if self._loops is not None and not self.is_awaited and "loops" in checkpoint:
            checkpoint["loops"]["fit_loop"] = self._loops

    def _finish(self, rest: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        loops = self._loops
        try:
            rest(*args, **kwargs)
            self.cancel()
            self._loops = loops
            self._then()
        finally:
            self.cancel()


def start_validation_over(checkpoint: dict[str, Any]) -> None:
    """Lightning would go on inside it, and give a result of the remaining batches alone."""
    if progress := checkpoint.get("loops", {}).get("fit_loop", {}).get(_VALIDATION):
        done = progress["total"]["completed"]
        progress["total"].update(ready=done + 1, started=done + 1, processed=done)
        progress.update(current=dict.fromkeys(progress["current"], 0), is_last_batch=False)


def excuse_an_empty_epoch(trainer: Trainer, is_empty: Callable[[], bool]) -> WrappedMethod:
    """Many modules reduce a list of their batches' outputs, which no checkpoint holds.

    After a resume inside the epoch's last validation it is empty, at every further restart too.
    """

    def end_epoch(end: Callable[[], None]) -> None:
        try:
            end()
        except Exception as error:
            if not is_empty():
                raise
            warn(
                f"The fit has resumed after the last batch of epoch {trainer.current_epoch}, and "
                f"the module's on_train_epoch_end failed without the batches ({describe(error)}). "
                "What it would have logged is missing, and training goes on. To have it, keep "
                "what that hook needs in the module's on_save_checkpoint."
            )

    return wrap_method(trainer.lightning_module, "on_train_epoch_end", end_epoch)


def is_complete(trainer: Trainer) -> bool:
    """Lightning then calls no hook of training."""
    epochs = -1 if trainer.max_epochs is None else trainer.max_epochs
    return 0 < trainer.max_steps <= trainer.global_step or 0 < epochs <= trainer.current_epoch


def finish_the_run(callbacks: Sequence[Callback], step: int, epoch: int) -> None:
    """For a fit resumed from its last checkpoint, which may hold values that the run lacks."""
    hooks = Hooks([one for one in callbacks if binding_of(one).backend], HandWritten())
    hooks.start_at(step, epoch)
    hooks.on_train_begin()
    hooks.on_train_end()
