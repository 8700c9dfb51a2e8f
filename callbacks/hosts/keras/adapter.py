"""Translates the hooks of Keras 3's `fit` and `evaluate` into ours.

Keras reads a batch's values on a thread pool, and its batch ends come from there, out of order.
So a batch ends, for us, at the next hook that comes from the training thread.
"""

import math
import threading
import weakref
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import keras

from ..._utils.frames import all_host_variables
from ..._utils.ranks import current_rank
from ...hooks.callback import Callback
from ..list_host import ListHost
from .private import iterations, learning_rate
from .values import BatchValues, Variables

# Variables of Keras's `fit` and `evaluate`, whose `logs` holds the last batch's tensors.
_FIT, _EVALUATE, _EITHER = "training_logs", "use_cached_eval_dataset", "epoch_iterator"
_ADDED = "another callback"

# The epoch that follows each model's last fit, and our step then.
_ends: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()
# The step and the epoch of the weights that `EarlyStopping` has put back at that fit's end.
_restored: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()


class _AsyncSafe(keras.callbacks.Callback):  # type: ignore[misc]
    async_safe = True


class KerasHost(ListHost):
    label = "Keras"
    lacks: Mapping[str, str] = {
        "on_gradients": "Keras applies the gradients inside its train step, where no callback "
        "sees them"
    }
    # Or Keras would read every value on the training thread.
    attributes: ClassVar[Mapping[str, Any]] = {"async_safe": True}
    may_begin = ("on_test_begin",)
    needs = (
        *("on_train_begin", "on_train_end", "on_epoch_begin", "on_epoch_end"),
        *("on_train_batch_begin", "on_test_begin", "on_test_batch_begin", "on_test_end"),
    )
    ignores = (
        *("set_model", "set_params", "on_batch_begin", "on_batch_end"),
        *("on_predict_begin", "on_predict_end", "on_predict_batch_begin", "on_predict_batch_end"),
    )

    def __init__(self, dispatcher: Any, callbacks: Sequence[Callback]) -> None:
        super().__init__(dispatcher, callbacks)
        self.model = model = dispatcher.model
        self._params = getattr(dispatcher, "params", None) or {}
        self._optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
        self._accumulate = getattr(self._optimizer, "gradient_accumulation_steps", None) or 1
        # A step of the user's own may leave the compiled optimizer unused, as a GAN's does.
        self._own_optimizers = tuple(
            part
            for part in vars(model).values()
            if isinstance(part, keras.Optimizer) and part is not model.optimizer
        )
        self._group = model.steps_per_execution
        self._variables = Variables(model)
        self._values = BatchValues(model, self._variables)
        self._evaluating = False
        self._batches = 0  # As the optimizer counts them, across epochs.
        self._pending: int | None = None  # The index of the batch that has begun.
        self._logs_before: Any = None
        self._ended: dict[int, Any] = {}  # From the pool, for a fit that dies.
        self._rate: Any = None
        self._raw_names: Container[str] = ()  # Those that the last step returned.
        self._epoch_logs: tuple[Mapping[str, Any], set[str]] | None = None
        self._results: dict[str, Any] = {}  # Of the epoch's evaluation.
        self._steps_of_epochs: dict[int, int] = {}
        self._shows_its_loop = bool(self._variables_of(_EITHER))

    def ranks(self) -> tuple[int, int]:
        if keras.backend.backend() != "jax":
            return current_rank()
        import jax

        return jax.process_index(), jax.process_count()

    def is_alive(self) -> bool:
        return bool(self._variables_of(_EITHER)) or not self._shows_its_loop

    def catch_up(self) -> None:
        if logs := self._variables_of(_EVALUATE if self._evaluating else _FIT).get("logs"):
            if self._pending is not None and logs is not self._logs_before:
                self._values.were_reset()  # An evaluation that joins has yet to reset them.
                self._end_batch(logs, self._group)
        elif self._pending in self._ended and not self._evaluating:
            self._end_batch(self._ended[self._pending], self._group)

    def rebase(self) -> None:
        """After an evaluation inside its own fit or evaluation, which has used the metrics."""
        self._values.rebase()

    def prepare_model(self) -> None:
        self._variables.put_back()

    def request_stop(self) -> None:
        self.model.stop_training = True

    def current_batch(self) -> Any:
        data = self._variables_of(_FIT).get("data")
        return data[0] if isinstance(data, list) and data else None

    def save_checkpoint(self, path: Path) -> bool:
        self.prepare_model()
        self.model.save(f"{path}.keras")
        self.save_state_beside(path)
        return True

    def on_train_begin(self, logs: Any = None) -> None:
        """Ours waits for the first epoch, whose number tells whether the fit continues."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if not self.hooks.progress.training:
            self._begin_fit(epoch)
        self._finish_epoch()
        self._values.reset()
        self.hooks.on_epoch_begin(epoch)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._begin_batch(batch, _FIT)
        self.hooks.on_train_batch_begin(batch)
        self._values.begin_batch()
        if self.hooks.wants() and not self._own_optimizers:
            self._rate = self._learning_rate()

    def on_test_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._begin_batch(batch, _EVALUATE)
        self._values.begin_batch()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._end_train_batch(batch, logs)
        if threading.current_thread() is self.thread and logs:
            added = self._values.in_phase("train", _added(logs, self._raw_names))
            if added:
                self.hooks.report(added, _ADDED, to="last batch")

    def _end_train_batch(self, batch: int, logs: Any = None) -> None:
        if threading.current_thread() is self.thread:  # Another callback wants them in order.
            self._end_pending(batch + 1 - self._group == self._last_index())
        elif batch + 1 - self._group == self._pending:
            self._ended = {batch + 1 - self._group: logs}

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        if threading.current_thread() is self.thread:
            self._end_pending(is_last=False)

    def on_test_begin(self, logs: Any = None) -> None:
        self._values.were_reset()  # This evaluation has yet to reset them.
        self._end_pending(is_last=True)
        self._evaluating = True
        self._values.reset()
        begin: dict[str, Any] = {"phase": "eval", "metrics": self._values.names()}
        if steps := getattr(
            self._variables_of(_EVALUATE).get("epoch_iterator"), "num_batches", None
        ):
            begin["steps"] = steps
        if self.hooks.fit is None and not self.other_hosts():
            self.hooks.start_at(*_restored.get(self.model, (0, 0)))
        self.hooks.on_eval_begin(begin)

    def on_test_end(self, logs: Any = None) -> None:
        self._end_pending(is_last=True)
        self._evaluating = False
        for host in self.other_hosts():
            if isinstance(host, KerasHost) and host.model is self.model:
                host.rebase()
        self._results = dict(logs or {})
        self.hooks.on_eval_end(self._values.in_phase("eval", logs))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._end_pending(is_last=True)
        self._steps_of_epochs[epoch] = self.hooks.progress.step
        self._epoch_logs = (logs or {}, set(logs or ()))
        self.hooks.on_epoch_end(epoch, self._values.in_phase("train", logs), more_follows=True)

    def on_train_end(self, logs: Any = None) -> None:
        if not self.hooks.progress.training:  # There was no epoch left to train.
            self._begin_fit(self._params.get("epochs") or 0)
        self._finish_epoch()
        self._note_restored_weights()
        _ends[self.model] = (self.hooks.progress.epoch + 1, self.hooks.progress.step)
        self.hooks.on_train_end()

    def _begin_fit(self, epoch: int) -> None:
        hooks, steps = self.hooks, self._params.get("steps")
        if epoch or self._accumulate > 1 or (self._group > 1 and not steps):
            self._batches = int(iterations(self._optimizer))
        step, _ = hooks.resumed_position((self._first_step(epoch) if epoch else 0, epoch))
        hooks.start_at(step, epoch)
        if steps and (epochs := self._params.get("epochs")):
            left = (epochs - epoch) * steps + self._batches % self._accumulate
            self.total_steps = step + left // self._accumulate
        self.optimizers = self._own_optimizers or (self.model.optimizer,)
        self.config = self._hyperparameters()
        _restored.pop(self.model, None)
        hooks.on_train_begin()
        if (fit := hooks.fit) is not None:
            # Any other callback may evaluate, which resets the metrics that we have yet to read.
            first = {
                "on_train_batch_begin": lambda *_, **__: self._end_earlier_batch(_FIT),
                "on_train_batch_end": self._end_train_batch,
                "on_test_batch_end": self.on_test_batch_end,
                "on_epoch_end": lambda *_, **__: self._end_pending(is_last=True),
            }
            last = {"on_train_batch_begin": lambda *_, **__: self._values.begin_batch()}
            fit.call_at_close(self.surround_the_list(_AsyncSafe, first, last))

    def _finish_epoch(self) -> None:
        """Callbacks after ours add to the logs too, as `ReduceLROnPlateau` does, or change them."""
        ended, self._epoch_logs = self._epoch_logs, None
        if ended is not None:
            logs, results, self._results = ended[0], self._results, {}
            changed = {
                f"eval/{name}": logs[f"val_{name}"]
                for name, result in results.items()
                if logs.get(f"val_{name}", result) is not result
            }
            if changed and (fit := self.hooks.fit) is not None:
                fit.log_row(changed)
            self.hooks.finish_epoch(self._values.in_phase("train", _added(*ended)))

    def _note_restored_weights(self) -> None:
        for other in self.dispatcher.callbacks:
            is_stopper = isinstance(other, keras.callbacks.EarlyStopping)
            if is_stopper and other.restore_best_weights and other.best_weights is not None:
                epoch = other.best_epoch
                _restored[self.model] = (self._steps_of_epochs.get(epoch, 0), epoch)

    def _variables_of(self, marker: str) -> Mapping[str, Any]:
        found = all_host_variables(marker, self.thread)
        return next((one for one in found if one.get("callbacks") is self.dispatcher), {})

    def _first_step(self, epoch: int) -> int:
        next_epoch, step = _ends.get(self.model, (None, 0))
        if epoch == next_epoch:
            return step
        # A new optimizer beside loaded weights knows nothing of the earlier epochs.
        return (self._batches or epoch * (self._params.get("steps") or 0)) // self._accumulate

    def _begin_batch(self, index: int, marker: str) -> None:
        self._end_earlier_batch(marker)
        self._pending, self._ended = index, {}
        self._logs_before = self._variables_of(marker).get("logs")

    def _end_earlier_batch(self, marker: str) -> None:
        if self._pending is not None:
            logs = self._variables_of(marker).get("logs")
            # JAX begins another batch before it finds that the data has run out.
            on_torch = keras.backend.backend() == "torch"
            self._end_batch(logs, self._group if on_torch else self._last_group())

    def _end_pending(self, is_last: bool) -> None:
        if self._pending is None:
            return
        logs = self._variables_of(_EVALUATE if self._evaluating else _FIT).get("logs")
        if logs is not None and logs is self._logs_before:  # On JAX, the data ran out.
            self._pending = None
        else:
            self._end_batch(logs, self._last_group() if is_last else self._group)

    def _end_batch(self, raw_logs: Any, batches: int) -> None:
        index, self._pending, hooks = self._pending, None, self.hooks
        assert index is not None
        self._raw_names = tuple(raw_logs or self._values.names())
        is_wanted = any(map(hooks.wants, (None, "on_train_batch_end", "on_eval_batch_end")))
        logs = self._values.take(raw_logs, self._evaluating) if is_wanted else {}
        if self._evaluating:
            hooks.on_eval_batch_end(index, logs)
            return
        before, self._batches = self._batches, self._batches + batches
        updates = self._batches // self._accumulate - before // self._accumulate
        if updates and self._rate is not None:
            hooks.report({"lr": self._rate}, "the optimizer", reduce="last", gives_way=True)
        hooks.on_train_batch_end(index + batches - 1, logs, updated=updates)

    def _last_index(self) -> int | None:
        steps = self._params.get("steps")
        return steps and (math.ceil(steps / self._group) - 1) * self._group

    def _last_group(self) -> int:
        """With `steps_per_execution`, an epoch's last call may hold fewer batches."""
        if self._group == 1 or self._evaluating:
            return int(self._group)
        if steps := self._params.get("steps"):
            return int(min(self._group, steps - self._pending))
        counted = int(self._variables.value(iterations(self._optimizer))) - self._batches
        return int(min(max(counted, 1), self._group))

    def _learning_rate(self) -> Any:
        rate = learning_rate(self._optimizer)
        if isinstance(rate, keras.Variable):
            return self._variables.copy(rate)
        if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
            return rate(self._variables.value(iterations(self._optimizer)))
        return self._optimizer.learning_rate

    def _hyperparameters(self) -> dict[str, Any]:
        settings = {
            name: type(self.model.optimizer).__name__ if name == "name" else value
            for name, value in self.model.optimizer.get_config().items()
            if value is not None and value is not False
        }
        found = {"epochs": self._params.get("epochs")}
        if not self._own_optimizers:
            found["optimizer"] = settings
        if batch_size := self._variables_of(_FIT).get("batch_size"):
            found["batch_size"] = batch_size
        return found


def _added(logs: Mapping[str, Any], known: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in logs.items() if name not in known}
