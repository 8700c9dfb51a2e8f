"""Translates the hooks of Lightning's `Trainer`, in both of its namespaces, into ours."""

import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from ..._internals.frames import all_host_variables, host_variables
from ..._internals.lightning import logs_hyperparameters
from ..._internals.lightning_logged import ByReduction, Logged
from ..._internals.torch import unscales_in_its_step
from ...hooks.callback import Callback
from ...hooks.saved_state import CHECKPOINT_KEY
from ..list_host import ListHost
from .outputs import batch_logs

_SELF_LOG = "self.log"
# Lightning calls these for every batch, and skips a hook that is None at no cost.
_IDLE_HOOKS = ("on_before_zero_grad", "on_before_backward", "on_after_backward")
_BUSY_HOOKS = ("on_train_batch_start", "on_before_optimizer_step", "on_train_batch_end")

# Our step after each trainer's last fit. Lightning's own counts every optimizer's steps.
_steps: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()


class LightningHost(ListHost):
    """Serves one call of `fit`, `validate` or `test`."""

    label = "Lightning"
    begins = ("setup",)
    may_begin = (
        *("on_load_checkpoint", "on_save_checkpoint"),
        *("on_train_start", "on_validation_start", "on_test_start"),
    )
    ignores = (
        *("setup", "on_fit_start", "on_fit_end", "on_sanity_check_start", "on_sanity_check_end"),
        *("on_validation_epoch_start", "on_test_epoch_start", *_IDLE_HOOKS),
        *("on_predict_start", "on_predict_end", "on_predict_epoch_start", "on_predict_epoch_end"),
        *("on_predict_batch_start", "on_predict_batch_end"),
    )

    def __init__(self, dispatcher: Any, callbacks: Sequence[Callback]) -> None:
        super().__init__(dispatcher, callbacks)
        self.trainer, module = dispatcher, dispatcher.lightning_module
        self.model = getattr(module, "fit_callbacks_model", module)
        self._logged = Logged(dispatcher)
        self._global_step = 0
        self._in_epoch = self._in_batch = self._batch_ended = self._epoch_ended = False
        self._is_caught_up = False  # Whether the batch has ended for us before its hook came.
        self._phase = "eval"
        self._loader: int | None = None
        self._is_restored = self._evaluating = self._unannounced = self._is_saving = False

    @classmethod
    def receive(
        cls,
        callback: Callback,
        name: str,
        caller: FrameType,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        """An exception is left to `on_exception`, where other callbacks may still save."""
        if handler := getattr(cls.serving(callback, name, args[0]), name, None):
            handler(*args[2:], **kwargs)

    def ranks(self) -> tuple[int, int]:
        return self.trainer.global_rank, self.trainer.world_size

    def catch_up(self) -> None:
        """A callback before ours in the list may evaluate at the end of a batch."""
        for found in all_host_variables("batch_output") if self._in_batch else ():
            is_ours = getattr(found.get("self"), "trainer", None) is self.trainer
            if is_ours and found.get("batch_output") is not None:
                self.on_train_batch_end(found["batch_output"], found["batch"], found["batch_idx"])
                self._is_caught_up = True

    def request_stop(self) -> None:
        self.trainer.should_stop = True

    def current_batch(self) -> Any:
        return host_variables("batch_idx").get("batch")

    def save_checkpoint(self, path: Path) -> bool:
        self._is_saving = True
        try:
            self.trainer.save_checkpoint(path)
        finally:
            self._is_saving = False
        return True

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        trains = self.trainer.state.fn == "fit"
        if not trains and any(host.is_alive() for host in self.other_hosts()):
            return  # The callbacks' state is that of the fit around this evaluation.
        if CHECKPOINT_KEY in checkpoint:
            self.hooks.load_state_dict(checkpoint[CHECKPOINT_KEY])
            self._is_restored = True
        elif not trains:
            self.hooks.start_at(checkpoint.get("global_step", 0), checkpoint.get("epoch", 0))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        hooks = self.hooks
        for callback in hooks.callbacks:  # Saved under keys that mean nothing in the next process.
            checkpoint.get("callbacks", {}).pop(callback.state_key, None)
        if not self._is_saving:  # One of our own saves comes before the module's end hooks.
            self._take_late_values()
        step = hooks.progress.step if hooks.progress.training else self._step()
        position = {"step": step, "epoch": self.trainer.current_epoch}
        checkpoint[CHECKPOINT_KEY] = {**hooks.state_dict(), **position}
        if hooks.fit is None and self.trainer.state.status != "running":
            hooks.close()

    def on_train_start(self) -> None:
        trainer, hooks = self.trainer, self.hooks
        self._global_step = trainer.global_step
        step = hooks.start[0] if self._is_restored and self._global_step else self._step()
        hooks.start_at(step, trainer.current_epoch)
        self.total_steps, self.optimizers = self._total_steps(), tuple(trainer.optimizers)
        self.config = self._hyperparameters()
        hooks.on_train_begin()
        busy = [
            n for n in _BUSY_HOOKS if n != "on_before_optimizer_step" or hooks.wants("on_gradients")
        ]
        handlers = {name: _without_trainer(getattr(self, name)) for name in busy}
        self.add_shortcuts({**dict.fromkeys(_IDLE_HOOKS + _BUSY_HOOKS), **handlers})

    def on_train_epoch_start(self) -> None:
        self._take_late_values()
        self._in_epoch = True
        self.hooks.on_epoch_begin(self.trainer.current_epoch)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if not self._in_epoch:  # Lightning skips the epoch's start when it resumes inside one.
            self.on_train_epoch_start()
        self._take_late_values()
        self._in_batch = True
        self.hooks.on_train_batch_begin(batch_idx)

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        if self.hooks.wants("on_gradients"):
            scaler = getattr(self.trainer.precision_plugin, "scaler", None)
            # Lightning leaves a fused optimizer to unscale inside its step, which is too late.
            if scaler is not None and unscales_in_its_step(optimizer):
                _unscale(scaler, optimizer)
            self.hooks.on_gradients()

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._is_caught_up:
            self._is_caught_up = False
            return
        self._in_batch = False
        trainer = self.trainer
        logs = batch_logs(outputs, batch)
        accumulate = trainer.accumulate_grad_batches
        if accumulate > 1 and isinstance(outputs, Mapping) and outputs.get("loss") is not None:
            logs["loss"] = outputs["loss"] * accumulate  # Lightning has divided it.
        global_step, before = trainer.global_step, self._global_step
        self._global_step, self._batch_ended = global_step, True
        updated = global_step != before or not trainer.optimizers
        recorded = self._record(self._logged.of_batch(training=True))
        self.hooks.on_train_batch_end(batch_idx, logs, updated=updated, shown=recorded)

    def on_train_epoch_end(self) -> None:
        self._take_late_values()
        logs, recorded = self._with_shares(self._logged.of_epoch(), None)
        self._in_epoch, self._epoch_ended = False, True
        self.hooks.on_epoch_end(self.trainer.current_epoch, logs, shown=recorded, more_follows=True)

    def on_train_end(self) -> None:
        self._take_late_values()
        self.hooks.on_train_end(more_follows=True)

    def on_validation_start(self) -> None:
        if not self.trainer.sanity_checking:
            self._start_evaluation("eval")

    def on_test_start(self) -> None:
        self._start_evaluation("test")

    def on_validation_batch_start(
        self, batch: Any, batch_idx: int, dataloader_idx: int | None = None
    ) -> None:
        if self._evaluating and (dataloader_idx != self._loader or self._unannounced):
            self._end_set()
            self._begin_set(dataloader_idx)

    def on_validation_batch_end(
        self, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int | None = None
    ) -> None:
        if self._evaluating:
            logs = batch_logs(outputs, batch)
            recorded = self._record(self._logged.of_batch(training=False))
            self.hooks.on_eval_batch_end(batch_idx, logs, shown=recorded)

    def on_validation_epoch_end(self) -> None:
        # What the module logs next is about all of its datasets, not about the last one.
        if self._evaluating and self._loader is not None:
            self._end_set()
            self._begin_set(None, announce=False)

    def on_validation_end(self) -> None:
        if self._evaluating:
            self._evaluating = False
            logs, recorded = self._with_shares(self._logged.of_evaluation(None), None)
            self.hooks.on_eval_end(logs, shown=recorded)

    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end
    on_test_end = on_validation_end

    def on_exception(self, exception: BaseException) -> None:
        self._remember_step()
        self.hooks.on_failure(exception)

    def teardown(self, stage: str) -> None:
        """The run ends here and not at `on_train_end`, so the module's last hooks can use it."""
        self._remember_step()
        self.hooks.close()

    def _start_evaluation(self, phase: str) -> None:
        if self.hooks.fit is None:
            self.config = self._hyperparameters()
            self.hooks.open()
        self._phase, self._evaluating = phase, True
        self._begin_set(None, announce=len(self._batch_counts()) == 1)

    def _begin_set(self, loader: int | None, announce: bool = True) -> None:
        counts = self._batch_counts()
        steps = max(counts, default=math.inf) if loader is None else counts[loader]
        logs: dict[str, Any] = {"phase": self._phase}
        if math.isfinite(steps):
            logs["steps"] = int(steps)
        if (
            metrics := getattr(self.trainer.lightning_module, "fit_callbacks_metrics", None)
        ) is not None:
            logs["metrics"] = list(metrics)
        if loader is not None:
            logs["name"] = self._dataset_name(loader)
        self._loader, self._unannounced = loader, not announce
        self.hooks.on_eval_begin(logs, announce=announce)

    def _end_set(self) -> None:
        results = {} if self._loader is None else self._logged.of_evaluation(self._loader)
        logs, recorded = self._with_shares(results, self._loader)
        self.hooks.on_eval_end(logs, shown=recorded, more_follows=True)

    def _with_shares(
        self, results: dict[str, Any], loader: int | None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Records this rank's shares. Returns the other results, and those that it has recorded."""
        if not self.hooks.wants() or self.trainer.world_size == 1:
            return results, {}
        shares = self._logged.shares(results, loader)
        for name, (value, reduce, weight) in shares.items():
            self.hooks.report({name: value}, _SELF_LOG, reduce=reduce, weight=weight, to="result")
        others = {name: value for name, value in results.items() if name not in shares}
        return others, {name: results[name] for name in shares}

    def _batch_counts(self) -> list[float]:
        trainer = self.trainer
        return list(trainer.num_test_batches if self._phase == "test" else trainer.num_val_batches)

    def _dataset_name(self, loader: int) -> str:
        trainer = self.trainer
        loaders = trainer.test_dataloaders if self._phase == "test" else trainer.val_dataloaders
        named = isinstance(loaders, Mapping) and len(loaders) == len(self._batch_counts())
        return str(list(loaders)[loader] if named else loader)

    def _record(self, logged: ByReduction) -> dict[str, Any]:
        recorded: dict[str, Any] = {}
        for reduce, values in logged.items():
            self.hooks.report(values, _SELF_LOG, reduce=reduce)
            recorded |= values
        return recorded

    def _take_late_values(self) -> None:
        """What the module logged in its own end hooks, which run after ours."""
        if self._batch_ended and self.hooks.wants():
            for reduce, values in self._logged.after_batch().items():
                self.hooks.report(values, _SELF_LOG, reduce=reduce, to="last batch")
        if self._epoch_ended and self.hooks.wants():
            self.hooks.finish_epoch(self._logged.after_epoch())
        self._batch_ended = self._epoch_ended = False

    def _step(self) -> int:
        trainer = self.trainer
        global_step, step = _steps.get(trainer, (None, 0))
        return int(step if global_step == trainer.global_step else trainer.global_step)

    def _remember_step(self) -> None:
        if self.hooks.progress.training and not self.hooks.is_nested:
            _steps[self.trainer] = (self._global_step, self.hooks.progress.step)

    def _total_steps(self) -> int | None:
        trainer = self.trainer
        limits = []
        if trainer.max_steps >= 0 and trainer.lightning_module.automatic_optimization:
            limits.append(trainer.max_steps)
        if (trainer.max_epochs or 0) > 0 and math.isfinite(trainer.num_training_batches):
            per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
            limits.append(per_epoch * trainer.max_epochs)
        return min(limits, default=None)

    def _hyperparameters(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if getattr(self.trainer, "enable_autolog_hparams", True):
            for owner in (self.trainer.datamodule, self.trainer.lightning_module):
                if logs_hyperparameters(owner):
                    found |= owner.hparams
        return {k: v for k, v in found.items() if k not in ("_class_path", "_instantiator")}


def _unscale(scaler: Any, optimizer: Any) -> None:
    if any(p.grad is not None for group in optimizer.param_groups for p in group["params"]):
        scaler.unscale_(optimizer)


def _without_trainer(handler: Callable[..., None]) -> Callable[..., None]:
    return lambda trainer, module, *args, **kwargs: handler(*args, **kwargs)
