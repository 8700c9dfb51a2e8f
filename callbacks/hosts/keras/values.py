"""Each batch's own values, in place of the running means that Keras keeps over an epoch."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from ..._utils.modules import loaded
from ..._utils.problems import describe, warn
from ...values.keys import BATCH_SIZE, split_phase
from ...values.kinds import as_typed
from .private import KERAS, compiled_metrics
from .returned import ReturnedValues, could_be_a_result, flattened
from .sums import Method, Shares, State, Sums, sums_of

_LARGEST_ERROR = 1e-3
_COUNTS_EXAMPLES = not KERAS.is_older_than("3.2")  # Before that, the loss counts batches.

_Taken = list[tuple[tuple[str, ...], Shares]]


class Batch(NamedTuple):
    """`rough` is for callbacks, which would take the mark of a lost value for a NaN loss."""

    logs: dict[str, Any]
    rough: dict[str, Any]


class BatchValues:
    """For the model's training or its evaluation. `begin` and `end` surround each step.

    Args:
        is_kerass_loop: False for a loop of the user's own, whose logs may hold anything.
    """

    def __init__(self, model: "keras.Model", phase: str, is_kerass_loop: bool) -> None:
        self._model, self._phase, self._is_kerass_loop = model, phase, is_kerass_loop
        mode = "train" if phase == "train" else "test"
        self.has_own_step = not (is_kerass_loop and _is_from_keras(model, f"{mode}_step"))
        # Code of the user's own may read a running mean, and must find it as it is.
        makers = (f"{mode}_step", f"make_{mode}_function", "compute_metrics", "get_metrics_result")
        self._may_clear = (
            is_kerass_loop and _is_from_keras(model, *makers) and not _has_replicas(model)
        )
        # Replicas return values that are merged, so those are matched to metrics by name.
        self._compares = is_kerass_loop and self.has_own_step and not _has_replicas(model)
        self._returned: dict[tuple[object, ...], ReturnedValues] = {}
        self._compared: tuple[dict[str, Any], dict[str, Any]] = ({}, {})
        self._other_metrics: dict[str, keras.Metric] = {}  # Those that are no plain means.
        self._said: set[str] = set()
        self._sums: dict[tuple[object, ...], Sums] = {}
        self._begun: list[Sums] = []
        self._shares: _Taken = []
        self._just_built: set[str] = set()  # Means that hold only the last step.
        self._names: set[str] = set()
        self._outputs_like_phases: tuple[str, ...] = ()
        self._is_settled = self._is_broken = False

    def names(self) -> list[str]:
        return [name for name, _ in _named_metrics(self._model)]

    def begin(self, state: State) -> State:
        self._begun, self._shares = [], []
        try:
            if not self._is_settled:
                self._find_metrics(state)
            for sums in self._sums.values():
                state = sums.begin(state)
                self._begun.append(sums)
        except Exception as error:
            self._give_up(error)
        return state

    def end(self, state: State, logs: Any, is_first: bool = False) -> tuple[State, Any]:
        """Returns the state and the logs as Keras would have had them."""
        begun, self._begun = self._begun, []
        try:
            for sums in begun:
                state, shares = sums.end(state)
                self._shares.append((sums.names, shares))
                if logs and (running := dict(zip(sums.names, shares.running, strict=False))):
                    logs = {name: running.get(name, value) for name, value in logs.items()}
            if logs is not None and not self._is_settled:  # The first step may build metrics.
                known = self._means()
                self._find_metrics(state)
                self._just_built = self._means() - known
                self._is_settled = True
            if self._compares and logs:
                self._compare(state, flattened(logs), is_first)
        except Exception as error:
            self._give_up(error)
        return state, logs

    def take(self, logs: Mapping[str, Any] | None) -> Batch:
        """`logs` is what the step returned."""
        taken, self._shares = self._shares, []
        if self.has_own_step and self._is_kerass_loop:
            return self._take_returned(taken, logs)
        return self._take_by_name(taken, logs)

    def _take_returned(self, taken: _Taken, logs: Mapping[str, Any] | None) -> Batch:
        logs = flattened(logs)
        if not self._compares:
            unreturned = self._names - logs.keys() - {"loss"}
            if unreturned and (unsure := _possible_results(logs, self._names)):
                self._warn_once(
                    f"{', '.join(unsure)} may be running means, and are not logged. In distributed "
                    "training, return each metric's result under that metric's name."
                )
                logs = {name: value for name, value in logs.items() if name not in unsure}
            return self._take_by_name(taken, logs)
        (own, rough), self._compared = self._compared, ({}, {})
        rest = self._take_by_name([], {n: value for n, value in logs.items() if n not in own})
        return Batch({**self.in_phase(own), **rest.logs}, self.in_phase(rough))

    def _compare(self, state: State, logs: Mapping[str, Any], is_first: bool) -> None:
        keys = _possible_results(logs, self._other_metrics)
        means = [name for names, _ in self._shares for name in names]
        others = {n: one for n, one in self._other_metrics.items() if keys and n not in logs}
        results = {name: _result(self._model, one, state) for name, one in others.items()}
        results = {name: one for name, one in flattened(results).items() if could_be_a_result(one)}
        if keys and (metrics := (*means, *results)):
            if (signature := (keys, metrics)) not in self._returned:
                self._returned[signature] = ReturnedValues(*signature)
            shares = [one for _, one in self._shares]
            self._compared = self._returned[signature].of_the_step(
                logs, shares, list(results.values()), is_first
            )

    def _warn_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            warn(message)

    def _take_by_name(self, taken: _Taken, logs: Mapping[str, Any] | None) -> Batch:
        own: dict[str, Any] = {}
        rough: dict[str, Any] = {}
        for names, shares in taken:
            own.update(zip(names, shares.own, strict=True))
            rough.update(zip(names, shares.rough, strict=False))
        if logs is None or not self._is_kerass_loop:
            logs = {**own, **(logs or {})}
        just_built, self._just_built = self._just_built, set()
        found = {}
        for name, value in logs.items():
            if name in own or name in just_built:
                found[name] = own.get(name, value)
            elif name in self._names or not self.has_own_step:
                if self._phase == "train":  # An evaluation's result is the last running value.
                    found[f"{name}_running"] = value
            elif np.ndim(value) == 0 or as_typed(value) is not None:
                found[name] = value
        if _COUNTS_EXAMPLES and taken and taken[0][0][0] == "loss" and "loss" in found:
            found[BATCH_SIZE] = taken[0][1].count
        rough = {name: value for name, value in rough.items() if name in found}
        return Batch(self.in_phase(found), self.in_phase(rough))

    def in_phase(self, logs: Mapping[str, Any] | None) -> dict[str, Any]:
        """An output named `test`, say, must not send its values to that phase."""
        starts, phase = self._outputs_like_phases, self._phase
        return {f"{phase}/{n}" if n.startswith(starts) else n: v for n, v in (logs or {}).items()}

    def _find_metrics(self, state: State) -> None:
        named = list(_named_metrics(self._model))
        counts = Counter(name for name, _ in named)
        self._names = set(counts)
        self._outputs_like_phases = tuple(
            name for name in counts if split_phase(name)[0] and not name.startswith("train")
        )
        groups: dict[tuple[Method, str], dict[str, keras.metrics.Mean]] = {}
        of_the_user = set(map(id, _metrics_of_layers(self._model)))
        for name, metric in () if self._is_broken else named:
            if counts[name] == 1 and _is_plain_mean(metric):
                method = self._method_for(metric, id(metric) in of_the_user)
                groups.setdefault((method, metric.total.dtype), {})[name] = metric
        known, self._sums = self._sums, {}
        for (method, _), means in groups.items():
            key = (method, *means)
            self._sums[key] = known.get(key) or sums_of(self._model, means, method, state)
        plain = self._means()
        self._other_metrics = {name: metric for name, metric in named if name not in plain}

    def _means(self) -> set[str]:
        return {name for sums in self._sums.values() for name in sums.names}

    def _method_for(self, mean: "keras.metrics.Mean", is_the_users: bool) -> Method:
        if self._may_clear and not is_the_users and _is_from_keras(mean, "update_state"):
            return Method(clears=True)
        rounding = self._model.steps_per_execution * float(np.finfo(mean.total.dtype).eps) / 2
        return Method(False, rounding / _LARGEST_ERROR, type(mean).__name__.endswith("Accuracy"))

    def _give_up(self, error: Exception) -> None:
        self._sums, self._is_broken, self._compares = {}, True, False
        warn(
            f"Each batch's own values could not be read from Keras {KERAS.version} "
            f"({describe(error)}). Means over the epoch so far are logged, as <name>_running."
        )


def _named_metrics(model: "keras.Model") -> Iterator[tuple[str, "keras.Metric"]]:
    for metric in model.metrics:
        if _is_a_container(metric):
            yield from compiled_metrics(metric)
        else:
            yield metric.name, metric


def _is_a_container(metric: "keras.Metric") -> bool:
    """The one that holds the metrics of `compile` is of a class that Keras does not offer."""
    kind = type(metric)
    return kind.__module__.startswith("keras.") and not hasattr(keras.metrics, kind.__name__)


def _possible_results(logs: Mapping[str, Any], known: Container[str]) -> tuple[str, ...]:
    return tuple(n for n, value in logs.items() if n not in known and could_be_a_result(value))


def _result(model: "keras.Model", metric: "keras.Metric", state: State) -> Any:
    if state is None:
        return metric.result()
    with keras.StatelessScope(list(zip(model.metrics_variables, state[-1], strict=True))):
        return metric.result()


def _metrics_of_layers(model: "keras.Model") -> list["keras.Metric"]:
    """Those that the user's model and layers keep, and may read while they compute."""
    if hasattr(keras.Layer, "metrics"):
        return list(keras.Layer.metrics.fget(model))
    return list(model.metrics[1:])  # In the first versions, only the loss's is Keras's own.


def _is_plain_mean(metric: "keras.Metric") -> bool:
    """The root of a mean, say, is a subclass with another `result`."""
    mean = keras.metrics.Mean
    is_mean = isinstance(metric, mean) and type(metric).result is mean.result
    return is_mean and metric.total.dtype in ("float32", "float64")


def _is_from_keras(owner: object, *methods: str) -> bool:
    modules = (getattr(getattr(owner, name), "__module__", None) for name in methods)
    return all(str(module).startswith("keras.") for module in modules)


def _has_replicas(model: "keras.Model") -> bool:
    """Then a step's logs are merged over the replicas, and cannot be worked out from our sums."""
    if keras.backend.backend() == "torch":
        distributed = loaded("torch.distributed")
        return bool(distributed and distributed.is_available() and distributed.is_initialized())
    return getattr(getattr(model, "distribute_strategy", None), "num_replicas_in_sync", 1) > 1
