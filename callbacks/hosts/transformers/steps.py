"""Takes each step's loss and gradient norm from the methods that compute them, for one fit."""

import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
from transformers import Trainer

from ..._utils.problems import warn
from ..._utils.tensors.scalars import is_tensor
from ..._utils.wrapping import WrappedMethod, wrap_method
from ...hooks.hooks import Hooks
from ...values.keys import BATCH_SIZE
from ..batches import batch_size_of
from . import logs as sort
from .calls import EVALUATE
from .watcher import batch_in

_PERIODIC = {"loss", "learning_rate"}  # What the Trainer logs every `logging_steps`.


class TrainerSteps:
    """The training batches of a fit. The loss is the very tensor that the Trainer adds up.

    Only the loop's own calls count. A callback may call the same methods on a batch of its own.

    Attributes:
        index: That of the next batch in its epoch, or of the one under way.
        batch: The one under way, once `training_step` has got it.
        in_batch, in_update: Whether a batch, and an update of one or more, have begun.
        has_begun: Whether an epoch or a batch has. Before that, hooks run that began unwrapped.
    """

    def __init__(self, hooks: Hooks) -> None:
        self.index = 0
        self.batch: Any = None
        self.in_batch = self.in_update = self.has_begun = False
        self._hooks = hooks
        self._trainer: Trainer | None = None
        # Weak, since a callback may set and drop a patch at every step.
        self._wrapped: weakref.WeakSet[WrappedMethod] = weakref.WeakSet()
        self._depth = 0  # How many hooks, evaluations and steps the running code is inside.
        # `training_step` returns a batch's share of the update's loss.
        self._share: torch.Tensor | None = None
        self._earlier_shares: torch.Tensor | None = None
        self._batches, self._batches_an_update = 0, 1
        self._norm: Any = None
        self._sees_losses, self._sees_norms = True, False
        # Inside `log`: what it was given, if that is the Trainer's periodic log.
        self._periodic: Mapping[str, Any] | None = None

    def watch(self, trainer: Trainer) -> None:
        """Until the running fit closes."""
        assert self._hooks.fit is not None
        self._trainer = trainer
        for owner, name, wrapper in (
            (trainer, "training_step", self._training_step),
            (trainer, "log", self._log),
            (getattr(trainer, "accelerator", None), "clip_grad_norm_", self._clip),
            (trainer.callback_handler, "call_event", self._off_the_loop),
            *((trainer, name, self._off_the_loop) for name in EVALUATE),
        ):
            if hasattr(owner, name):
                self._wrapped.add(wrap_method(owner, name, wrapper))
        self._hooks.fit.call_at_close(self._close)

    def begin_batch(self) -> None:
        if not self.in_batch:
            self.in_batch = self.in_update = self.has_begun = True
            self._hooks.on_train_batch_begin(self.index)

    def end_batch(self, updated: bool) -> None:
        self.begin_batch()
        shown = self._report_loss(updated)
        logs = {} if (size := batch_size_of(self.batch)) is None else {BATCH_SIZE: size}
        self.in_batch, self.in_update = False, not updated
        self.index += 1
        self._hooks.on_train_batch_end(self.index - 1, logs, updated=updated, shown=shown)
        self.batch = None

    def new_values(self, logs: Mapping[str, Any]) -> dict[str, Any]:
        """What the Trainer logs, without the values that we have at every step."""
        given = self._periodic
        if given is None:  # A subclass has called `super().log`.
            given = logs if self._may_be_periodic(logs) else {}
        if not given:
            return sort.own_values(logs)
        known = {"epoch": True, "learning_rate": True}
        known |= {"loss": self._sees_losses, "grad_norm": self._sees_norms}
        # A subclass's `log` may have changed them. Then they are values that the user has named.
        return {
            name: value
            for name, value in logs.items()
            if not known.get(name) or sort.is_changed(value, given.get(name))
        }

    def _report_loss(self, updated: bool) -> dict[str, Any]:
        """Returns what the callbacks see of the batch."""
        share, self._share = self._share, None
        if share is None:
            self._warn_of_hidden_loss()
            return {}
        self._batches += 1
        earlier, values = self._earlier_shares, {}
        if updated:
            loss = {"loss": share if earlier is None else earlier + share}
            self._hooks.report(loss, sort.TRAINER, weight=self._batches, gives_way=True)
            self._sees_norms = self._norm is not None
            if self._sees_norms:
                values["grad_norm"], self._norm = self._norm, None
                self._hooks.report(values, sort.TRAINER, weight=1.0, gives_way=True)
            self._earlier_shares, self._batches = None, 0
        elif earlier is None:  # A copy, since a CUDA graph overwrites its outputs.
            wide = torch.promote_types(share.dtype, torch.float32)
            self._earlier_shares = share.to(wide, copy=True)
        else:
            earlier += share
        count = self._batches_an_update
        return {**values, "loss": share * count if count > 1 else share}

    def _warn_of_hidden_loss(self) -> None:
        if self._sees_losses:
            self._sees_losses = False
            warn(
                "This Trainer's loop does not show each step's loss, so train/loss is the mean "
                "that it logs every logging_steps. Pass logging_steps=1 for every step."
            )

    def _may_be_periodic(self, logs: object) -> bool:
        return isinstance(logs, Mapping) and logs.keys() >= _PERIODIC and not self.in_batch

    def _close(self) -> None:
        for wrapped in list(self._wrapped):
            wrapped.remove()
        self._trainer = self.batch = self._share = self._earlier_shares = self._norm = None

    def _off_the_loop(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Runs other people's code, which may call `training_step`, or replace it."""
        self._depth += 1
        try:
            return method(*args, **kwargs)
        finally:
            self._depth -= 1
            if not self._depth and self._trainer is not None:
                self._wrap_a_new_step(self._trainer)

    def _wrap_a_new_step(self, trainer: Trainer) -> None:
        if not isinstance(vars(trainer).get("training_step"), WrappedMethod):
            self._wrapped.add(wrap_method(trainer, "training_step", self._training_step))

    def _training_step(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._depth or not self.has_begun or self._trainer is None:
            return method(*args, **kwargs)
        self._batches_an_update = _batches_in_this_update(self._trainer)
        self.batch = batch_in(args, kwargs)
        self.begin_batch()  # No hook comes before the later batches of an update.
        share = self._off_the_loop(method, *args, **kwargs)
        self._share, self._norm = share.detach() if is_tensor(share) else None, None
        return share

    def _clip(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The Trainer's call is the first after `training_step`."""
        norm = method(*args, **kwargs)
        if self._norm is None and not self._depth:
            self._norm = norm
        return norm

    def _log(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        assert self._trainer is not None
        logs, outer = args[0] if args else kwargs.get("logs", {}), self._periodic
        is_periodic = self._trainer.control.should_log and self._may_be_periodic(logs)
        self._periodic = dict(logs) if is_periodic else {}
        try:
            return method(*args, **kwargs)
        finally:
            self._periodic = outer


def _batches_in_this_update(trainer: Trainer) -> int:
    """It scales only the loss that callbacks are shown for one batch, and not `train/loss`.

    Older versions lack the attribute, and divide by the usual number in a short last update too.
    """
    usual = trainer.args.gradient_accumulation_steps
    return int(getattr(trainer, "current_gradient_accumulation_steps", usual))
