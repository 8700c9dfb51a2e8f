"""Watches the calls of a model's `train_function` or `test_function`, each of which is a step."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras

from ..._utils.problems import warn
from ..._utils.tensors.scalars import is_keras_variable
from ..._utils.wrapping import WrappedMethod, wrap_method
from .private import KERAS
from .sums import State
from .values import Batch, BatchValues


class Steps:
    """The function is wrapped for one call at a time, so other callbacks find the plain model.

    Args:
        is_kerass_loop: False for a loop of the user's own, which may never call the function.
    """

    _function, _phase = "test_function", "eval"

    def __init__(self, model: "keras.Model", is_kerass_loop: bool) -> None:
        self.values = BatchValues(model, self._phase, is_kerass_loop)
        self.index = 0  # That of the step's first batch.
        self._model, self._is_kerass_loop = model, is_kerass_loop
        self._measures = True
        self._has_raised = False
        self._wrapped: WrappedMethod | None = None
        self._last_function: Callable[..., Any] | None = None

    def expect(self, index: int, measures: bool) -> None:
        """Call it when nothing more will come before the step."""
        self.index, self._measures = index, measures
        self.unwrap()
        if self._is_kerass_loop:
            self._wrapped = wrap_method(self._model, self._function, self._call)
        else:
            self._wrapped = wrap_method(self._model, "reset_metrics", self._reset)
            self._begin(None, None)

    def unwrap(self) -> None:
        if self._wrapped is not None:
            self._wrapped.remove()
            self._wrapped = None

    def take(self, logs: Mapping[str, Any] | None) -> Batch:
        if not self._is_kerass_loop:
            self.unwrap()
            self._end(None, logs or {})
        return self.values.take(logs) if self._measures else Batch({}, {})

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        """On JAX it takes the state before the data, and returns the state after the logs."""
        self.unwrap()
        if self._last_function not in (None, function):  # Compiled anew, it has new metrics.
            self.values = BatchValues(self._model, self._phase, True)
        self._last_function = function
        has_state = len(args) > 1
        state = self._begin(args[0] if has_state else None, args[-1])
        try:
            result = function(state, *args[1:]) if has_state else function(*args)
        except BaseException:  # Also when the data has run out.
            if not has_state:  # On JAX, Keras goes on with the state that it gave us.
                self._has_raised = True
                self.values.end(None, None)
            raise
        logs, state = result if has_state else (result, None)
        state, logs = self._end(state, logs)
        return (logs, state) if has_state else logs

    def _reset(self, reset_metrics: Callable[[], None]) -> None:
        """`train_on_batch` begins with it."""
        reset_metrics()
        self._begin(None, None)

    def _begin(self, state: State, data: Any) -> State:
        return self.values.begin(state) if self._measures else state

    def _end(self, state: State, logs: Any) -> tuple[State, Any]:
        return self.values.end(state, logs, self.index == 0) if self._measures else (state, logs)


class TrainSteps(Steps):
    """Also notes what only a training step has.

    Attributes:
        batches: The step's, where Keras passes the batches themselves and no iterator.
        count: How many batches it trained on. `steps_per_execution` makes that more than one.
        rate: The learning rate that it began with.
    """

    _function, _phase = "train_function", "train"

    def __init__(self, model: "keras.Model", is_kerass_loop: bool, length: int | None) -> None:
        super().__init__(model, is_kerass_loop)
        self._length = length
        self.batches_an_update: int = (
            getattr(self._optimizer, "gradient_accumulation_steps", None) or 1
        )
        self.reads_the_rate = self._rate_is_a_variable = False
        self.batches: Sequence[Any] = ()
        self.rate: Any = None
        self.count = 1
        self._counter_before: Any = None
        self._first_counter: Any = None  # Before the first call with several batches.
        self._counted = 0  # The batches since then.
        self._has_warned = False
        self._places: dict[int, int] = {}

    @property
    def _optimizer(self) -> Any:
        compiled = getattr(self._model, "optimizer", None)
        return getattr(compiled, "inner_optimizer", compiled)

    def batches_so_far(self) -> int:
        """It waits for the device."""
        return int(self._counter().value) if self._optimizer else 0

    def count_a_cut_step(self) -> int:
        """The batches of a call in which the data ran out, which the first versions never end.

        TensorFlow has then run some parts of the missing batches' steps too, so neither the means
        nor the optimizer's count are true. It waits for the device.
        """
        has_raised, self._has_raised = self._has_raised, False
        if not has_raised or self._first_counter is None:
            return 0
        counted = self._counted
        self._counted = int(self._value(self._counter(), None) - self._first_counter)
        if 0 < counted == self._counted:  # The call did nothing.
            return 0
        left = (self._length or 0) - self.index
        self.count = left if 0 < left < self.count else 0
        if not self._has_warned:
            self._has_warned = True
            loss = "have no point" if self.count else "have no point, and do not count as steps"
            warn(
                f"Keras {KERAS.version} reports nothing of a call in which the data runs out, so "
                f"an epoch's last batches {loss}. Upgrade Keras, or pass a steps_per_epoch that "
                "steps_per_execution divides."
            )
        return self.count

    def _begin(self, state: State, data: Any) -> State:
        self.count, self._counter_before = self._model.steps_per_execution, None
        if self.count > 1 and state is None and self._first_counter is None and self._optimizer:
            self._first_counter, self._counted = self._copy(self._counter(), None), 0
        if isinstance(data, list) and data:
            self.batches, self.count = data, len(data)
        elif self.count > 1 and self._optimizer and self.index + self.count > (self._length or 0):
            # Only the optimizer knows whether the data lasted for the whole step.
            self._counter_before = self._copy(self._counter(), state)
        if self.reads_the_rate and self._optimizer:
            self.rate = self._learning_rate(state)
        return super()._begin(state, data)

    def _end(self, state: State, logs: Any) -> tuple[State, Any]:
        if self._counter_before is not None:
            left = self._length - self.index if self._length else self.count
            counted = int(self._value(self._counter(), state) - self._counter_before)
            self.count = counted if 0 < counted <= self.count else left
        self._counted += self.count
        return super()._end(state, logs)

    def _counter(self) -> "keras.Variable":
        """It counts batches. With accumulation, `iterations` is worked out from it."""
        if not getattr(self._optimizer, "gradient_accumulation_steps", None):
            return self._optimizer.iterations
        integers = (one for one in self._optimizer.variables if one.dtype.startswith("int"))
        return next(integers, self._optimizer.variables[0])

    def _learning_rate(self, state: State) -> Any:
        is_plain = state is None or self._rate_is_a_variable
        rate = self._optimizer.learning_rate if is_plain else None
        if state is not None and not is_keras_variable(rate):
            counter = self._counter()  # A schedule reads it, and its value is in the state.
            with keras.StatelessScope([(counter, self._value(counter, state))]):
                rate = self._optimizer.learning_rate
        self._rate_is_a_variable = is_keras_variable(rate)
        return self._copy(rate, state) if self._rate_is_a_variable else rate

    def _value(self, variable: "keras.Variable", state: State) -> Any:
        if state is None:
            return variable.value
        if id(variable) not in self._places:
            self._places = {id(one): at for at, one in enumerate(self._model.optimizer.variables)}
        return state[2][self._places[id(variable)]]

    def _copy(self, variable: "keras.Variable", state: State) -> Any:
        value = self._value(variable, state)
        if hasattr(value, "detach"):
            return value.detach().clone()
        return value.read_value() if hasattr(value, "read_value") else _jax_copy()(value)


@functools.cache
def _jax_copy() -> Any:
    """Several times as fast as an array's `copy`."""
    import jax

    return jax.jit(jax.numpy.copy)
