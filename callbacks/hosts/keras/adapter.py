"""Translates the hooks of Keras 3's `fit` and `evaluate` into ours."""

import contextlib
import math
import threading
import weakref
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, ClassVar

import keras

from ..._utils.ranks import current_rank
from ..._utils.tensors.tokens import tokens_in
from ..._utils.wrapping import wrap_method
from ...hooks.callback import Callback
from ..call import Call, Forwarding
from ..frames import callers, is_running, module_of, receiver_of, variables_of
from ..list_host import ListHost
from .keras_2 import Keras2Host
from .private import ASKED_BY_KERAS_2, BATCH_SIZE_ARGUMENT, KERAS, TENSORFLOW, validation_steps
from .returned import flattened
from .steps import Steps, TrainSteps

Logs = Mapping[str, Any] | None

_ADDED = "another callback"
_IS_KERAS_2 = KERAS.is_older_than("3")

# After each model's last fit: its optimizers' counts, our step, and the next epoch.
_ends: weakref.WeakKeyDictionary[Any, tuple[tuple[int, ...], int, int]]
_ends = weakref.WeakKeyDictionary()
# The step and the epoch of the weights that `EarlyStopping` has put back at that fit's end.
_restored: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()


class KerasHost(ListHost):
    """Keras gives its callbacks a batch's end on a thread pool, as floats and out of order.

    So the batch hooks are taken from its `CallbackList`, which gets the tensors on time.
    """

    label = "Keras"
    shows_data_waits = False  # Its step fetches the batch.
    lacks: Mapping[str, str] = {
        "on_gradients": "Keras applies the gradients inside its train step, where no callback "
        "sees them"
    }
    # Without `async_safe`, Keras would read every value on the training thread.
    attributes: ClassVar[Mapping[str, Any]] = (
        ASKED_BY_KERAS_2 if _IS_KERAS_2 else {"async_safe": True}
    )
    may_begin = ("on_test_begin",)
    needs = (
        *("on_train_begin", "on_train_end", "on_epoch_begin", "on_epoch_end"),
        *("on_test_begin", "on_test_end"),
    )
    ignores = (
        *("set_model", "set_params", "on_batch_begin", "on_batch_end"),
        *("on_test_batch_begin", "on_test_batch_end"),
        *("on_predict_begin", "on_predict_end", "on_predict_batch_begin", "on_predict_batch_end"),
    )

    def __init__(
        self, dispatcher: "keras.callbacks.CallbackList", callbacks: Sequence[Callback]
    ) -> None:
        super().__init__(dispatcher, callbacks)
        KERAS.check_version()
        if keras.backend.backend() == "tensorflow":
            TENSORFLOW.check_version()
        self._call = _call_of_a_model()  # None if the user's own loop calls the list.
        self.model = model = receiver_of(self._call) if self._call else dispatcher.model
        self._params = getattr(dispatcher, "params", None) or {}
        self._optimizer = getattr(model, "optimizer", None)
        # A step of the user's own may leave the compiled optimizer unused, as a GAN's does.
        self._own_optimizers = tuple(
            part
            for part in vars(model).values()
            if isinstance(part, keras.Optimizer) and part is not self._optimizer
        )
        self._training = TrainSteps(model, bool(self._call), self._params.get("steps"))
        self._testing = Steps(model, bool(self._call))
        self._undo = contextlib.ExitStack()
        self._batches = 0  # As the optimizer counts them, across epochs.
        self._raw_names: Container[str] = ()  # Those that the last step returned.
        self._epoch_logs: tuple[Mapping[str, Any], set[str]] | None = None
        self._results: dict[str, Any] = {}  # Of the epoch's evaluation.
        self._in_epoch = False
        self._steps_of_epochs: dict[int, int] = {}
        self._epochs_before = 0  # Those of earlier fits, where Keras counts from 0 again.

    @classmethod
    def receive(cls, call: Call) -> None:
        if _IS_KERAS_2:
            Keras2Host.receive(call)
        else:
            super().receive(call)

    @classmethod
    def receive_forwarded(cls, call: Call, forwarding: Forwarding) -> bool:
        return not _IS_KERAS_2 and super().receive_forwarded(call, forwarding)

    def ranks(self) -> tuple[int, int]:
        if keras.backend.backend() != "jax":
            return current_rank()
        import jax

        return jax.process_index(), jax.process_count()

    def is_alive(self) -> bool:
        return is_running(self._call, self.thread)

    def prepare_model(self) -> None:
        """On JAX, the variables' values are out of the model while it trains.

        Keras puts them back when one of its own callbacks asks for the model.
        """
        asker = keras.callbacks.Callback()
        asker.set_model(self.model)
        _ = asker.model

    def step_goes_on(self) -> bool:
        steps, total = self._training, self._params.get("steps") or math.inf
        return self._in_epoch and steps.index + steps.count >= total

    def request_stop(self) -> None:
        self.model.stop_training = True

    def current_batch(self) -> Any:
        return next(iter(self._training.batches), None)

    def batch_tokens(self) -> Any:
        counts = [n for n in map(tokens_in, self._training.batches) if n is not None]
        return sum(counts[1:], counts[0]) if counts else None

    def save_checkpoint(self, path: Path) -> bool:
        self.prepare_model()
        self.model.save(f"{path}.keras")
        self.save_state_beside(path)
        return True

    def on_train_begin(self, logs: Logs = None) -> None:
        """Ours waits for the first epoch, whose number tells whether the fit continues."""

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        if not self.hooks.progress.training:
            self._begin_fit(epoch)
        self._in_epoch = True
        self.hooks.on_epoch_begin(self._epochs_before + epoch)

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        if not self.hooks.progress.training:  # A loop of the user's own may have no epochs.
            self._begin_fit(0)
            self._begin_train_batch(batch)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        """A callback that adds to the logs has made Keras call us on the training thread."""
        is_in_order = threading.current_thread() is self.thread
        if is_in_order and (added := _added(logs or {}, self._raw_names)):
            self.hooks.report(self._training.values.in_phase(added), _ADDED, to="last batch")

    def on_test_begin(self, logs: Logs = None) -> None:
        self._end_a_cut_step()
        begin: dict[str, Any] = {"phase": "eval", "metrics": self._testing.values.names()}
        if steps := self._evaluation_steps():
            begin["steps"] = steps
        if self.hooks.fit is None and not self.other_hosts():
            self.hooks.start_at(*_restored.get(self.model, (0, 0)))
        self.hooks.on_eval_begin(begin)
        if not self._is_training:
            self._wrap_the_list()

    def on_test_end(self, logs: Logs = None) -> None:
        self._results = dict(logs or {})
        if not self._is_training:
            self._let_go()
        self.hooks.on_eval_end(self._testing.values.in_phase(logs))

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._end_a_cut_step()
        self._steps_of_epochs[epoch] = self.hooks.progress.step
        self._epoch_logs = (logs or {}, set(logs or ()))
        named = self._training.values.in_phase(logs)
        self.hooks.on_epoch_end(self._epochs_before + epoch, named, more_follows=True)

    def on_train_end(self, logs: Logs = None) -> None:
        if not self.hooks.progress.training:  # There was no epoch left to train.
            self._begin_fit(self._params.get("epochs") or 0)
        self._note_restored_weights()
        _ends[self.model] = (
            self._counts(),
            self.hooks.progress.step,
            self.hooks.progress.epoch + 1,
        )
        self.hooks.on_train_end()

    @property
    def _is_training(self) -> bool:
        return self.hooks.progress.training and not self.hooks.is_nested

    def _begin_fit(self, epoch: int) -> None:
        hooks, steps = self.hooks, self._params.get("steps")
        accumulate = self._training.batches_an_update
        self._batches, *_ = counts = self._counts()
        step, first_epoch = hooks.resumed_position(self._counted_position(epoch, counts))
        self._epochs_before = 0 if epoch else first_epoch
        hooks.start_at(step, self._epochs_before + epoch)
        if steps and (epochs := self._params.get("epochs")):
            left = (epochs - epoch) * steps + self._batches % accumulate
            self.total_steps = step + left // accumulate
        self.optimizers = self._own_optimizers or tuple(filter(None, [self._optimizer]))
        self.config = self._hyperparameters()
        _restored.pop(self.model, None)
        hooks.on_train_begin()
        if (fit := hooks.fit) is not None:
            fit.call_at_close(self._let_go)
            self.deliver_before(self.model, "save", "save_weights")
            self._wrap_the_list()
            self.add_shortcuts(
                {"on_train_batch_begin": _ignore, "on_train_batch_end": self._after_earlier_ones},
                others=_ignore,
            )

    def _after_earlier_ones(self, batch: int, logs: Logs = None) -> None:
        self.guarded(self.on_train_batch_end, batch, logs)

    def _wrap_the_list(self) -> None:
        """Any other callback may evaluate or train, so ours stay closest to the step."""
        self._undo.close()
        wrappers: dict[str, Callable[..., None]] = {
            "on_train_batch_begin": self._after_the_list(self._begin_train_batch),
            "on_train_batch_end": self._before_the_list(self._end_train_batch),
            "on_test_batch_begin": self._after_the_list(self._begin_test_batch),
            "on_test_batch_end": self._before_the_list(self._end_test_batch),
            "on_epoch_end": self._after_the_list(self._finish_epoch),
        }
        for name, wrapper in wrappers.items():
            self._undo.callback(wrap_method(self.dispatcher, name, wrapper).remove)

    def _before_the_list(self, handler: Callable[[int, Logs], None]) -> Callable[..., None]:
        def wrapper(hook: Callable[..., None], batch: int, logs: Logs = None) -> None:
            if self.hooks.fit is not None:
                self.guarded(handler, batch, logs)
            hook(batch, logs)

        return wrapper

    def _after_the_list(self, handler: Callable[[int], None]) -> Callable[..., None]:
        def wrapper(hook: Callable[..., None], *args: Any, **kwargs: Any) -> None:
            hook(*args, **kwargs)
            if self.hooks.fit is not None:
                self.guarded(handler, args[0] if args else kwargs.get("batch"))

        return wrapper

    def _let_go(self) -> None:
        self._undo.close()
        self._training.unwrap()
        self._testing.unwrap()
        self._call = None

    def _begin_train_batch(self, index: int) -> None:
        self.hooks.on_train_batch_begin(index)
        self._training.reads_the_rate = self.hooks.wants() and not self._own_optimizers
        self._training.expect(index, self._wants_values())

    def _end_train_batch(self, _: int, logs: Logs) -> None:
        steps, hooks = self._training, self.hooks
        self._raw_names = tuple(flattened(logs) if steps.values.has_own_step else logs or ())
        batch = steps.take(logs)
        before, self._batches = self._batches, self._batches + steps.count
        updates = self._batches // steps.batches_an_update - before // steps.batches_an_update
        if updates and steps.rate is not None:
            hooks.report({"lr": steps.rate}, "the optimizer", reduce="last", gives_way=True)
        index = steps.index + steps.count - 1
        hooks.on_train_batch_end(index, batch.logs, updated=updates, shown=batch.rough)
        steps.batches = ()

    def _end_a_cut_step(self) -> None:
        if self._training.count_a_cut_step():
            self._end_train_batch(self._training.index, {})

    def _begin_test_batch(self, index: int) -> None:
        self._testing.expect(index, self._wants_values())

    def _end_test_batch(self, _: int, logs: Logs) -> None:
        batch = self._testing.take(logs)
        self.hooks.on_eval_batch_end(self._testing.index, batch.logs, shown=batch.rough)

    def _wants_values(self) -> bool:
        return any(map(self.hooks.wants, (None, "on_train_batch_end", "on_eval_batch_end")))

    def _evaluation_steps(self) -> int | None:
        if not self._is_training:
            return self._params.get("steps")
        return validation_steps(self.model) if self._call else None

    def _finish_epoch(self, _: int) -> None:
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
            self.hooks.finish_epoch(self._training.values.in_phase(_added(*ended)))
        self._in_epoch = False
        self.hooks.finish_step()

    def _note_restored_weights(self) -> None:
        for other in self.dispatcher.callbacks:
            is_stopper = isinstance(other, keras.callbacks.EarlyStopping)
            if is_stopper and other.restore_best_weights and other.best_weights is not None:
                epoch = other.best_epoch
                _restored[self.model] = (
                    self._steps_of_epochs.get(epoch, 0),
                    self._epochs_before + epoch,
                )

    def _counts(self) -> tuple[int, ...]:
        """The compiled optimizer's batches, and the others' updates. It waits for the device."""
        others = (int(optimizer.iterations) for optimizer in self._own_optimizers)
        return self._training.batches_so_far(), *others

    def _counted_position(self, epoch: int, counts: tuple[int, ...]) -> tuple[int, int]:
        """The step and the epoch at which a fit begins whose `initial_epoch` is `epoch`."""
        if not (epoch or (any(counts) and self.hooks.may_go_on)):
            return 0, 0
        last_counts, step, next_epoch = _ends.get(self.model, (None, 0, None))
        # After a new `compile`, many scripts fine-tune with `initial_epoch=history.epoch[-1]`.
        is_next = next_epoch in (epoch, epoch + (not any(counts)))
        if next_epoch is not None and (is_next if epoch else counts == last_counts):
            return step, next_epoch
        length = self._params.get("steps") or 0
        # A new optimizer beside loaded weights knows nothing of the earlier epochs.
        batches = counts[0] or epoch * length or min(filter(None, counts), default=0)
        return batches // self._training.batches_an_update, batches // length if length else 0

    def _hyperparameters(self) -> dict[str, Any]:
        found = {"epochs": self._params.get("epochs")}
        if self._optimizer and not self._own_optimizers:
            found["optimizer"] = {
                name: type(self._optimizer).__name__ if name == "name" else value
                for name, value in self._optimizer.get_config().items()
                if value is not None and value is not False
            }
        if self._call and (batch_size := BATCH_SIZE_ARGUMENT.read(variables_of(self._call))):
            found["batch_size"] = batch_size
        return found


def _call_of_a_model() -> FrameType | None:
    """That of the `fit` or the `evaluate` whose list is calling us."""
    theirs = (frame for frame in callers() if module_of(frame).startswith("keras."))
    return next((one for one in theirs if issubclass(type(receiver_of(one)), keras.Model)), None)


def _ignore(batch: int, logs: Logs = None) -> None:
    pass


def _added(logs: Mapping[str, Any], known: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in logs.items() if name not in known}
