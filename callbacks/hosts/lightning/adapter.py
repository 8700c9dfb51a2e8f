"""Translates the hooks of Lightning's `Trainer`, in both of its namespaces, into ours."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from ..._utils.tensors.private import unscales_in_its_step
from ..._utils.wrapping import wrap_method
from ...hooks.callback import Callback
from ...hooks.saved_state import CHECKPOINT_KEY
from ...runs.trial import is_pruning
from ...values.keys import BATCH_SIZE
from ..call import Call
from ..list_host import ListHost
from ..meshes import mesh_of_strategy
from . import private, resuming
from .evaluation import EvaluationLoop
from .hyperparameters import saved_hyperparameters
from .outputs import StepOutputs
from .relay import Relay, relays_of
from .self_log.recording import SelfLog
from .steps import Updates

if TYPE_CHECKING:
    from lightning.pytorch import Trainer
    from torch import GradScaler
    from torch.optim import Optimizer

# Lightning calls these for every batch, and skips a hook that is None at no cost.
_IDLE_HOOKS = ("on_before_zero_grad", "on_before_backward", "on_after_backward")
_BUSY_HOOKS = ("on_train_batch_start", "on_before_optimizer_step", "on_train_batch_end")

_EPOCH_SO_FAR = "epoch_so_far"
_NO_SIZE = (
    "The batch size cannot be inferred from a batch of type {}, so all batches count equally in "
    'logged means. Return it from the step, as in {{"loss": loss, "batch_size": n}}.'
)

# The step and the epoch of the checkpoint that each module has got since its last fit.
_restored: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()


class LightningHost(ListHost):
    """Serves one call of `fit`, `validate` or `test`."""

    label = "Lightning"
    # Lightning would overwrite these, which may be the user's own attributes.
    attributes: ClassVar[Mapping[str, Any]] = dict.fromkeys(("log", "log_dict"))
    begins = ("setup",)
    may_begin = (
        *("on_load_checkpoint", "on_save_checkpoint"),
        *("on_train_start", "on_validation_start", "on_test_start"),
    )
    needs = (
        *("setup", "teardown", "on_train_start", "on_train_batch_start", "on_train_batch_end"),
        *("on_train_epoch_end", "on_train_end", "on_validation_start", "on_validation_end"),
        *("on_validation_batch_start", "on_validation_batch_end"),
    )
    ignores = (
        *("on_fit_start", "on_fit_end", "on_sanity_check_start", "on_sanity_check_end"),
        *("on_validation_epoch_start", "on_test_epoch_start", *_IDLE_HOOKS),
        *("on_predict_start", "on_predict_end", "on_predict_epoch_start", "on_predict_epoch_end"),
        *("on_predict_batch_start", "on_predict_batch_end"),
    )

    def __init__(self, dispatcher: Trainer, callbacks: Sequence[Callback]) -> None:
        super().__init__(dispatcher, callbacks)
        self.trainer, module = dispatcher, dispatcher.lightning_module
        self.model = getattr(module, "fit_callbacks_model", module)
        self._self_log: SelfLog
        self._outputs = {True: StepOutputs(), False: StepOutputs()}  # By whether it trains.
        self._updates = Updates(dispatcher)
        self._relays: list[Relay] = relays_of(dispatcher)
        self._at_the_end = contextlib.ExitStack()
        self.in_batch = self._in_epoch = False
        self._batch: Any = None
        self._batch_index = -1  # Until its first batch.
        self._epochs_before = 0  # Those that its optimizers have had under other trainers.
        # While the callbacks before ours in the list hear of the batch's end.
        self._outputs_of_batch: tuple[Any] | None = None
        self._is_caught_up = False  # Whether the batch has ended for us before its hook came.
        self._evaluation: EvaluationLoop | None = None
        self._is_restored = self._is_saving = self._has_trained = False
        self._rest_of_step = resuming.RestOfTheStep(dispatcher, self.hooks.finish_step)
        self._at_the_end.callback(self._rest_of_step.cancel)
        self._epoch_so_far: Mapping[str, Any] = {}  # The checkpoint's.

    @classmethod
    def receive(cls, call: Call) -> None:
        """An exception is left to `on_exception`, where other callbacks may still save."""
        callback, name, args, kwargs, _ = call
        if handler := getattr(cls.serving(callback, name, args[0]), name, None):
            handler(*args[2:], **kwargs)

    def ranks(self) -> tuple[int, int]:
        return self.trainer.global_rank, self.trainer.world_size

    def catch_up(self) -> None:
        """A callback before ours in the list may evaluate at the end of a batch."""
        if self.in_batch and self._outputs_of_batch is not None:
            self.on_train_batch_end(*self._outputs_of_batch, self._batch, self._batch_index)
            self._is_caught_up = True

    def step_goes_on(self) -> bool:
        if self._rest_of_step.is_awaited or self._self_log.is_ending_an_epoch:
            return True
        if not self._in_epoch or self.in_batch:
            return False
        return self.trainer.is_last_batch or (self._batch is not None and self._rest_of_step.wait())

    def request_stop(self) -> None:
        self.trainer.should_stop = True

    def end_as_on_sigterm(self, handler: Any) -> bool:
        self.in_batch = False
        return private.end_as_on_sigterm(self.trainer, handler)

    def current_batch(self) -> Any:
        return self._batch

    def save_checkpoint(self, path: Path) -> bool:
        self._is_saving = True
        try:
            self.trainer.save_checkpoint(path)
        finally:
            self._is_saving = False
        return True

    def setup(self, stage: str) -> None:
        private.verify(self.trainer)
        if stage != "fit":
            # Callbacks hear of no checkpoint that has only weights, and in Lightning 2.2 of none.
            wrapped = wrap_method(self.trainer.strategy, "load_checkpoint", self._load_weights)
            self._at_the_end.callback(wrapped.remove)
        for relay in self._relays:
            self._at_the_end.enter_context(relay.connected(self))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # In a running fit, a tuner puts back what it has just saved.
        if self.trainer.state.fn == "fit" and not self.hooks.fit and CHECKPOINT_KEY in checkpoint:
            self.hooks.load_state_dict(checkpoint[CHECKPOINT_KEY])
            self._is_restored = True
            self._epoch_so_far = checkpoint[CHECKPOINT_KEY].get(_EPOCH_SO_FAR, {})
            self._epochs_before = self.hooks.start[1] - checkpoint.get("epoch", 0)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        hooks = self.hooks
        for callback in hooks.callbacks:  # Saved under keys that mean nothing in the next process.
            checkpoint.get("callbacks", {}).pop(callback.state_key, None)
        if hooks.fit is not None and not self._is_saving:  # Ours come before the module's hooks.
            self.catch_up()
            self._self_log.take_all_so_far()
        step = hooks.progress.step if hooks.progress.training else self._updates.before_the_fit()
        position = {"step": step, "epoch": self._epoch}
        checkpoint[CHECKPOINT_KEY] = {**hooks.state_dict(), **position}
        if self._has_trained and hooks.fit is not None:
            self._describe_the_place(checkpoint)
        if hooks.fit is None and self.trainer.state.status != "running":
            hooks.close()

    def on_train_start(self) -> None:
        trainer, hooks = self.trainer, self.hooks
        _restored.pop(trainer.lightning_module, None)
        is_resumed = self._is_restored and trainer.global_step
        is_same_epoch = hooks.start[1] == self._epoch
        step = hooks.start[0] if is_resumed else self._updates.before_the_fit()
        self.optimizers = tuple(trainer.optimizers)
        if not step and (earlier := hooks.earlier_fit()) is not None:
            step, self._epochs_before = earlier.step, earlier.epoch + 1
        self._at_the_end.enter_context(self._updates.counting(lambda: hooks.progress.step))
        hooks.start_at(step, self._epoch)
        self.total_steps = self._updates.total(step)
        self._listen()
        self._listen_before_the_others()
        if is_resumed and is_same_epoch:
            self._self_log.go_on_from(self._epoch_so_far)
        self._has_trained = True
        hooks.on_train_begin()
        # In the middle of a step, its checkpoint would have our state of the step before.
        if (
            (number := private.requeue_signal(trainer)) is not None
            and hooks.fit
            and not hooks.fit.is_idle
        ):
            hooks.fit.preemption.put_off(number)
        self._deliver_held()
        busy = [
            n for n in _BUSY_HOOKS if n != "on_before_optimizer_step" or hooks.wants("on_gradients")
        ]
        handlers = {name: _without_trainer(getattr(self, name)) for name in busy}
        self.add_shortcuts({**dict.fromkeys(_IDLE_HOOKS + _BUSY_HOOKS), **handlers})

    def on_train_epoch_start(self) -> None:
        self._self_log.catch_up()
        self._in_epoch = True
        self.hooks.on_epoch_begin(self._epoch)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if not self._in_epoch:  # Lightning skips the epoch's start when it resumes inside one.
            self.on_train_epoch_start()
        self.in_batch, self._batch, self._batch_index = True, batch, batch_idx
        self.hooks.on_train_batch_begin(batch_idx)
        self._deliver_held()

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        if self.hooks.wants("on_gradients"):
            scaler = getattr(self.trainer.precision_plugin, "scaler", None)
            # Lightning leaves a fused optimizer to unscale inside its step, which is too late.
            if scaler is not None and unscales_in_its_step(optimizer):
                _unscale(scaler, optimizer)
            self.hooks.on_gradients(optimizer)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._is_caught_up:
            self._is_caught_up = False
            return
        self.in_batch, self._batch, self._outputs_of_batch = False, batch, None
        trainer = self.trainer
        accumulate = trainer.accumulate_grad_batches
        logs, shown = self._logs_of(outputs, batch, training=True)
        if accumulate > 1 and isinstance(outputs, Mapping) and outputs.get("loss") is not None:
            logs["loss"] = outputs["loss"] * accumulate  # Lightning has divided it.
        self.hooks.on_train_batch_end(batch_idx, logs, updated=self._updates.take(), shown=shown)
        self._batch = None

    def on_train_epoch_end(self) -> None:
        self.in_batch, self._batch = False, None
        epoch, shown = self._epoch, self._self_log.of_epoch()
        replaced = self.hooks.on_epoch_end(epoch, shown=shown, more_follows=True)
        self._self_log.end_epoch(replaced or ())
        self._in_epoch = False

    def on_train_end(self) -> None:
        self._self_log.catch_up()
        self._place_first_values()
        self.hooks.on_train_end(more_follows=True)

    def on_validation_start(self) -> None:
        if self.trainer.sanity_checking:
            return
        if self._is_restored and self._has_trained and self._batch_index < 0:
            excuse = resuming.excuse_an_empty_epoch(self.trainer, lambda: self._batch_index < 0)
            self._at_the_end.callback(excuse.remove)
        self._start_evaluation("eval")

    def on_test_start(self) -> None:
        self._start_evaluation("test")

    def on_validation_batch_start(
        self, batch: Any, batch_idx: int, dataloader_idx: int | None = None
    ) -> None:
        if self._evaluation is not None:
            self._evaluation.begin_batch(dataloader_idx)

    def on_validation_batch_end(
        self, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int | None = None
    ) -> None:
        if self._evaluation is not None:
            logs, shown = self._logs_of(outputs, batch, training=False)
            self.hooks.on_eval_batch_end(batch_idx, logs, shown=shown)

    def on_validation_epoch_end(self) -> None:
        if self._evaluation is not None:
            self._evaluation.end_batches()

    def on_validation_end(self) -> None:
        evaluation, self._evaluation = self._evaluation, None
        if evaluation is not None:
            evaluation.end()

    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end
    on_test_end = on_validation_end

    def on_exception(self, exception: BaseException) -> None:
        with self._at_the_end:
            try:
                self._place_first_values()
                # A pruner raises at an evaluation's end, which we may not have heard of yet.
                # With several ranks, a result could wait for one that has not raised.
                is_complete = self._evaluation and self._evaluation.has_had_last_batch
                if is_pruning(exception) and is_complete and self.trainer.world_size == 1:
                    self.on_validation_epoch_end()
                    self.on_validation_end()
            finally:
                self._batch = self._outputs_of_batch = None
                self.hooks.on_failure(exception)

    def teardown(self, stage: str) -> None:
        """The run ends here and not at `on_train_end`, so the module's last hooks can use it."""
        with self._at_the_end:
            self.hooks.close()
        if self._is_restored and not self._has_trained and resuming.is_complete(self.trainer):
            resuming.finish_the_run(self.hooks.callbacks, *self.hooks.start)

    @property
    def _epoch(self) -> int:
        return self._epochs_before + self.trainer.current_epoch

    def _describe_the_place(self, checkpoint: dict[str, Any]) -> None:
        """So that a resumed fit goes on inside the step's validation and the epoch's means."""
        self._rest_of_step.correct(checkpoint)
        if self._evaluation and (self._is_saving or not self._evaluation.has_had_last_batch):
            resuming.start_validation_over(checkpoint)
        if not self._self_log.is_ending_an_epoch:
            checkpoint[CHECKPOINT_KEY][_EPOCH_SO_FAR] = self._self_log.epoch_so_far()

    def _load_weights(self, load: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """An evaluation is written at its checkpoint's step."""
        checkpoint, hooks = load(*args, **kwargs), self.hooks
        # Inside a fit, the callbacks' state is that fit's.
        if hooks.fit is None and not any(host.is_alive() for host in self.other_hosts()):
            if CHECKPOINT_KEY in checkpoint:
                hooks.load_state_dict(checkpoint[CHECKPOINT_KEY])
            else:
                hooks.start_at(checkpoint.get("global_step", 0), checkpoint.get("epoch", 0))
            _restored[self.trainer.lightning_module] = hooks.start
        return checkpoint

    def _listen_before_the_others(self) -> None:
        """A callback before ours in the list may evaluate, or raise, before we have had a hook."""

        def run_batch(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            self._outputs_of_batch = (outputs := run(*args, **kwargs),)
            return outputs

        def end_validation(end: Callable[[], Any]) -> Any:
            if self._evaluation is not None:
                self._evaluation.has_had_last_batch = True
            return end()

        first = self.callbacks_of(self.trainer)[0]
        if not (isinstance(first, Callback) or hasattr(first, "fit_callbacks")):
            for method in private.wrap_loops(self.trainer, run_batch, end_validation):
                self._at_the_end.callback(method.remove)

    def _listen(self) -> None:
        self.config = saved_hyperparameters(self.trainer)
        self.mesh = mesh_of_strategy(self.trainer.strategy)
        self.run_name = next(filter(None, (r.take_run_name() for r in self._relays)), None)
        self._self_log = SelfLog(self.trainer, self.hooks)
        self._at_the_end.callback(self._self_log.close)

    def _deliver_held(self) -> None:
        for relay in self._relays:
            relay.deliver()
            relay.place_first_values()

    def _place_first_values(self) -> None:
        for relay in self._relays:
            relay.place_first_values(is_over=True)

    def _logs_of(self, outputs: Any, batch: Any, training: bool) -> tuple[Any, Any]:
        """What is yet to be recorded, and what `self.log` has had."""
        logs = self._outputs[training].logs(outputs, batch)
        shown, given_size = self._self_log.end_batch(training, logs.get(BATCH_SIZE))
        if BATCH_SIZE not in logs and given_size is not None:
            logs[BATCH_SIZE] = given_size
        elif BATCH_SIZE not in logs:
            is_weighed = self.trainer.accumulate_grad_batches > 1 if training else bool(logs)
            if is_weighed and (fit := self.hooks.fit) is not None and fit.writes:
                fit.warn_once("batch size", _NO_SIZE.format(type(batch).__name__))
        return logs, shown

    def _start_evaluation(self, phase: str) -> None:
        if self.hooks.fit is None:
            if not any(self.hooks.start):
                self.hooks.start_at(*_restored.get(self.trainer.lightning_module, (0, 0)))
            self._listen()
            self.hooks.open()
            self._deliver_held()
        self._evaluation = EvaluationLoop(self.trainer, self.hooks, self._self_log, phase)
        self._evaluation.begin()


def _unscale(scaler: GradScaler, optimizer: Optimizer) -> None:
    if any(p.grad is not None for group in optimizer.param_groups for p in group["params"]):
        scaler.unscale_(optimizer)


def _without_trainer(handler: Callable[..., None]) -> Callable[..., None]:
    return lambda trainer, module, *args, **kwargs: handler(*args, **kwargs)
