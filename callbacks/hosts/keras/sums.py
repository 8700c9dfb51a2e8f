"""A step's own share of Keras's means, each of which is a running total over a running count.

Where it is safe, the sums are cleared for the step and added back after it, which is exact.
Elsewhere the share is their growth, from which a large sum has rounded the last digits away.
"""

import functools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras

from ...values.scalars.absent import LOST, NOT_MEASURED

# On JAX, the values of the model's variables, which a step takes and returns. Elsewhere None.
State = Any


class Method(NamedTuple):
    """How a share is found.

    Attributes:
        clears: Whether the step may begin with sums of zero.
        least_growth: As a fraction of the sum. Any less is not known well enough to be logged.
        may_be_zero: Whether no growth means zero, and cannot mean a very small value.
    """

    clears: bool
    least_growth: float = 0.0
    may_be_zero: bool = False


class Shares(NamedTuple):
    """Scalars on the device, one for each mean.

    Attributes:
        own: The step's values, or `LOST` where those are not known.
        count: What the step added to the first mean's count.
        rough: Without clearing, the step's values however much they are rounded.
        running: With clearing, what the step would have returned without it.
        sums: Without clearing, one vector of the totals and then the counts after the step.
    """

    own: Sequence[Any]
    count: Any
    rough: Sequence[Any] = ()
    running: Sequence[Any] = ()
    sums: Any = ()


class Sums:
    """The totals and counts of some means. `begin` comes before each step, and `end` after it."""

    def __init__(self, means: Mapping[str, "keras.metrics.Mean"], method: Method) -> None:
        self.names = tuple(means)
        self._method = method
        self._variables = [m.total for m in means.values()] + [m.count for m in means.values()]
        self._arrays: Any = keras.ops
        self._before: Any = None

    def begin(self, state: State) -> State:
        self._before = self._arrays.stack([variable.value for variable in self._variables])
        return state

    def end(self, state: State) -> tuple[State, Shares]:
        values = [variable.value for variable in self._variables]
        return state, _shares(self._arrays, tuple, self._method, self._before, values)[0]


class _TorchSums(Sums):
    def __init__(self, means: Mapping[str, "keras.metrics.Mean"], method: Method) -> None:
        import torch

        super().__init__(means, method)
        self._arrays, self._unstack = torch, torch.unbind

    def begin(self, state: None) -> None:
        self._values = [variable.value for variable in self._variables]
        self._before = self._arrays.stack(self._values)
        for value in self._values if self._method.clears else ():
            value.zero_()

    def end(self, state: None) -> tuple[None, Shares]:
        values = self._values  # Keras updates them in place.
        shares, sums = _shares(self._arrays, self._unstack, self._method, self._before, values)
        for value, restored in zip(values, sums, strict=False):
            value.copy_(restored)
        return None, shares


class _TensorFlowSums(Sums):
    """Two small graphs, since each eager operation costs about as much as one of them."""

    def __init__(self, means: Mapping[str, "keras.metrics.Mean"], method: Method) -> None:
        super().__init__(means, method)
        tf = sys.modules["tensorflow"]
        variables = [variable.value for variable in self._variables]

        def begin() -> Any:
            before = tf.stack(variables)
            for variable in variables if method.clears else ():
                variable.assign(tf.zeros((), variable.dtype))
            return before

        def end(before: Any) -> Shares:
            shares, sums = _shares(tf, tf.unstack, method, before, variables)
            for variable, restored in zip(variables, sums, strict=False):
                variable.assign(restored)
            return shares

        vector = tf.TensorSpec([len(variables)], variables[0].dtype)
        self._begin = tf.function(begin, autograph=False).get_concrete_function()
        self._end = tf.function(end, autograph=False).get_concrete_function(vector)

    def begin(self, state: None) -> None:
        self._before = self._begin()

    def end(self, state: None) -> tuple[None, Shares]:
        return None, self._end(self._before)


class _JaxSums(Sums):
    """The metrics' values are the last part of the state."""

    def __init__(
        self, means: Mapping[str, "keras.metrics.Mean"], method: Method, model: "keras.Model"
    ) -> None:
        super().__init__(means, method)
        places = {id(variable): at for at, variable in enumerate(model.metrics_variables)}
        self._places = [places[id(variable)] for variable in self._variables]
        self._stack, self._new_zeros, self._end = _jax_functions(method)
        self._zeros: Sequence[Any] = ()

    def begin(self, state: State) -> State:
        """A step takes over the memory of its state, so zeros serve only once."""
        values = [state[-1][at] for at in self._places]
        if not self._method.clears:
            self._before = self._stack(values)
            return state
        self._before, zeros, self._zeros = values, self._zeros, ()
        return self._replaced(state, zeros or self._new_zeros(values))

    def end(self, state: State) -> tuple[State, Shares]:
        values = [state[-1][at] for at in self._places]
        shares, sums, self._zeros = self._end(self._before, values)
        return self._replaced(state, sums), shares

    def _replaced(self, state: State, values: Sequence[Any]) -> State:
        metrics = list(state[-1])
        for at, value in zip(self._places, values, strict=False):
            metrics[at] = value
        return (*state[:-1], type(state[-1])(metrics))


def sums_of(
    model: "keras.Model", means: Mapping[str, "keras.metrics.Mean"], method: Method, state: State
) -> Sums:
    if state is not None:
        return _JaxSums(means, method, model)
    kinds: dict[str, type[Sums]] = {"torch": _TorchSums, "tensorflow": _TensorFlowSums}
    return kinds.get(keras.backend.backend(), Sums)(means, method)


@functools.cache
def _jax_functions(method: Method) -> tuple[Callable[..., Any], ...]:
    import jax

    def zeros(values: Sequence[Any]) -> list[Any]:
        return [jax.numpy.zeros_like(value) for value in values if method.clears]

    def end(before: Any, values: Sequence[Any]) -> tuple[Any, ...]:
        """It makes the next step's zeros too, which saves a dispatch."""
        return *_shares(jax.numpy, tuple, method, jax.numpy.asarray(before), values), zeros(values)

    return jax.jit(jax.numpy.stack), jax.jit(zeros, keep_unused=True), jax.jit(end)


def _shares(
    arrays: Any,
    unstack: Callable[[Any], Sequence[Any]],
    method: Method,
    before: Any,
    values: Sequence[Any],
) -> tuple[Shares, Sequence[Any]]:
    """Also returns the sums to put back, if they were cleared. Totals come before counts."""
    now, size = arrays.stack(values), len(values) // 2
    grown = now if method.clears else now - before
    totals, counts = grown[:size], grown[size:]
    means = arrays.where(counts == 0, NOT_MEASURED, totals / counts)
    if method.clears:
        sums = before + now
        running = arrays.where(sums[size:] == 0, 0.0, sums[:size] / sums[size:])
        return Shares(unstack(means), counts[0], running=unstack(running)), unstack(sums)
    least = abs(before) * method.least_growth
    is_small = abs(grown) < least
    is_lost = is_small[:size] & ((totals if method.may_be_zero else counts) != 0)
    # A count is exact while it is a whole number that float32 holds. A sum of weights is not.
    is_rounded = (counts % 1 != 0) | ((before[size:] >= 2.0**24) & (counts != 0))
    is_lost = is_lost | (is_small[size:] & is_rounded)
    was_reset = (counts <= 0) & (totals != 0)
    own = arrays.where(is_lost | was_reset, LOST, means)
    own = arrays.where(least[:size] < math.inf, own, LOST)  # A sum keeps a NaN for good.
    return Shares(unstack(own), counts[0], rough=unstack(means), sums=now), ()
