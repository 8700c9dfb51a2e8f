"""One evaluation, as the callbacks in the training thread see it."""

from collections.abc import Mapping
from typing import Any

from .._utils.keys import BATCH_SIZE, Scope
from .._utils.problems import Reporter, describe
from .._utils.tensors.scalars import flattened, is_metric, is_on_device, is_tensor, scalars_of


def evaluation_scope(logs: Mapping[str, Any]) -> Scope:
    phase, name = logs.get("phase") or "eval", logs.get("name")
    if phase not in ("eval", "test"):
        raise ValueError(f'An evaluation\'s phase is "eval" or "test", not {phase!r}.')
    return Scope(phase, None if name is None else str(name))


def computed(values: Mapping[str, Any], reporter: Reporter) -> dict[str, Any]:
    """Replaces each metric object by its `compute()`. Call it on every rank: it may gather."""
    results = {}
    for name, value in values.items():
        try:
            if isinstance(value, Mapping):
                results[name] = computed(value, reporter)
            else:
                results[name] = value.compute() if is_metric(value) else value
        except Exception as error:
            reporter.report(
                ("value", name),
                f"{name!r} was not logged: its compute() failed ({describe(error)}). "
                "Update the metric before the end.",
                error,
            )
    return results


class Evaluation:
    """Keeps metric objects for the end, and the batches' means for `on_eval_end` hooks.

    The curves' means are taken in the background. These stay on the device, and cost time only
    when some callback wants them.
    """

    def __init__(self, phase: str, keeps_means: bool, announced: bool) -> None:
        self.phase = phase
        self.announced = announced
        self.metrics: dict[str, Any] = {}
        self._keeps_means = keeps_means
        self._sums: dict[str, tuple[Any, Any]] = {}

    def without_metrics(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        flat = dict(flattened(values))
        metrics = {name: value for name, value in flat.items() if is_metric(value)}
        self.metrics.update(metrics)
        return {name: value for name, value in flat.items() if name not in metrics}

    def add_batch(self, logs: Mapping[str, Any]) -> None:
        if not self._keeps_means:
            return
        scalars = {name: _precise(v) for name, v in scalars_of(logs, lambda name, why: None)}
        weight = scalars.pop(BATCH_SIZE, 1)
        for name, value in scalars.items():
            total, weights = self._sums.get(name, (0, 0))
            self._sums[name] = (total + _weighted(value, weight), weights + weight)

    def means(self) -> dict[str, Any]:
        return {
            name: total / weight
            for name, (total, weight) in self._sums.items()
            if is_on_device(weight) or weight
        }


def _weighted(value: Any, weight: Any) -> Any:
    """A batch with no weight has no say, not even through a NaN."""
    if is_tensor(weight):
        product = value * weight
        return product.where(weight > 0, 0)
    return value * weight if is_on_device(weight) or weight else 0


def _precise(value: Any) -> Any:
    if not is_tensor(value):
        return value
    return value.detach().float() if value.is_mps else value.detach().double()
