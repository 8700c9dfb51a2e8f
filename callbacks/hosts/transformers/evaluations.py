"""Follows each evaluation of a `Trainer`, from the start of its loop to its results."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..._utils.wrapping import WrappedMethod, wrap_method
from ...hooks.hooks import Hooks
from ...values.keys import BATCH_SIZE
from . import logs as sort
from .calls import TrainerCall
from .private import PREFIX
from .watcher import TrainerWatcher


@dataclass
class _Pass:
    """One pass over a set. A subclass may evaluate without either of the two calls.

    Attributes:
        loop, caller: The calls of `evaluation_loop`, and of `evaluate` or `predict` around it.
        logged: What `log` has got after the loop. A subclass's `log` may add results.
        late_check: Looks out for `callbacks.log`, if the first batch began unseen.
    """

    watcher: TrainerWatcher | None
    loop: TrainerCall | None
    caller: TrainerCall | None
    prefix: str
    batches: int = 0
    logged: dict[str, Any] = field(default_factory=dict)
    late_check: WrappedMethod | None = None

    @property
    def in_loop(self) -> bool:
        return self.loop is not None and self.loop.is_running

    @property
    def is_predicting(self) -> bool:
        in_unseen_batch = self.late_check is not None and not self.batches
        return in_unseen_batch or bool(self.watcher and self.watcher.is_predicting)

    @property
    def is_over(self) -> bool:
        if self.loop is not None and self.loop.has_raised:
            return True
        return bool(self._calls) and not any(call.is_running for call in self._calls)

    @property
    def is_whole(self) -> bool:
        return bool(self.logged) or all(call.has_returned for call in self._calls)

    @property
    def _calls(self) -> list[TrainerCall]:
        return [call for call in (self.loop, self.caller) if call is not None]


class TrainerEvaluations:
    """Those under way, the innermost last. A callback may start one inside another.

    Args:
        before_begin: Is called before each.
        after_evaluate: Is called once the last set of an outermost `evaluate` has ended.
    """

    def __init__(
        self, hooks: Hooks, before_begin: Callable[[], None], after_evaluate: Callable[[], None]
    ) -> None:
        self._hooks, self._before_begin, self._after_evaluate = hooks, before_begin, after_evaluate
        self._stack: list[_Pass] = []

    @property
    def have_died(self) -> bool:
        return bool(self._stack) and self._stack[0].is_over

    def enter(
        self, watcher: TrainerWatcher | None, loop: TrainerCall | None, dataloader: Any
    ) -> _Pass | None:
        """Begins the evaluation of this loop. None if it has begun already."""
        self.end_those_over()
        last = self._stack[-1] if self._stack else None
        if last and loop and last.loop == loop:
            return None
        caller = watcher.running_evaluate() if watcher else None
        if last and last.caller == caller and not last.in_loop:
            if not (loop or last.loop or last.logged):
                return None
            self._end({})  # One call runs several loops.
        self._before_begin()
        begun = _Pass(watcher, loop, caller, _prefix(loop, caller))
        logs = sort.scope_of(begun.prefix)
        with contextlib.suppress(TypeError):
            logs["steps"] = len(dataloader)
        self._stack.append(begun)
        self._hooks.on_eval_begin(logs)
        return begun

    def enter_late(
        self, watcher: TrainerWatcher | None, loop: TrainerCall | None, dataloader: Any
    ) -> None:
        """From a hook inside the first batch, or after it."""
        if (begun := self.enter(watcher, loop, dataloader)) and self._hooks.fit is not None:
            begun.late_check = wrap_method(self._hooks.fit, "record", self._warn_of_first_batch)

    def end_batch(self, watcher: TrainerWatcher | None, dataloader: Any, usual_size: int) -> None:
        if not (self._stack and self._stack[-1].in_loop):
            self.enter_late(watcher, watcher.running_loop() if watcher else None, dataloader)
        current, logs, shown = self._stack[-1], {BATCH_SIZE: usual_size}, {}
        if (watcher := current.watcher) is not None:
            if watcher.batch_size is not None:
                logs[BATCH_SIZE] = watcher.batch_size
            if (loss := watcher.batch_loss) is not None:
                shown["loss"] = loss.mean() if loss.dim() else loss
        current.batches += 1
        self._hooks.on_eval_batch_end(current.batches - 1, logs, shown=shown)

    def take_logs(self, logs: Mapping[str, Any]) -> bool:
        """False if they belong to no evaluation."""
        self.end_those_over()
        if not self._stack:
            return False
        if (current := self._stack[-1]).in_loop or current.is_predicting:
            values = sort.without_prefix(logs, current.prefix)
            if current.is_predicting:
                values = sort.without_phases(values)
            self._hooks.report(values, sort.TRAINER_LOGS)
        else:
            current.logged |= logs
            if not (current.caller and current.caller.tells_its_end):
                self._end({})
        return True

    def take_results(self, metrics: Mapping[str, Any]) -> bool:
        """False if no evaluation is waiting for them."""
        self.end_those_over()
        if not self._stack or self._stack[-1].in_loop:
            return False
        self._end(metrics)
        return True

    def end_those_over(self) -> None:
        """An exception has cut them short, or no hook has brought their results."""
        while self._stack and self._stack[-1].is_over:
            self._end({}) if self._stack[-1].is_whole else self._cancel()

    def cancel_all(self) -> None:
        self.end_those_over()
        while self._stack:
            self._cancel()

    def _end(self, metrics: Mapping[str, Any]) -> None:
        caller = (ended := self._pop()).caller
        more_follows = caller is not None and caller.more_follows
        results = sort.without_prefix({**metrics, **ended.logged}, ended.prefix)
        timings, results = sort.split_timings(results)
        self._hooks.report(timings, sort.TRAINER, gives_way=True, to="result")
        self._hooks.on_eval_end(results, shown=timings, more_follows=more_follows)
        is_the_last = not (more_follows or self._stack or self._hooks.is_in_hook)
        if is_the_last and caller is not None and caller.name == "evaluate":
            self._after_evaluate()

    def _cancel(self) -> None:
        self._pop()
        self._hooks.cancel_evaluation()

    def _pop(self) -> _Pass:
        if (last := self._stack.pop()).late_check is not None:
            last.late_check.remove()
        return last

    def _warn_of_first_batch(
        self, record: Callable[..., None], values: Any, reduce: str, weight: Any, *source: Any
    ) -> None:
        if not (source or self._hooks.is_in_hook) and (fit := self._hooks.fit) is not None:
            fit.warn_once(
                "first batch",
                f"This evaluation's {', '.join(map(repr, values))} may lack the first batch, which "
                "began before the logging callbacks heard of the evaluation. Pass them to the "
                "Trainer's constructor in callbacks=, or log through trainer.log.",
            )
        record(values, reduce, weight, *source)


def _prefix(loop: TrainerCall | None, caller: TrainerCall | None) -> str:
    usual = "test" if caller is not None and caller.name == "predict" else "eval"
    return usual if (call := loop or caller) is None else call.read(PREFIX) or usual
