"""Each batch's own values, from the running means that Keras keeps over an epoch."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from ..._utils.problems import Reporter
from ...values.keys import BATCH_SIZE, split_phase
from ...values.kinds import as_typed
from ...values.scalars.absent import LOST, NOT_MEASURED
from .private import detached_state, loss_tracker, named_metrics


class Variables:
    """Reads a model's variables, also while the JAX backend has taken their values out."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._places: dict[int, tuple[str, int]] = {}

    def value(self, variable: Any) -> Any:
        state = detached_state(self._model)
        if state is None:
            return variable.value
        if id(variable) not in self._places:
            groups = {
                "metrics_variables": self._model.metrics_variables,
                "optimizer_variables": getattr(self._model.optimizer, "variables", ()),
            }
            self._places = {id(v): (name, i) for name in groups for i, v in enumerate(groups[name])}
        name, index = self._places[id(variable)]
        return state[name][index]

    def copy(self, variable: Any) -> Any:
        value = self.value(variable)
        return value.detach().clone() if hasattr(value, "detach") else keras.ops.copy(value)

    def put_back(self) -> None:
        for name in ("state_sync", "jax_state_sync"):
            if hasattr(self._model, name):
                return getattr(self._model, name)()  # type: ignore[no-any-return]


class BatchValues:
    """A mean is a total over a count, so a batch's share is the growth of the two."""

    def __init__(self, model: Any, variables: Variables) -> None:
        self._model = model
        self._variables = variables
        self._outputs_like_phases: tuple[str, ...] = ()
        self._reporter = Reporter()
        self.reset()

    def reset(self) -> None:
        """Keras resets its metrics for each epoch and each evaluation."""
        self._means: dict[str, Any] | None = None
        self._running: set[str] = set()
        self._before: Any = 0
        self._rebased: dict[int, tuple[Any, Any]] | None = None

    def were_reset(self) -> bool:
        """Whether `evaluate` has begun since the last call. It sets this flag to False."""
        if was_set := getattr(self._model, "stop_evaluating", None) is False:
            self._model.stop_evaluating = None
        return was_set

    def rebase(self) -> None:
        """The next batch adds to what an evaluation has left in the metrics."""
        self.were_reset()
        copy, named = self._variables.copy, named_metrics(self._model)
        self._rebased = {
            id(m): (copy(m.total), copy(m.count)) for _, m in named if _is_plain_mean(m)
        }

    def begin_batch(self) -> None:
        if self.were_reset():
            self.rebase()

    def names(self) -> list[str]:
        return [name for name, _ in named_metrics(self._model)]

    def take(self, logs: Mapping[str, Any] | None, evaluating: bool) -> dict[str, Any]:
        """`logs` is what the step returned."""
        if logs is None:
            self._variables.put_back()
            logs = self._model.get_metrics_result()
        if self._means is None:  # Metrics may be built by the first batch.
            self._find_metrics(logs)
        assert self._means is not None
        found = {}
        if (means := self._means) and self.were_reset():
            self._report_reset(means)
            self.rebase()
        elif means:
            if (rebased := self._rebased) is not None:
                pairs = [rebased.get(id(metric), (0.0, 0.0)) for metric in means.values()]
                self._before = keras.ops.stack([pair[part] for part in (0, 1) for pair in pairs])
                self._rebased = None
            value = self._variables.value
            state = [value(m.total) for m in means.values()]
            state += [value(m.count) for m in means.values()]
            self._before, own, size = _growth()(self._before, state)
            found = dict(zip(means, own, strict=True))
            if next(iter(means.values())) is loss_tracker(self._model):
                found[BATCH_SIZE] = size
        for name, other in logs.items():
            if name in self._running:
                if not evaluating:  # An evaluation's result is the last running value.
                    found[f"{name}_running"] = other
            elif name not in means and (np.ndim(other) == 0 or as_typed(other) is not None):
                found[name] = other
        return self.in_phase("eval" if evaluating else "train", found)

    def in_phase(self, phase: str, logs: Mapping[str, Any] | None) -> dict[str, Any]:
        """An output named `test`, say, must not send its values to that phase."""
        starts = self._outputs_like_phases
        return {f"{phase}/{n}" if n.startswith(starts) else n: v for n, v in (logs or {}).items()}

    def _report_reset(self, means: Mapping[str, Any]) -> None:
        self._reporter.report(
            "reset",
            f"{', '.join(map(repr, means))} could not be logged for some batches, because another "
            "callback's model.evaluate() reset Keras's metrics before they were read. Put the "
            "logging callbacks before that callback in the list, or pass them to its "
            "model.evaluate() too.",
        )

    def _find_metrics(self, logs: Mapping[str, Any]) -> None:
        named = list(named_metrics(self._model))
        counts = Counter(name for name, _ in named)
        self._outputs_like_phases = tuple(
            name for name in counts if split_phase(name)[0] and not name.startswith("train")
        )
        self._means = {
            name: metric
            for name, metric in named
            if name in logs and counts[name] == 1 and _is_plain_mean(metric)
        }
        # Only a step of the user's own returns anything but metrics' results.
        has_own_step = not type(self._model).train_step.__module__.startswith("keras.")
        self._running = set(counts if has_own_step else logs) - set(self._means)


def _is_plain_mean(metric: Any) -> bool:
    """The root of a mean, say, is a subclass with another `result`."""
    mean = keras.metrics.Mean
    return isinstance(metric, mean) and type(metric).result is mean.result


@functools.cache
def _growth() -> Any:
    """A function from the earlier totals and counts, and the present ones, in a few operations."""
    backend = keras.backend.backend()

    def growth(arrays: Any, before: Any, state: Sequence[Any]) -> tuple[Any, Any, Any]:
        now, size = arrays.stack(state), len(state) // 2
        grown = now - before
        totals, counts = grown[:size], grown[size:]
        rounding = abs(now[:size]) * 2.0**-23
        is_lost = (abs(totals) < 64 * rounding) & (rounding > 1e-3 * counts)
        means = arrays.where(is_lost, LOST, totals / counts)
        return now, tuple(arrays.where(counts == 0, NOT_MEASURED, means)), counts[0]

    if backend == "torch":
        import torch

        return functools.partial(growth, torch)
    if backend == "jax":
        import jax

        return jax.jit(functools.partial(growth, jax.numpy))
    return functools.partial(growth, np)
