"""Runs the hooks of one loop's callbacks in order, counts the steps, and feeds the recorder."""

import numbers
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._utils import shutdown
from .._utils.config import Config
from .._utils.keys import bare_name
from .._utils.preemption import Preempted
from .._utils.problems import Reporter
from .._utils.ranks import current_rank
from ..pipeline.metrics_pipeline import Session
from ..pipeline.progress import Progress
from ..pipeline.recording.recorder import Recorder
from ..pipeline.recording.sources import FIT_LOGS, LOG_CALL
from . import current_fit as running
from .evaluation import Evaluation, computed, evaluation_scope
from .fit import Connection
from .gate import behind_the_gate, is_overridden, set_shortcuts
from .hook_logs import HookLogs
from .learning_rates import LearningRates
from .loop import STOP, Loop
from .timeline import Timeline
from .training_loop import Host

if TYPE_CHECKING:
    from .callback import Callback

HOOKS = (
    "on_train_begin",
    "on_train_end",
    "on_epoch_begin",
    "on_epoch_end",
    "on_train_batch_begin",
    "on_train_batch_end",
    "on_gradients",
    "on_update",
    "on_eval_begin",
    "on_eval_batch_end",
    "on_eval_end",
    "on_failure",
)

Logs = Mapping[str, Any] | None


class AbandonedFitError(RuntimeError):
    """What a fit's run ends with when its callbacks begin another fit before it has ended."""


class Driver:
    """What `CallbackList` and the hosts' adapters share. Its `on_` methods are the hooks.

    A session begins with the first hook that needs one, and ends with the fit or with a lone
    evaluation. An adapter, which has a later moment for that, calls `open` and `close` itself.
    """

    def __init__(self, members: Sequence["Callback"]) -> None:
        # Monitors run before destinations.
        self.members = sorted(members, key=lambda member: member._outlet is not None)
        self.progress = Progress()
        self.loop = Loop(self.progress, self.log)
        self.host_config: Config = {}
        self.start = (0, 0)  # The step and the epoch at which the next session begins.
        self.previous_step = 0
        self.depth = 0  # How many hooks are running.
        self.is_open = False
        self.writes = False  # Whether any destination is not disabled.
        self.recorder: Recorder | None = None
        self.listeners: dict[str, list[Callable[..., Any]]] = {name: [] for name in HOOKS}
        self.beside: Sequence[running.RunningLoop] = ()  # Others that `callbacks.log` reaches.
        self.session: Session | None = None
        self.timeline = Timeline()
        # What to do once the step's or the epoch's values are recorded, by topic.
        self.actions: dict[str, Callable[[], None]] = {}
        self._working: list[Callback] = []
        self._due: set[str] = set()
        self._connection: Connection | None = None
        self._reporter = Reporter()
        self._rates: LearningRates | None = None
        self._evaluation: Evaluation | None = None
        self._ends_with_evaluation = False
        self._finished = False

    @property
    def host(self) -> Host | None:
        """None for a hand-written loop."""
        return self.loop._host

    @host.setter
    def host(self, host: Host | None) -> None:
        self.loop._host = host

    def describe(self, model: Any, optimizer: Any, total_steps: int | None) -> None:
        """Takes what a hand-written loop says of itself. None leaves each as it is."""
        if model is not None:
            self.loop.model = model
        if optimizer is not None:
            several = isinstance(optimizer, list | tuple)
            self.loop.optimizers = tuple(optimizer) if several else (optimizer,)
        if total_steps is not None:
            self.progress.total_steps = checked_count("total_steps", total_steps)

    def attach(self) -> None:
        for member in self.members:
            if (other := member._driver) is not None and other is not self:
                other.abandon()
            member._driver = self
            set_shortcuts(member, {})
        self.writes = writes = any(m._outlet and m._outlet.mode != "disabled" for m in self.members)
        alone = not self._has_destination
        self._working = [
            member
            for member in self.members
            if (
                member._outlet.mode != "disabled"
                if member._outlet
                else writes or not member._only_logs or (alone and member._works_alone)
            )
        ]
        for name in HOOKS:
            told = (m for m in self.members if m._outlet or m in self._working)
            self.listeners[name] = [
                behind_the_gate(m, name) for m in told if is_overridden(m, name)
            ]

    def stop_telling(self, member: "Callback", *names: str) -> None:
        """For the rest of this fit, since a hook that nobody hears costs nothing."""
        for name in names:
            own = behind_the_gate(member, name)
            self.listeners[name] = [hook for hook in self.listeners[name] if hook != own]

    def abandon(self) -> None:
        self.end_dead_fit(AbandonedFitError("its callbacks began another fit before it had ended"))

    def open(self, *, training: bool) -> None:
        started = time.monotonic()
        if self.is_open:
            self.abandon()
        self.attach()
        for member in self.members:
            member._restored_position = None
        progress, loop = self.progress, self.loop
        progress.step, progress.epoch = self.start
        progress.training, progress.locations, progress.sweep = training, [], {}
        progress.findings, self.actions, self._due, self.timeline = [], {}, set(), Timeline()
        self.start, self._finished, loop._stop_requested = (0, 0), False, False
        if self.host is None:
            loop.rank, loop.world_size = current_rank()
        self._reporter = Reporter()
        self._connection = Connection(self._working, loop, progress, self.host_config)
        self.session, link = self._connection.session, self._connection.link
        loop._agreement = link.agreement if link is not None and training else None
        if self.session is not None:
            self.recorder, self._reporter = self.session.recorder, self.session.reporter
            self._rates = LearningRates(loop.optimizers) if training and loop.optimizers else None
        self.is_open = True
        shutdown.close_at_exit(self._close_at_exit)
        if self.session is not None:
            self.session.wait_until_open(started)
        self._start_running()
        if training and self.host is not None:
            self._report_missing_hooks(self.host)
        if training and loop.rank == 0 and not self._has_destination:
            self._report_idle_monitors()
        self._reporter.raise_pending()

    def close(self, error: BaseException | None = None) -> None:
        """Delivers everything, and lets go of the callbacks."""
        connection, rates = self._connection, self._rates
        self.timeline.stop(self, HOOKS)
        self._connection = self.loop._agreement = self.session = self.recorder = self._rates = (
            self._evaluation
        ) = None
        self.is_open = self._ends_with_evaluation = False
        shutdown.forget(self._close_at_exit)
        if self in running.loops:
            running.loops.remove(self)
        for member in self.members:
            if member._driver is self:
                member._driver = None
                set_shortcuts(member, {})
                member._last_position = (self.progress.step, self.progress.epoch)
        if rates is not None:
            rates.close()
        if connection is not None:
            connection.close(error, finished=self._finished and error is None)
        self.progress.training = self.progress.evaluating = False
        if error is None:
            self._reporter.raise_pending()
        self._reporter.warn_pending()

    def log(
        self, values: Mapping[str, Any], reduce: str, weight: Any, source: Any = LOG_CALL
    ) -> None:
        if self._evaluation is not None:
            values = self._evaluation.without_metrics(values)
        if self.recorder is not None:
            self.recorder.log(values, source, reduce, weight)
            if self._reporter.errors:
                self._reporter.raise_pending()

    def log_config(self, config: Config) -> None:
        if self.session is not None and config:
            self.session.log_config(config)

    def on_train_begin(self, logs: Logs = None) -> None:
        self.open(training=True)
        self._fit_hook("on_train_begin", logs=logs)
        self._act_alone()
        self.timeline.go_on("on_train_begin", evaluating=False)

    def on_train_end(self, logs: Logs = None) -> None:
        if not (self.is_open and self.progress.training):
            return
        try:
            self.end_training(logs)
        except BaseException as error:
            self.close(error)
            raise
        self.close()

    def end_training(self, logs: Logs = None) -> None:
        self._end_open_evaluation()
        self._fit_hook("on_train_end", logs=logs)
        self._finished = True

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._resume_training()
        if self.recorder is not None:
            self.recorder.place()
        self.progress.epoch = _epoch_number(epoch)
        self._fit_hook("on_epoch_begin", epoch, logs=logs)

    def on_epoch_end(self, epoch: int, logs: Logs = None, *, recorded: Logs = None) -> None:
        self._resume_training()
        self.progress.epoch = _epoch_number(epoch)
        if self.recorder is not None:
            self.recorder.place()
            self.recorder.hold()
        logs = computed(self._mapping(logs), self._reporter)
        logs = self._tell("on_epoch_end", epoch, logs=logs, also=recorded)
        if self.recorder is not None:
            self.recorder.end_epoch(logs)
        if self.session is not None and not (self.host and self.host.logs_after_epochs):
            self.mark_epoch_end()
        self._act(is_epoch_end=True)
        self._reporter.raise_pending()

    def mark_epoch_end(self) -> None:
        if self.session is not None:
            self.session.recorder.mark_epoch_end()
            self.session.note_epoch_end()

    def start_timeline(self) -> Timeline:
        self.timeline.start(self, HOOKS)
        return self.timeline

    def ask_for(self, topic: str, *, every_rank_asks: bool) -> None:
        """Has `actions[topic]` run at the end of a step or an epoch, the same on every rank."""
        if every_rank_asks or self.loop._agreement is None:
            self._due.add(topic)
        else:
            self.loop._agreement.wish(topic)

    def on_train_batch_begin(self, step: int, logs: Logs = None) -> None:
        if not self.progress.training or self._evaluation is not None:
            self._resume_training()
        if self.recorder is not None:
            self.recorder.begin_batch()
        if self.listeners["on_train_batch_begin"]:
            self._tell("on_train_batch_begin", step, logs=self._mapping(logs))

    def on_gradients(self) -> None:
        self._resume_training()
        self._call("on_gradients")

    def on_update(self) -> None:
        """`on_train_batch_end` counts the update and tells the callbacks. This would repeat it."""

    def on_train_batch_end(
        self, step: int, logs: Logs = None, *, updated: int = True, recorded: Logs = None
    ) -> None:
        """`updated` may count several updates.

        `recorded` holds values for the callbacks to see, which the adapter has logged itself.
        """
        progress = self.progress
        if not progress.training or self._evaluation is not None:
            self._resume_training()
        if type(logs) is not dict:
            _check_index("on_train_batch_end", step)
            logs = self._mapping(logs)
        recorder, listeners = self.recorder, self.listeners
        if updated:
            self.previous_step = progress.step
            progress.step += updated
        try:
            if listeners["on_update"] or listeners["on_train_batch_end"]:
                if recorder is not None:
                    recorder.hold()
                if updated:
                    self._call("on_update")
                logs = self._tell("on_train_batch_end", step, logs=logs, also=recorded)
        finally:  # The step at which a callback raises is the one that its user wants to see.
            if recorder is not None:
                rates = self._rates.take() if updated and self._rates is not None else None
                recorder.end_train_batch(logs, bool(updated), rates)
        if updated and (self._due or self.loop._agreement):
            self._act(is_epoch_end=False)
        if self._reporter.errors:
            self._reporter.raise_pending()

    def on_eval_begin(self, logs: Logs = None, *, announce: bool = True) -> None:
        """Without `announce`, the values are written but the callbacks hear nothing."""
        logs = self._mapping(logs)
        scope = evaluation_scope(logs)
        self._end_open_evaluation()
        if not self.is_open:
            self.open(training=False)
            self._ends_with_evaluation = True
        keeps_means = announce and bool(self.listeners["on_eval_end"])
        self._evaluation = Evaluation(scope.phase, keeps_means, announce)
        self.progress.evaluating = True
        if self.recorder is not None:
            self.recorder.begin_evaluation(scope)
        if announce:
            self._tell("on_eval_begin", logs=logs)

    def on_eval_batch_end(self, step: int, logs: Logs = None, *, recorded: Logs = None) -> None:
        _check_index("on_eval_batch_end", step)
        evaluation = self._current_evaluation()
        logs = self._tell("on_eval_batch_end", step, logs=self._mapping(logs), also=recorded)
        logs = evaluation.without_metrics(logs)
        evaluation.add_batch({**logs, **recorded} if recorded else logs)
        if self.recorder is not None:
            self.recorder.end_eval_batch(logs)
        self._reporter.raise_pending()

    def on_eval_end(self, logs: Logs = None, *, recorded: Logs = None) -> None:
        evaluation = self._current_evaluation()
        results: Mapping[str, Any]
        results = computed({**evaluation.metrics, **self._mapping(logs)}, self._reporter)
        try:
            if evaluation.announced:
                given = {
                    bare_name(str(name), evaluation.phase)
                    for name in {**results, **(recorded or {})}
                }
                means = {
                    name: mean
                    for name, mean in evaluation.means().items()
                    if bare_name(name, evaluation.phase) not in given
                }
                results = self._tell(
                    "on_eval_end", logs=results, also={**means, **(recorded or {})}
                )
        finally:
            if self.recorder is not None:
                self.recorder.end_evaluation(results)
            self._evaluation, self.progress.evaluating = None, False
        if self._ends_with_evaluation:
            self.close()
        elif self._due and not (self.host and self.host.has_more_sets()):
            self._act_alone()
        self._reporter.raise_pending()

    def on_failure(self, error: BaseException) -> None:
        try:
            if any(member._driver is self for member in self.members):
                self._call("on_failure", error)
        finally:
            self.close(error)

    def _act(self, is_epoch_end: bool) -> None:
        if (agreement := self.loop._agreement) is not None:
            self._due |= agreement.arrive(self.progress.step, is_epoch_end)
        self._act_alone()

    def _act_alone(self) -> None:
        """For what needs no agreement."""
        topics, self._due = self._due, set()
        if STOP in topics:
            self.loop._stop()
        for topic in sorted(topics & self.actions.keys()):
            self.actions[topic]()

    def _start_running(self) -> None:
        running.loops.append(self)
        self.log_config(running.take_waiting_config())

    def _close_at_exit(self, error: BaseException | None) -> None:
        if error is None and self._connection and self._connection.was_signalled:
            error = Preempted()
        if error is None and self.progress.training and self.host and self.host.always_ends:
            error = AbandonedFitError(f"the process ended before {self.host.label}'s fit had")
        if error is None:
            self.close()
        else:
            self.end_dead_fit(error)

    def end_dead_fit(self, error: BaseException) -> None:
        try:
            if self.is_open and self.host is not None:
                self.host.catch_up()
        finally:
            self.on_failure(error) if self.is_open else self.close(error)

    def _report_missing_hooks(self, host: Host) -> None:
        for hook, why in host.lacks.items():
            for member in self._working if self.loop.rank == 0 else ():
                if is_overridden(member, hook):
                    name = type(member).__name__
                    message = f"{name} gets no {hook} from {host.label}: {why}."
                    self._reporter.report(("lacks", name, hook), message)

    @property
    def _has_destination(self) -> bool:
        return any(member._outlet for member in self.members)

    def _report_idle_monitors(self) -> None:
        if idle := [type(m).__name__ for m in self.members if m not in self._working]:
            self._reporter.report(
                "idle",
                f"What {', '.join(idle)} would log is not written, because the list has no "
                "destination. Add one, such as TensorBoardCallback().",
            )

    def _resume_training(self) -> None:
        """Makes up for an `on_eval_end` or an `on_train_begin` that the loop left out."""
        self._end_open_evaluation()
        if not self.progress.training:
            self.on_train_begin()

    def _end_open_evaluation(self) -> None:
        if self._evaluation is not None:
            self.on_eval_end()

    def _current_evaluation(self) -> Evaluation:
        if self._evaluation is None:
            self.on_eval_begin()
        assert self._evaluation is not None
        return self._evaluation

    def _fit_hook(self, name: str, *args: Any, logs: Logs) -> None:
        if self.recorder is not None:
            self.recorder.place()
            self.recorder.hold()
        logs = self._tell(name, *args, logs=self._mapping(logs))
        if self.recorder is not None:
            if logs and name == "on_train_end":
                self.recorder.log(computed(logs, self._reporter), FIT_LOGS)
            self.recorder.place_at_finished_step()
        self._reporter.raise_pending()

    def _tell(
        self, name: str, *args: Any, logs: Mapping[str, Any], also: Logs = None
    ) -> Mapping[str, Any]:
        """Calls a hook with its own copy of the logs. Returns them, with what the hooks put in."""
        if not self.listeners[name]:
            return logs
        # A hand-written loop's own callbacks expect the names that it chose.
        phase = self._evaluation.phase if self._evaluation else "train"
        shown = HookLogs(logs, also or {}, None if self.host is None else phase)
        self._call(name, *args, shown.logs)
        return shown.to_record()

    def _call(self, name: str, *args: Any) -> None:
        self.depth += 1
        try:
            for hook in self.listeners[name]:
                hook(*args)
        finally:
            self.depth -= 1

    def _mapping(self, logs: object) -> Mapping[str, Any]:
        if logs is None or isinstance(logs, Mapping):
            return logs or {}
        self._reporter.report(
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


def checked_count(argument: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{argument}={value!r} is not a whole number of optimizer updates.")
    if value < 0:
        raise ValueError(f"{argument}={value} is negative. Pass a number of optimizer updates.")
    return int(value)
