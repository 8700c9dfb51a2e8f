"""`Hooks`, which a loop calls: it counts the steps, tells the callbacks and records the logs."""

from collections.abc import Mapping
from typing import Any

from .._utils.nesting import MAX_VALUES, shortened
from ..metrics.recording.sources import FIT_LOGS, Source
from ..values.keys import BATCH_SIZE
from .evaluation import Evaluation, computed, evaluation_scope
from .fit import Fit
from .fit_owner import FitOwner
from .hook_logs import HookLogs

Logs = Mapping[str, Any] | None


class Hooks(FitOwner):
    """A host's `self.hooks`. Its `on_` methods are those of `CallbackList`, with a few keywords.

    It makes up for a beginning or an end that a hand-written loop leaves out.

    Keywords:
        shown: Values for the callbacks to see, which the host has logged itself.
        more_follows: The host has more to add, and says itself when it is done.
    """

    def on_train_begin(self, logs: Logs = None) -> None:
        fit = self.open(training=True)
        self._tell_between_batches(fit, "on_train_begin", logs=logs)
        self._time_hooks(fit)
        fit.actions.run_due()
        fit.timeline.go_on("on_train_begin", evaluating=False)

    def on_train_end(self, logs: Logs = None, *, more_follows: bool = False) -> None:
        """With `more_follows`, the run stays open until `close`."""
        if (fit := self.fit) is None or self.is_nested or not fit.progress.training:
            return
        try:
            if fit.actions.before_the_next_batch is not None and not self.host.always_ends:
                fit.preemption.end_unless_complete()
            self._tell_between_batches(self._training(), "on_train_end", logs=logs)
        except BaseException as error:
            if not more_follows:
                fit.close(error)
            raise
        fit.finish()
        if not more_follows:
            fit.close()

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        fit = self._training()
        if fit.recorder is not None:
            fit.recorder.place()
        fit.progress.move_to(fit.progress.step, _epoch_number(epoch))
        self._tell_between_batches(fit, "on_epoch_begin", epoch, logs=logs)

    def on_epoch_end(
        self, epoch: int, logs: Logs = None, *, shown: Logs = None, more_follows: bool = False
    ) -> Logs:
        """With `more_follows`, it returns what it has recorded, and `finish_epoch` must follow."""
        fit = self._training()
        fit.progress.move_to(fit.progress.step, _epoch_number(epoch))
        if fit.recorder is not None:
            fit.recorder.place()
            fit.recorder.defer_placing()
        logs = computed(_mapping(fit, logs), fit.reporter)
        logs = self._tell(fit, "on_epoch_end", epoch, logs=logs, shown=shown)
        if not more_follows:
            self.finish_epoch(logs)
        elif fit.recorder is not None:
            fit.recorder.end_epoch(logs)
        fit.actions.run_at(fit.progress.step, is_epoch_end=True)
        fit.reporter.raise_pending()
        return logs if more_follows else None

    def finish_epoch(self, logs: Logs = None, *, more_follows: bool = False) -> None:
        """Takes the last of an epoch's values, or with `more_follows` some more of them."""
        if self.fit is not None and (pipeline := self.fit.pipeline) is not None:
            pipeline.recorder.end_epoch(logs)
            if not more_follows:
                pipeline.end_epoch()

    def finish_step(self) -> None:
        """For a loop that has said that the `step_goes_on`."""
        if (fit := self.fit) is not None and fit.actions.may_be_due and not self.is_nested:
            fit.actions.run_due()

    def on_train_batch_begin(self, step: int, logs: Logs = None) -> None:
        fit = self.fit
        if fit is None or not self.progress.training or self.progress.evaluating:
            fit = self._training()
        if fit.actions.before_the_next_batch is not None:
            fit.actions.before_the_next_batch()
        if fit.recorder is not None:
            fit.recorder.begin_batch()
        if self._listeners["on_train_batch_begin"]:
            self._tell(fit, "on_train_batch_begin", step, logs=_mapping(fit, logs))

    def on_gradients(self, optimizer: Any = None) -> None:
        (fit := self._training()).expect_step_of(optimizer)
        self._call(fit, "on_gradients")

    def on_update(self) -> None:
        """`on_train_batch_end` counts the update and tells the callbacks. This would repeat it."""

    def on_train_batch_end(
        self, step: int, logs: Logs = None, *, updated: int = True, shown: Logs = None
    ) -> None:
        """`updated` may count several updates."""
        fit, progress = self.fit, self.progress
        if fit is None or not progress.training or progress.evaluating:
            progress = (fit := self._training()).progress
        if type(logs) is not dict or len(logs) > MAX_VALUES:
            _check_index("on_train_batch_end", step)
            logs = _mapping(fit, logs)
        if fit.actions.before_the_next_batch is not None:  # The loop has not told of its beginning.
            fit.actions.before_the_next_batch()
        progress.end_batch(updated)
        if fit.is_idle:
            return
        recorder, listeners = fit.recorder, self._listeners
        try:
            if listeners["on_update"] or listeners["on_train_batch_end"]:
                if recorder is not None:
                    recorder.defer_placing()
                if updated:
                    self._call(fit, "on_update")
                logs = self._tell(fit, "on_train_batch_end", step, logs=logs, shown=shown)
        finally:  # The step at which a callback raises is the one that its user wants to see.
            if recorder is not None:
                rates = fit.rates.take() if updated and fit.rates is not None else None
                recorder.end_train_batch(logs, updated, rates)
        if updated and fit.actions.may_be_due:
            fit.actions.run_at(progress.step, is_epoch_end=False)
        if fit.reporter.errors:
            fit.reporter.raise_pending()

    def end_episode(self, episode: int, logs: Logs = None) -> None:
        """`episode` counts from 1. An `EpisodeSummarySaver` adds its values, which win."""
        fit = self._training()
        values = dict(_mapping(fit, logs))
        for listener in fit.on_episode:
            values.update(listener(episode))
        fit.log_episode(episode, values)

    def on_eval_begin(self, logs: Logs = None, *, announce: bool = True) -> None:
        """It may come inside any hook. Without `announce`, the callbacks hear nothing of it."""
        scope = evaluation_scope(logs if isinstance(logs, Mapping) else {})
        if not self.host.always_ends and (forgotten := self._own_evaluation()) is not None:
            forgotten.emit_missing_end()
        opens_the_fit = self.fit is None
        fit = self.fit or self.open()
        if not fit.runner.depth:
            fit.host.catch_up()

        def emit_missing_end() -> None:
            if not self.host.always_ends:
                return self._end_evaluation(fit, evaluation, None, None, False)
            self._cancel(fit, evaluation)  # Only an exception keeps this loop from ending one.

        keeps_means = announce and bool(self._listeners["on_eval_end"])
        evaluation = Evaluation(
            scope, self, self._runner.depth, emit_missing_end, opens_the_fit, announce, keeps_means
        )
        fit.evaluations.begin(evaluation)
        if announce:
            self._tell(fit, "on_eval_begin", logs=_mapping(fit, logs))
        if not fit.runner.depth:
            fit.actions.run_before_evaluation()

    def on_eval_batch_end(self, step: int, logs: Logs = None, *, shown: Logs = None) -> None:
        _check_index("on_eval_batch_end", step)
        fit, evaluation = self._evaluating()
        logs = self._tell(fit, "on_eval_batch_end", step, logs=_mapping(fit, logs), shown=shown)
        logs = evaluation.without_metrics(logs)
        evaluation.add_batch({**logs, **shown} if shown else logs)
        if fit.recorder is not None:
            fit.recorder.end_eval_batch(logs)
        if fit.pipeline is not None:
            fit.pipeline.count_eval_batch(evaluation.scope)
        if fit.actions.may_be_due:
            fit.actions.run_in_evaluation()
        fit.reporter.raise_pending()

    def on_eval_end(
        self, logs: Logs = None, *, shown: Logs = None, more_follows: bool = False
    ) -> None:
        """With `more_follows`, another dataset comes before any checkpoint."""
        self._end_evaluation(*self._evaluating(), logs, shown, more_follows)

    def cancel_evaluation(self) -> None:
        """For the innermost one, which an exception has cut short. It writes nothing."""
        if self.fit is not None and (evaluation := self._own_evaluation()) is not None:
            self._cancel(self.fit, evaluation)

    def report(
        self,
        values: Mapping[str, Any],
        source: str,
        *,
        reduce: str = "mean",
        weight: Any = None,
        gives_way: bool = False,
        to: str = "batch",
    ) -> None:
        """Logs in the host's name, which is `source` in warnings.

        Args:
            gives_way: Whether any other value of the same key and step wins, in silence.
            to: `"batch"`; `"last batch"`, which has ended; or `"result"`, for this rank's share of
                the result of the evaluation under way, or else of the epoch. An evaluation's last
                batch has the keys `<name>_step`, on an axis that counts such batches.
        """
        if (fit := self.fit) is None or (pipeline := fit.pipeline) is None:
            return
        origin = Source(source, is_fallback=gives_way)
        if BATCH_SIZE in values:  # It is a value here, since the weight has a keyword.
            phase = fit.evaluations.stack[-1].scope.phase if fit.evaluations.stack else "train"
            values = {f"{phase}/{n}" if n == BATCH_SIZE else n: v for n, v in values.items()}
        if to == "batch":
            fit.record(values, reduce, weight, origin)
        elif to == "last batch" and fit.evaluations.stack:
            pipeline.log_eval_batch(values, fit.evaluations.stack[-1].scope)
        elif to == "last batch":
            pipeline.recorder.log_after_batch(values, origin, reduce, weight)
        elif to == "result":
            pipeline.recorder.log_result(values, origin, reduce, weight)
        else:
            raise ValueError(f'to={to!r} is not "batch", "last batch" or "result".')

    def _training(self) -> Fit:
        if self.fit is not None and self.progress.evaluating:
            self.fit.evaluations.emit_missing_end_hooks(self._runner.depth)
        if self.fit is None or self.is_nested or not self.progress.training:
            self._report_if_cut_off()
            self.on_train_begin()
        assert self.fit is not None
        return self.fit

    def _own_evaluation(self) -> Evaluation | None:
        return None if self.fit is None else self.fit.evaluations.resume(self, self._runner.depth)

    def _evaluating(self) -> tuple[Fit, Evaluation]:
        if self._own_evaluation() is None:
            self.on_eval_begin()
        assert self.fit is not None
        return self.fit, self.fit.evaluations.stack[-1]

    def _end_evaluation(
        self, fit: Fit, evaluation: Evaluation, logs: Logs, shown: Logs, more_follows: bool
    ) -> None:
        results: Mapping[str, Any]
        results = computed({**evaluation.metrics, **_mapping(fit, logs)}, fit.reporter)
        try:
            if evaluation.is_announced:
                shown = {**evaluation.means_beside({**results, **(shown or {})}), **(shown or {})}
                results = self._tell(fit, "on_eval_end", logs=results, shown=shown)
        finally:
            fit.evaluations.end(evaluation, results)
        if not (more_follows or fit.runner.depth or fit.progress.evaluating):
            fit.actions.run_due()
        if evaluation.opens_the_fit:
            self.close()
        fit.reporter.raise_pending()

    def _cancel(self, fit: Fit, evaluation: Evaluation) -> None:
        fit.evaluations.end(evaluation, None)
        if evaluation.opens_the_fit:
            self.close()

    def _tell_between_batches(self, fit: Fit, name: str, *args: Any, logs: Logs) -> None:
        if fit.recorder is not None:
            fit.recorder.place()
            fit.recorder.defer_placing()
        logs = self._tell(fit, name, *args, logs=_mapping(fit, logs))
        if fit.recorder is not None:
            if logs and name == "on_train_end":
                fit.recorder.log(computed(logs, fit.reporter), FIT_LOGS)
            fit.recorder.place_at_finished_step()
        fit.reporter.raise_pending()

    def _tell(
        self, fit: Fit, name: str, *args: Any, logs: Mapping[str, Any], shown: Logs = None
    ) -> Mapping[str, Any]:
        """Calls a hook with its own copy of the logs. Returns them, with what the hooks put in."""
        if not self._listeners[name]:
            return logs
        phase = fit.evaluations.stack[-1].scope.phase if fit.evaluations.stack else "train"
        copy = HookLogs(logs, shown or {}, None if self.host.keeps_names else phase)
        self._call(fit, name, *args, copy.logs)
        return copy.to_record()

    def _call(self, fit: Fit, name: str, *args: Any) -> None:
        fit.runner.call(self._listeners[name], args)
        if fit.evaluations.stack:  # One that a hook began does not outlast it.
            fit.evaluations.emit_missing_end_hooks(fit.runner.depth + 1)


def _mapping(fit: Fit, logs: object) -> Mapping[str, Any]:
    if logs is None or isinstance(logs, Mapping):
        return shortened(logs) if logs and len(logs) > MAX_VALUES else logs or {}
    fit.reporter.report(
        "logs",
        f"A hook's logs were a {type(logs).__name__}, and were not logged. "
        'Pass a dict, such as {"loss": loss}.',
    )
    return {}


def _epoch_number(epoch: Any) -> int:
    try:
        return int(epoch)
    except (TypeError, ValueError):
        raise TypeError(
            f"An epoch hook takes the epoch's number first, and got {epoch!r}. "
            "Call it as on_epoch_end(epoch, logs)."
        ) from None


def _check_index(hook: str, step: Any) -> None:
    if isinstance(step, Mapping):
        raise TypeError(f"{hook} got the logs in place of the batch's index. Call {hook}(i, logs).")
