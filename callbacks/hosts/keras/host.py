"""Translates the hooks of Keras 3's `fit` and `evaluate` into ours.

Keras reads a batch's values on a thread pool, and its batch ends come from there, out of order.
So a batch ends, for us, at the next hook that comes from the training thread.
"""

import math
import threading
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from ..._utils.config import Config, flatten_config
from ..._utils.ranks import current_rank
from ...hooks.callback import Callback
from ...hooks.saved_state import save_state_beside, start_of_resumed_fit
from ...pipeline.recording.sources import LEARNING_RATE
from ..list_host import ListAdapter, all_host_variables, host_variables
from .values import BatchValues, Variables

# Variables of Keras's `fit` and `evaluate`, whose `logs` holds the last batch's tensors.
_FIT, _EVALUATE = "training_logs", "use_cached_eval_dataset"

# The epoch that follows each model's last fit, and our step then.
_ends: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()


class Adapter(ListAdapter):
    label = "Keras"
    lacks: Mapping[str, str] = {"on_gradients": "it makes the update inside its train step"}
    starts_evaluation = ("on_test_begin",)
    ignores = (
        *("set_model", "set_params", "on_batch_begin", "on_batch_end"),
        *("on_predict_begin", "on_predict_end", "on_predict_batch_begin", "on_predict_batch_end"),
    )

    def __init__(self, dispatcher: Any, members: Sequence[Callback], trains: bool) -> None:
        super().__init__(dispatcher, members, trains)
        self._model = model = dispatcher.model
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
        self._thread = threading.current_thread()
        self._evaluating = False
        self._batches = 0  # As the optimizer counts them, across epochs.
        self._pending: int | None = None  # The index of the batch that has begun.
        self._logs_before: Any = None
        self._ended: dict[int, Any] = {}  # From the pool, for a fit that dies.
        self._rate: Any = None
        if not self.is_guest:
            self.driver.loop.model = model
            self.driver.loop.rank, self.driver.loop.world_size = _rank()

    def is_alive(self) -> bool:
        return any(found.get("callbacks") is self.dispatcher for found in all_host_variables(_FIT))

    def catch_up(self) -> None:
        if self._pending in self._ended and not self._evaluating:
            self._end_batch(self._ended[self._pending], self._group)

    def prepare_model(self) -> None:
        self._variables.put_back()

    def request_stop(self) -> None:
        self._model.stop_training = True

    def current_batch(self) -> Any:
        data = host_variables(_FIT).get("data")
        return data[0] if isinstance(data, list) and data else None

    def save_checkpoint(self, path: Path) -> bool:
        self.prepare_model()
        self._model.save(f"{path}.keras")
        save_state_beside(path, self.driver)
        return True

    def on_train_begin(self, logs: Any = None) -> None:
        """Ours waits for the first epoch, whose number tells whether the fit continues."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if not self.driver.progress.training:
            self._begin_fit(epoch)
        self._values.reset()
        self.driver.on_epoch_begin(epoch)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._begin_batch(batch, _FIT)
        self.driver.on_train_batch_begin(batch)
        if self.driver.recorder is not None and not self._own_optimizers:
            self._rate = self._learning_rate()

    def on_test_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._begin_batch(batch, _EVALUATE)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if threading.current_thread() is self._thread:  # Another callback wants them in order.
            self._end_pending(batch + 1 - self._group == self._last_index())
        elif batch + 1 - self._group == self._pending:
            self._ended = {batch + 1 - self._group: logs}

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        if threading.current_thread() is self._thread:
            self._end_pending(is_last=False)

    def on_test_begin(self, logs: Any = None) -> None:
        self._end_pending(is_last=True)
        self._evaluating = True
        self._values.reset()
        begin: dict[str, Any] = {"phase": "eval", "metrics": self._values.names()}
        if steps := getattr(host_variables(_EVALUATE).get("epoch_iterator"), "num_batches", None):
            begin["steps"] = steps
        self.driver.on_eval_begin(begin)

    def on_test_end(self, logs: Any = None) -> None:
        self._end_pending(is_last=True)
        self._evaluating = False
        self.driver.on_eval_end(self._values.in_phase("eval", logs))
        self.leave()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._end_pending(is_last=True)
        self.driver.on_epoch_end(epoch, self._values.in_phase("train", logs))

    def on_train_end(self, logs: Any = None) -> None:
        if not self.driver.progress.training:  # There was no epoch left to train.
            self._begin_fit(self._params.get("epochs") or 0)
        _ends[self._model] = (self.driver.progress.epoch + 1, self.driver.progress.step)
        self.driver.on_train_end()

    def _begin_fit(self, epoch: int) -> None:
        driver, steps = self.driver, self._params.get("steps")
        if epoch or self._accumulate > 1 or (self._group > 1 and not steps):
            self._batches = int(self._optimizer._iterations)
        step = self._first_step(epoch) if epoch else 0
        driver.start = (start_of_resumed_fit(self.members, (step, epoch))[0], epoch)
        if steps and (epochs := self._params.get("epochs")):
            left = (epochs - epoch) * steps + self._batches % self._accumulate
            driver.progress.total_steps = driver.start[0] + left // self._accumulate
        driver.loop.optimizers = self._own_optimizers or (self._model.optimizer,)
        driver.host_config = self._hyperparameters()
        driver.on_train_begin()

    def _first_step(self, epoch: int) -> int:
        next_epoch, step = _ends.get(self._model, (None, 0))
        if epoch == next_epoch:
            return step
        # A new optimizer beside loaded weights knows nothing of the earlier epochs.
        return (self._batches or epoch * (self._params.get("steps") or 0)) // self._accumulate

    def _begin_batch(self, index: int, marker: str) -> None:
        logs = host_variables(marker).get("logs")
        if self._pending is not None:
            # JAX begins another batch before it finds that the data has run out.
            on_torch = keras.backend.backend() == "torch"
            self._end_batch(logs, self._group if on_torch else self._last_group())
        self._pending, self._logs_before, self._ended = index, logs, {}

    def _end_pending(self, is_last: bool) -> None:
        if self._pending is None:
            return
        logs = host_variables(_EVALUATE if self._evaluating else _FIT).get("logs")
        if logs is not None and logs is self._logs_before:  # On JAX, the data ran out.
            self._pending = None
        else:
            self._end_batch(logs, self._last_group() if is_last else self._group)

    def _end_batch(self, raw_logs: Any, batches: int) -> None:
        index, self._pending, driver = self._pending, None, self.driver
        assert index is not None
        listened = driver.listeners["on_train_batch_end"] or driver.listeners["on_eval_batch_end"]
        logs = self._values.take(raw_logs, self._evaluating) if driver.recorder or listened else {}
        if self._evaluating:
            driver.on_eval_batch_end(index, logs)
            return
        before, self._batches = self._batches, self._batches + batches
        updates = self._batches // self._accumulate - before // self._accumulate
        if updates and self._rate is not None:
            driver.log({"lr": self._rate}, "last", None, LEARNING_RATE)
        driver.on_train_batch_end(index + batches - 1, logs, updated=updates)

    def _last_index(self) -> int | None:
        steps = self._params.get("steps")
        return steps and (math.ceil(steps / self._group) - 1) * self._group

    def _last_group(self) -> int:
        """With `steps_per_execution`, an epoch's last call may hold fewer batches."""
        if self._group == 1 or self._evaluating:
            return int(self._group)
        if steps := self._params.get("steps"):
            return int(min(self._group, steps - self._pending))
        counted = int(self._variables.value(self._optimizer._iterations)) - self._batches
        return int(min(max(counted, 1), self._group))

    def _learning_rate(self) -> Any:
        rate = self._optimizer._learning_rate
        if isinstance(rate, keras.Variable):
            return self._variables.copy(rate)
        if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
            return rate(self._variables.value(self._optimizer._iterations))
        return self._optimizer.learning_rate

    def _hyperparameters(self) -> Config:
        settings = {
            name: type(self._model.optimizer).__name__ if name == "name" else value
            for name, value in self._model.optimizer.get_config().items()
            if value is not None and value is not False
        }
        found = {"epochs": self._params.get("epochs")}
        if not self._own_optimizers:
            found["optimizer"] = settings
        if batch_size := host_variables(_FIT).get("batch_size"):
            found["batch_size"] = batch_size
        return flatten_config(found)


def _rank() -> tuple[int, int]:
    if keras.backend.backend() != "jax":
        return current_rank()
    import jax

    return jax.process_index(), jax.process_count()
