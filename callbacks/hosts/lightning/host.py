"""Translates the hooks of Lightning's `Trainer`, in both of its namespaces, into ours."""

import math
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..._utils.config import flatten_config
from ...hooks.callback import Callback
from ...hooks.gate import has_own, set_shortcuts
from ...hooks.hooks import Driver
from ...hooks.saved_state import CHECKPOINT_KEY, as_members, restore_state, saved_state
from ...hooks.training_loop import Host
from ...pipeline.recording.sources import Source
from ..list_host import host_variables, leader
from .logged import ByReduction, Logged
from .outputs import batch_logs

SELF_LOG = Source("self.log")

# Lightning calls these for every batch, and skips a hook that is None at no cost.
_IDLE_HOOKS = ("on_before_zero_grad", "on_before_backward", "on_after_backward")
_BUSY_HOOKS = ("on_train_batch_start", "on_before_optimizer_step", "on_train_batch_end")
_HOOKS_OUTSIDE_A_RUN = ("teardown", "on_exception", "on_save_checkpoint")

# Our step after each trainer's last fit. Lightning's own counts every optimizer's steps.
_steps: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()


def receive(callback: Callback, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Takes one of Lightning's calls. Of all our callbacks in a trainer, the first acts."""
    trainer, driver = args[0], callback._driver
    adapter = None if driver is None else driver.host
    if not isinstance(adapter, Adapter) or adapter.trainer is not trainer:
        if name != "setup" and not hasattr(Adapter, name):
            return
        adapter = Adapter(trainer)
        if name not in _HOOKS_OUTSIDE_A_RUN:
            adapter.attach()
    if adapter.leader(name) is callback and (handler := getattr(adapter, name, None)):
        handler(*args[2:], **kwargs)


class Adapter(Host):
    """Serves one call of `fit`, `validate` or `test`. Its `on_` methods are Lightning's hooks."""

    label = "Lightning"
    logs_after_epochs = True
    ignores = (
        *("setup", "on_fit_start", "on_fit_end", "on_sanity_check_start", "on_sanity_check_end"),
        *("on_validation_epoch_start", "on_test_epoch_start", *_IDLE_HOOKS),
        *("on_predict_start", "on_predict_end", "on_predict_epoch_start", "on_predict_epoch_end"),
        *("on_predict_batch_start", "on_predict_batch_end"),
    )

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self._members = as_members(
            [c for c in trainer.callbacks if isinstance(c, Callback) or hasattr(c, "fit_callbacks")]
        )
        self._driver = Driver(self._members)
        self._leaders: dict[str, Callback | None] = {}
        self._logged = Logged(trainer)
        self._restored: tuple[int, int] | None = None
        self._global_step = 0
        self._in_epoch = self._batch_ended = self._epoch_ended = False
        self._phase = "eval"
        self._loader: int | None = None
        self._evaluating = self._unannounced = self._is_saving = False
        self._guest_of: Driver | None = None

    def attach(self) -> None:
        trainer, driver = self.trainer, self._driver
        running = {member._driver for member in self._members}
        if trainer.state.fn != "fit" and len(running) == 1:
            # An evaluation in the middle of another loop's fit joins that fit's run.
            other = running.pop()
            if other is not None and other.is_open and other.host is None:
                self._driver = driver = self._guest_of = other
        driver.host = self
        if self._guest_of is None:
            module = trainer.lightning_module
            driver.loop.model = getattr(module, "fit_callbacks_model", module)
            driver.loop.rank, driver.loop.world_size = trainer.global_rank, trainer.world_size
            driver.attach()

    def leader(self, name: str) -> Callback | None:
        if name not in self._leaders:
            self._leaders[name] = leader(self._members, name)
        return self._leaders[name]

    def request_stop(self) -> None:
        if self._guest_of is None:
            self.trainer.should_stop = True

    def has_more_sets(self) -> bool:
        return self._evaluating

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
        if CHECKPOINT_KEY in checkpoint:
            self._restored = restore_state(self._members, checkpoint[CHECKPOINT_KEY])
        elif self.trainer.state.fn != "fit":
            self._restored = (checkpoint.get("global_step", 0), checkpoint.get("epoch", 0))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for member in self._members:  # Saved under keys that mean nothing in the next process.
            checkpoint.get("callbacks", {}).pop(member.state_key, None)
        if not self._is_saving:  # One of our own saves comes before the module's end hooks.
            self._catch_up()
        step = self._driver.progress.step if self._driver.progress.training else self._step()
        checkpoint[CHECKPOINT_KEY] = saved_state(self._members, step, self.trainer.current_epoch)

    def on_train_start(self) -> None:
        trainer, driver = self.trainer, self._driver
        self._global_step = trainer.global_step
        step = self._restored[0] if self._restored and self._global_step else self._step()
        driver.start = (step, trainer.current_epoch)
        driver.progress.total_steps = self._total_steps()
        driver.loop.optimizers = tuple(trainer.optimizers)
        driver.host_config = self._hyperparameters()
        driver.on_train_begin()
        self._set_shortcuts()

    def on_train_epoch_start(self) -> None:
        self._catch_up()
        self._in_epoch = True
        self._driver.on_epoch_begin(self.trainer.current_epoch)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if not self._in_epoch:  # Lightning skips the epoch's start when it resumes inside one.
            self.on_train_epoch_start()
        self._catch_up()
        self._driver.on_train_batch_begin(batch_idx)

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        if self._driver.listeners["on_gradients"]:
            scaler = getattr(self.trainer.precision_plugin, "scaler", None)
            # Lightning leaves a fused optimizer to unscale inside its step, which is too late.
            if scaler is not None and getattr(optimizer, "_step_supports_amp_scaling", False):
                _unscale(scaler, optimizer)
            self._driver.on_gradients()

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        trainer = self.trainer
        logs = batch_logs(outputs, batch)
        accumulate = trainer.accumulate_grad_batches
        if accumulate > 1 and isinstance(outputs, Mapping) and outputs.get("loss") is not None:
            logs["loss"] = outputs["loss"] * accumulate  # Lightning has divided it.
        global_step, before = trainer.global_step, self._global_step
        self._global_step, self._batch_ended = global_step, True
        updated = global_step != before or not trainer.optimizers
        recorded = self._record(self._logged.of_batch())
        self._driver.on_train_batch_end(batch_idx, logs, updated=updated, recorded=recorded)

    def on_train_epoch_end(self) -> None:
        self._catch_up()
        logs, recorded = self._with_shares(self._logged.of_epoch(), None)
        self._in_epoch, self._epoch_ended = False, True
        self._driver.on_epoch_end(self.trainer.current_epoch, logs, recorded=recorded)

    def on_train_end(self) -> None:
        self._catch_up()
        self._driver.end_training()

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
            recorded = self._record(self._logged.of_batch())
            self._driver.on_eval_batch_end(batch_idx, logs, recorded=recorded)

    def on_validation_epoch_end(self) -> None:
        # What the module logs next is about all of its datasets, not about the last one.
        if self._evaluating and self._loader is not None:
            self._end_set()
            self._begin_set(None, announce=False)

    def on_validation_end(self) -> None:
        if self._evaluating:
            self._evaluating = False
            logs, recorded = self._with_shares(self._logged.of_evaluation(None), None)
            self._driver.on_eval_end(logs, recorded=recorded)

    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end
    on_test_end = on_validation_end

    def on_exception(self, exception: BaseException) -> None:
        if self._guest_of is None:
            self._remember_step()
            self._driver.on_failure(exception)
        self._driver.host = None

    def teardown(self, stage: str) -> None:
        """The run ends here and not at `on_train_end`, so the module's last hooks can use it."""
        self._driver.host = None
        if self._guest_of is None:
            self._remember_step()
            self._driver.close()

    def _set_shortcuts(self) -> None:
        """Each of these is fetched from each callback for every batch."""
        handlers = {name: _without_trainer(getattr(self, name)) for name in _BUSY_HOOKS}
        if not self._driver.listeners["on_gradients"]:
            del handlers["on_before_optimizer_step"]
        for member in self._members:
            hooks = {
                name: handlers.get(name) if self.leader(name) is member else None
                for name in _IDLE_HOOKS + _BUSY_HOOKS
                if not has_own(member, name)
            }
            set_shortcuts(member, hooks)

    def _start_evaluation(self, phase: str) -> None:
        driver = self._driver
        if not driver.is_open:
            driver.start = self._restored or (0, 0)
            driver.host_config = self._hyperparameters()
            driver.open(training=False)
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
        self._driver.on_eval_begin(logs, announce=announce)

    def _end_set(self) -> None:
        results = {} if self._loader is None else self._logged.of_evaluation(self._loader)
        logs, recorded = self._with_shares(results, self._loader)
        self._driver.on_eval_end(logs, recorded=recorded)

    def _with_shares(
        self, results: dict[str, Any], loader: int | None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Records this rank's shares. Returns the other results, and those that it has recorded."""
        recorder = self._driver.recorder
        if recorder is None or self._driver.loop.world_size == 1:
            return results, {}
        shares = self._logged.shares(results, loader)
        for name, (value, reduce, weight) in shares.items():
            recorder.log_result({name: value}, reduce, weight)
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
            self._driver.log(values, reduce, None, SELF_LOG)
            recorded |= values
        return recorded

    def _catch_up(self) -> None:
        """Takes what the module logged in its own end hooks, which run after ours."""
        recorder = self._driver.recorder
        if recorder is not None and self._batch_ended:
            for reduce, values in self._logged.after_batch().items():
                recorder.log_after_batch(values, SELF_LOG, reduce)
        if recorder is not None and self._epoch_ended:
            recorder.end_epoch(self._logged.after_epoch())
            self._driver.mark_epoch_end()
        self._batch_ended = self._epoch_ended = False

    def _step(self) -> int:
        trainer = self.trainer
        global_step, step = _steps.get(trainer, (None, 0))
        return int(step if global_step == trainer.global_step else trainer.global_step)

    def _remember_step(self) -> None:
        if self._driver.progress.training:
            _steps[self.trainer] = (self._global_step, self._driver.progress.step)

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
                if getattr(owner, "_log_hyperparams", False):  # `save_hyperparameters(logger=...)`
                    found |= owner.hparams
        return flatten_config(
            {k: v for k, v in found.items() if k not in ("_class_path", "_instantiator")}
        )


def _unscale(scaler: Any, optimizer: Any) -> None:
    if any(p.grad is not None for group in optimizer.param_groups for p in group["params"]):
        scaler.unscale_(optimizer)


def _without_trainer(handler: Callable[..., None]) -> Callable[..., None]:
    return lambda trainer, module, *args, **kwargs: handler(*args, **kwargs)
