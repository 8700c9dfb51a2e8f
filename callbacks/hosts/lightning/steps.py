"""Our steps, from a Lightning trainer's counters."""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning.pytorch import Trainer


# Lightning's step and ours, after each trainer's last fit.
_ends: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()


class Updates:
    """`global_step` counts every optimizer's steps, and none that is made past Lightning."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._global_step = 0
        self._has_stepped = self._sees_no_optimizer = False

    def before_the_fit(self) -> int:
        global_step, step = _ends.get(self._trainer, (None, 0))
        return int(step if global_step == self._trainer.global_step else self._trainer.global_step)

    @contextlib.contextmanager
    def counting(self, last_step: Callable[[], int]) -> Iterator[None]:
        trainer = self._trainer
        self._global_step = trainer.global_step
        # A module that configures no optimizer gets a placeholder with no parameters.
        optimizers = [one for one in trainer.optimizers if one.param_groups]
        self._sees_no_optimizer = not optimizers
        watched = () if trainer.lightning_module.automatic_optimization else optimizers
        with contextlib.ExitStack() as stack:
            for optimizer in watched:
                with contextlib.suppress(AttributeError):  # Not torch's.
                    stack.enter_context(optimizer.register_step_post_hook(self._note_step))
            yield
        _ends[trainer] = (self._global_step, last_step())

    def take(self) -> bool:
        """Whether there was an update since the last call."""
        global_step, before = self._trainer.global_step, self._global_step
        updated = global_step != before or self._has_stepped or self._sees_no_optimizer
        self._global_step, self._has_stepped = global_step, False
        return updated

    def total(self, first_step: int) -> int | None:
        trainer = self._trainer
        limits = []
        if trainer.max_steps >= 0 and trainer.lightning_module.automatic_optimization:
            limits.append(trainer.max_steps)
        if (epochs := trainer.max_epochs or 0) > 0 and math.isfinite(trainer.num_training_batches):
            per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
            limits.append(per_epoch * epochs)
        # An optimizer that another trainer has used is ahead of this one's count.
        is_counted = trainer.lightning_module.automatic_optimization
        ahead = max(first_step - trainer.global_step, 0) if is_counted else 0
        return min(limits) + ahead if limits else None

    def _note_step(self, *_: Any) -> None:
        self._has_stepped = True
