"""A fit's evaluations, as the callbacks in the training thread see them."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._utils.nesting import within_limits
from .._utils.problems import Reporter, describe
from .._utils.tensors.devices import widest_float
from .._utils.tensors.scalars import flattened, is_metric, is_on_device, is_tensor, scalars_of
from ..metrics.progress import Progress
from ..metrics.recording.recorder import Recorder
from ..values.keys import BATCH_SIZE, TOKENS, Scope, bare_name


def evaluation_scope(logs: Mapping[str, Any]) -> Scope:
    phase, name = logs.get("phase") or "eval", logs.get("name")
    if phase not in ("eval", "test"):
        raise ValueError(f'An evaluation\'s phase is "eval" or "test", not {phase!r}.')
    return Scope(phase, None if name is None else str(name))


def computed(values: Mapping[str, Any], reporter: Reporter) -> dict[str, Any]:
    """Replaces each metric object by its `compute()`. Call it on every rank: it may gather."""
    results = {}
    for name, value in within_limits(values).items():
        try:
            if isinstance(value, Mapping):
                results[name] = computed(value, reporter)
            else:
                results[name] = value.compute() if is_metric(value) else value
        except Exception as error:
            reporter.report(
                ("value", name),
                f"{name!r} was not logged: its compute() failed ({describe(error)}). Check that "
                "the metric's update() is called before the epoch or evaluation ends.",
                error,
            )
    return results


@dataclass(eq=False)
class Evaluation:
    """Keeps metric objects for the end, and the batches' means for `on_eval_end` hooks.

    The curves' means are taken in the background. These stay on the device, and cost time only
    when some callback wants them.

    Attributes:
        owner, depth: The `Hooks` that began it, and inside how many hooks.
        emit_missing_end: Ends it, where its loop has not.
    """

    scope: Scope
    owner: object
    depth: int
    emit_missing_end: Callable[[], None]
    opens_the_fit: bool
    is_announced: bool
    keeps_means: bool
    thread: int = field(default_factory=threading.get_ident)
    metrics: dict[str, Any] = field(default_factory=dict)
    _sums: dict[str, tuple[Any, Any]] = field(default_factory=dict)

    def without_metrics(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        flat = dict(flattened(values))
        metrics = {name: value for name, value in flat.items() if is_metric(value)}
        self.metrics.update(metrics)
        return {name: value for name, value in flat.items() if name not in metrics}

    def add_batch(self, logs: Mapping[str, Any]) -> None:
        if not self.keeps_means:
            return
        scalars = {name: _precise(v) for name, v in scalars_of(logs, lambda name, why: None)}
        weight = scalars.pop(BATCH_SIZE, scalars.get(TOKENS, 1))
        if (tokens := scalars.pop(TOKENS, None)) is not None:  # A sum, as in its curve.
            self._sums[TOKENS] = (self._sums.get(TOKENS, (0, 1))[0] + tokens, 1)
        for name, value in scalars.items():
            total, weights = self._sums.get(name, (0, 0))
            self._sums[name] = (total + _weighted(value, weight), weights + weight)

    def means_beside(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """Of the names that have no result."""
        given = {bare_name(str(name), self.scope.phase) for name in results}
        return {
            name: total / weight
            for name, (total, weight) in self._sums.items()
            if bare_name(name, self.scope.phase) not in given and (is_on_device(weight) or weight)
        }


class Evaluations:
    """The phases above training, the innermost last. Each leaves the ones below as they were."""

    def __init__(self, progress: Progress, recorder: Recorder | None) -> None:
        self.stack: list[Evaluation] = []
        self._progress, self._recorder, self._reporter = progress, recorder, Reporter()

    def begin(self, evaluation: Evaluation) -> None:
        self.stack.append(evaluation)
        self._progress.set_evaluating(True)
        if self._recorder is not None:
            self._recorder.begin_evaluation(evaluation.scope, evaluation.depth > 0)

    def end(self, evaluation: Evaluation, results: Mapping[str, Any] | None) -> None:
        """With None it was cut short, as were any that are still open inside it."""
        while evaluation in self.stack:
            is_it = self.stack.pop() is evaluation
            self._progress.set_evaluating(bool(self.stack))
            if self._recorder is not None:
                self._recorder.end_evaluation(results if is_it else None)

    def cut_short(self, owner: object | None = None) -> None:
        """All, or one owner's."""
        for evaluation in [one for one in self.stack if owner in (None, one.owner)]:
            self.end(evaluation, None)

    def resume(self, owner: object, depth: int) -> Evaluation | None:
        """The one that a call of this owner belongs to. Any inside it have ended by now."""
        own = (one for one in reversed(self.stack) if one.owner is owner and one.depth == depth)
        evaluation = next(own, None)
        while evaluation in self.stack[:-1]:
            self.stack[-1].emit_missing_end()
        return evaluation

    def emit_missing_end_hooks(self, depth: int) -> None:
        while self.stack and self.stack[-1].depth >= depth:
            if self.stack[-1].thread != threading.get_ident():
                self._reporter.report(
                    "beside training",
                    "Training went on while another thread was evaluating with the same "
                    "callbacks, so that evaluation's logged results cover only some of its "
                    "batches. Evaluate between two training steps, or give the evaluation "
                    "callbacks of its own.",
                )
            self.stack[-1].emit_missing_end()


def _weighted(value: Any, weight: Any) -> Any:
    """A batch with no weight has no say, not even through a NaN."""
    if is_tensor(weight):
        product = value * weight
        return product.where(weight > 0, 0)
    return value * weight if is_on_device(weight) or weight else 0


def _precise(value: Any) -> Any:
    if not is_tensor(value):
        return value
    return value.detach().to(widest_float(value.device))
