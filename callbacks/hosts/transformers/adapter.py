"""Translates the hooks of transformers' `Trainer` into ours.

No hook is given a step's loss. It is read from the variables of the Trainer's loop, so it is the
very tensor that the Trainer reports, whatever computes it.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._utils.frames import all_host_variables, host_variables, nearest_marker, variables_of
from ..._utils.problems import warn
from ..._utils.tensors.scalars import is_tensor
from ...hooks import current_fit
from ...hooks.callback import Callback
from ...hooks.saved_state import STATE_FILE, read_state_file, write_state_file
from ...values.keys import BATCH_SIZE, split_phase
from ..afterwards import reopened
from ..batches import batch_size_of
from ..call import Call
from ..list_host import ListHost, first_listener
from . import logs as sort
from . import private as internals
from .description import hyperparameters, run_name

# Variables of the Trainer's functions: for a whole fit, for a step, and for an evaluation.
_FIT, _STEP, _EVALUATION = "num_train_samples", "tr_loss_step", "observed_num_examples"
_TRAINER, _TRAINER_LOGS = "the Trainer", "the Trainer's logs"
# Variables of those that log every `logging_steps`, that evaluate and that retry.
_PERIODIC = "tr_loss_scalar"
_EVALUATE, _TRAIN = "eval_dataset_name", "inner_training_loop"
_EVALUATING = ("metric_key_prefix", "skip_scheduler")
_GIVEN_EACH_STEP = ("loss", "grad_norm")
_AFTER_AN_EVALUATION = ("on_log", "on_evaluate", "on_predict")


@dataclass
class _Evaluation:
    prefix: str
    level: int  # Inside how many others it runs.
    batches: int = 0
    logged: dict[str, Any] = field(default_factory=dict)  # A subclass's `log` may add results.


class TransformersHost(ListHost):
    _is_resumed = False

    label = "transformers"
    may_begin = ("on_prediction_step", "on_log", "on_predict")
    needs = (
        *("on_train_begin", "on_train_end", "on_step_begin", "on_substep_end", "on_step_end"),
        *("on_prediction_step", "on_evaluate", "on_log"),
    )
    ignores = ("on_init_end", "on_optimizer_step", "on_push_begin")
    # The arguments of the hook under way.
    _args: Any
    _state: Any
    _control: Any

    def __init__(self, dispatcher: Any, callbacks: Sequence[Callback]) -> None:
        super().__init__(dispatcher, callbacks)
        self.model = dispatcher.model
        self._trainer: Any = None
        self._call_of_train: Any = None
        self._index = self._logged_step = 0
        self._evaluations: list[_Evaluation] = []
        self._epoch: int | None = None
        self._in_step = self._epoch_is_over = False
        self._sees_losses = True

    @classmethod
    def receive(cls, call: Call) -> None:
        callback, name, args, kwargs, caller = call
        dispatcher = variables_of(caller).get("self")
        if not hasattr(dispatcher, "call_event"):  # Another callback forwards the call.
            dispatcher = host_variables("event").get("self")
        host = cls.serving(callback, name, dispatcher)
        if host is not None and hasattr(host, name):
            host.handle_with(
                args, name, *(kwargs[key] for key in ("logs", "metrics") if key in kwargs)
            )

    @classmethod
    def receive_forwarded(cls, *call: Any) -> bool:
        """A call that lacks the Trainer's arguments is a hand-written one."""
        return False

    def handle_with(self, arguments: Sequence[Any], name: str, *given: Any) -> None:
        self._args, self._state, self._control = arguments
        self.handle(name, *given)
        if self.hooks.fit is None:
            self.hooks.close()  # It was made for this call alone.
        if self._control.should_save and (fit := self.hooks.fit) is not None:
            fit.timeline.note_save()  # No hook comes before the save.

    def ranks(self) -> tuple[int, int]:
        return self._args.process_index, self._args.world_size

    def is_alive(self) -> bool:
        if self._trainer is None:
            return True
        marker = _FIT if self.hooks.progress.training else "metric_key_prefix"
        return any(
            one.get("self") is self._trainer for one in all_host_variables(marker, self.thread)
        )

    def catch_up(self) -> None:
        """A callback before ours in the list may evaluate at the end of a step."""
        if self._in_step and "on_step_end" in self._events():
            self.on_step_end()

    def request_stop(self) -> None:
        if (
            self._evaluations or self._epoch_is_over
        ) and not self._in_step:  # Otherwise, after the update.
            self._control.should_training_stop = True

    def current_batch(self) -> Any:
        return host_variables(_STEP).get("inputs")

    def save_checkpoint(self, path: Path) -> bool:
        trainer, folder = self._trainer, path.with_name(f"{path.name}.parts")
        if trainer is None:
            return False
        changes = {"output_dir": str(folder), "push_to_hub": False, "save_only_model": False}
        with _changed(trainer.args, changes), _changed(self._state, {"best_global_step": None}):
            internals.save_checkpoint(trainer)
        trainer.accelerator.wait_for_everyone()
        if self._args.should_save:
            (folder / f"checkpoint-{self._state.global_step}").rename(path)
            folder.rmdir()
            write_state_file(path / STATE_FILE, self.hooks.state_dict())
        return True

    def on_train_begin(self) -> None:
        args, state, variables = self._args, self._state, host_variables(_FIT)
        self._trainer, self._is_resumed = variables.get("self"), state.global_step > 0
        checkpoint = variables.get("resume_from_checkpoint")
        if checkpoint and state.global_step and (path := Path(checkpoint, STATE_FILE)).is_file():
            self.hooks.load_state_dict(read_state_file(path))
        if (args.max_grad_norm or 0) > 0:
            self.lacks = {
                "on_gradients": "the Trainer clips the gradients before any callback sees them. "
                "Their norm before clipping is logged as train/grad_norm. To have the hook called, "
                "turn clipping off with max_grad_norm=0"
            }
        self._logged_step = state.global_step
        self._call_of_train = host_variables(_TRAIN).get(_TRAIN)
        for other in self.other_hosts():
            if self._call_of_train is getattr(other, "_call_of_train", ()) is not None:
                self.hooks.retry(other.hooks, "the Trainer starts over with a smaller batch")
        self._describe()
        self.total_steps, self.optimizers = state.max_steps or None, (self.dispatcher.optimizer,)
        self.hooks.on_train_begin()

    def on_epoch_begin(self) -> None:
        self._end_epoch()
        variables = host_variables(_FIT)
        self._epoch = variables.get("epoch", int(self._state.epoch or 0))
        self._index = 0
        self.hooks.on_epoch_begin(self._epoch)

    def on_step_begin(self) -> None:
        self._cancel_evaluations(above=-1)
        self._in_step = True
        self._index = host_variables(_STEP).get("step", self._index)
        self.hooks.on_train_batch_begin(self._index)

    def on_substep_end(self) -> None:
        self._end_batch(updated=False)
        self.hooks.on_train_batch_begin(self._index)

    def on_pre_optimizer_step(self) -> None:
        if not self.lacks:
            self.hooks.on_gradients()

    def on_step_end(self) -> None:
        if self._in_step:  # Or `catch_up` has ended it.
            self._in_step = False
            self._end_batch(updated=True)
        if self.hooks.loop.stop_requested:
            self._control.should_training_stop = True

    def on_epoch_end(self) -> None:
        """The Trainer evaluates after this hook, and our epoch ends after its evaluation."""
        self._epoch_is_over = True
        if not self._control.should_evaluate:
            self._end_epoch()

    def on_train_end(self) -> None:
        self._end_epoch()
        self.hooks.on_train_end()

    def on_prediction_step(self) -> None:
        variables = host_variables(_EVALUATION)
        evaluation = self.begin_evaluation(variables, is_first_batch=variables.get("step") == 0)
        logs = {}
        if is_tensor(variables.get("losses")):
            logs["loss"] = variables["losses"].mean()
        if size := variables.get("observed_batch_size"):
            logs[BATCH_SIZE] = size
        evaluation.batches += 1
        self.hooks.on_eval_batch_end(evaluation.batches - 1, logs)

    def on_evaluate(self, metrics: Mapping[str, Any]) -> None:
        self._cancel_evaluations(above=self._level())
        if self._evaluations:  # Otherwise `on_log` has had the results.
            self._end_evaluation(metrics)

    def on_predict(self, metrics: Mapping[str, Any]) -> None:
        self._cancel_evaluations(above=self._level())
        if self._evaluations:
            self._end_evaluation(metrics)
        else:
            self._log_between_steps(sort.own_values(metrics))

    def on_log(self, logs: Mapping[str, Any]) -> None:
        origin = nearest_marker(_EVALUATION, *_EVALUATING, _PERIODIC, _STEP)
        if origin == _EVALUATION:
            self.begin_evaluation(host_variables(_EVALUATION), inside_log=True)
            return self.hooks.report(sort.of_an_eval_batch(logs), _TRAINER_LOGS)
        self._cancel_evaluations(above=self._level())
        if self._evaluations and origin not in _EVALUATING:
            self._cancel_evaluations(above=-1)  # A subclass's own loop has left it open.
        if not self._evaluations:
            return self._log_between_steps(self._of_training(logs, origin == _PERIODIC))
        self._evaluations[-1].logged |= logs
        if not host_variables(_EVALUATE):  # A subclass's own `evaluate` may call no other hook.
            self._end_evaluation({})

    def on_save(self) -> None:
        root = self._args.output_dir
        if self._state.is_hyper_param_search and self._trainer is not None:
            root = internals.trial_folder(self._trainer)
        folder = os.path.join(root, f"checkpoint-{self._state.global_step}")
        state = self.hooks.state_dict()  # On every rank, or rank 0 waits for the others' values.
        if self._args.should_save and os.path.isdir(folder):
            write_state_file(Path(folder, STATE_FILE), state)

    def begin_evaluation(
        self, variables: Mapping[str, Any], is_first_batch: bool = False, inside_log: bool = False
    ) -> _Evaluation:
        """Returns the one under way, if it has begun already."""
        level, stack = self._level() - inside_log, self._evaluations
        self._cancel_evaluations(above=level)
        if stack and stack[-1].level == level:
            if not (is_first_batch and stack[-1].batches):
                return stack[-1]
            self._cancel_evaluations(above=level - 1)
        if self.hooks.fit is None:
            self._trainer = variables.get("self")
            self._describe()
        prefix = variables.get("metric_key_prefix", "eval")
        phase, name = split_phase(f"{prefix}_ ")
        logs: dict[str, Any] = {"phase": "test" if phase == "test" else "eval"}
        if name := (prefix if phase == "train" else name.removesuffix(" ").rstrip("_")):
            logs["name"] = name
        with contextlib.suppress(TypeError):
            logs["steps"] = len(self.dispatcher.eval_dataloader)
        stack.append(evaluation := _Evaluation(prefix, level))
        self.hooks.on_eval_begin(logs)
        return evaluation

    def _of_training(self, logs: Mapping[str, Any], is_periodic: bool) -> dict[str, Any]:
        """Without the values that we have at every step."""
        if "train_runtime" in logs and "train_loss" in logs:
            # Rank 0's alone, as in its own loggers: a last checkpoint ends the step's merging.
            figures = sort.of_the_whole_fit(sort.own_values(logs), self._is_resumed)
            return figures if self._args.process_index == 0 else {}
        if not is_periodic or self._events()[1:]:  # Or a callback logs, as in `on_save`.
            return sort.own_values(logs)
        known = ("epoch", "learning_rate", *(_GIVEN_EACH_STEP if self._sees_losses else ()))
        # A subclass's `log` may have changed them. Then they are values that the user has named.
        step, variables = self._state.global_step, host_variables(_PERIODIC)
        steps, self._logged_step = step - self._logged_step, step
        unchanged = {"learning_rate": variables.get("learning_rate")}
        if _PERIODIC in variables and steps:
            unchanged["loss"] = variables[_PERIODIC] / steps
        return {
            name: value
            for name, value in logs.items()
            if name not in known or sort.is_changed(value, unchanged.get(name))
        }

    def _log_between_steps(self, values: Mapping[str, Any]) -> None:
        """Or inside a step, or with no fit running."""
        is_running = self.hooks.fit is not None
        if not (values and (is_running or self._args.process_index == 0)):
            return
        name = run_name(self._args, self._state)
        run = contextlib.nullcontext(self.hooks)
        with run if is_running else reopened(self.hooks.callbacks, self.model, name) as hooks:
            timings, others = sort.split_timings(values)
            if self._in_step:
                hooks.report(values, _TRAINER_LOGS)
            else:
                hooks.report(others, _TRAINER_LOGS)
                hooks.report(timings, _TRAINER_LOGS, gives_way=True, reduce="last")

    def _end_evaluation(self, metrics: Mapping[str, Any]) -> None:
        evaluation, more_follows = self._evaluations[-1], _has_more_sets()
        results = sort.without_prefix({**metrics, **evaluation.logged}, evaluation.prefix)
        timings, results = sort.split_timings(results)
        try:
            self.hooks.report(timings, _TRAINER, gives_way=True, to="result")
            self.hooks.on_eval_end(results, shown=timings, more_follows=more_follows)
        finally:
            self._evaluations.pop()
        if not (more_follows or self._evaluations or self.hooks.is_in_hook):
            self._end_epoch()

    def _events(self) -> list[str]:
        """The Trainer's hooks that are running."""
        calls = all_host_variables("event")
        return [call.get("event", "") for call in calls if call.get("self") is self.dispatcher]

    def _level(self) -> int:
        """An evaluation is in its loop, and after that in the hooks that get its results."""
        in_loops = sum(1 for _ in all_host_variables(_EVALUATION))
        return in_loops + sum(event in _AFTER_AN_EVALUATION for event in self._events()) - 1

    def _cancel_evaluations(self, above: int) -> None:
        """Those that died of an exception which somebody has caught."""
        while self._evaluations and self._evaluations[-1].level > above:
            self._evaluations.pop()
            self.hooks.cancel_evaluation()

    def _describe(self) -> None:
        args, state = self._args, self._state
        self.config, self.run_name = hyperparameters(args, state, self.model), run_name(args, state)
        step = state.global_step
        if args.load_best_model_at_end and not getattr(self._trainer, "is_in_train", True):
            step = getattr(state, "best_global_step", None) or step  # The model has those weights.
        self.hooks.start_at(step, int(state.epoch or 0))

    def _end_batch(self, updated: bool) -> None:
        variables, logs, recorded = host_variables(_STEP), {}, {}
        if is_tensor(variables.get(_STEP)):
            share = variables[_STEP]
            # The Trainer reports the sum of the shares, which is the plain mean of these.
            count = (
                len(variables.get("batch_samples", ())) or self._args.gradient_accumulation_steps
            )
            recorded["loss"] = share * count if count > 1 else share
            if updated and (norm := variables.get("grad_norm")) is not None:
                recorded["grad_norm"] = norm
            self.hooks.report(recorded, _TRAINER, weight=1.0, gives_way=True)
        elif self._sees_losses:
            self._sees_losses = False
            warn(
                "This Trainer's loop does not show each step's loss, so train/loss is the mean "
                "that it logs every logging_steps. Pass logging_steps=1 for every step."
            )
        if (size := batch_size_of(variables.get("inputs"))) is not None:
            logs[BATCH_SIZE] = size
        if isinstance(inputs := variables.get("inputs"), Mapping) and "input_ids" in inputs:
            recorded = {**recorded, "tokens": inputs["input_ids"].numel()}  # For `StepCounter`.
        self._index += 1
        self.hooks.on_train_batch_end(self._index - 1, logs, updated=updated, shown=recorded)

    def _end_epoch(self) -> None:
        if self._epoch_is_over and self._epoch is not None:
            self._epoch_is_over = False
            self.hooks.on_epoch_end(self._epoch)
            self._control.should_training_stop |= self.hooks.loop.stop_requested


def _has_more_sets() -> bool:
    found = (one for one in all_host_variables(_EVALUATE) if _EVALUATE in one)
    variables = next(found, None)
    return variables is not None and (variables[_EVALUATE] != list(variables["eval_dataset"])[-1])


def _notice_evaluation() -> None:
    """No hook comes before an evaluation's first batch, in which the model may already log."""
    variables = host_variables(_EVALUATION)
    if (trainer := variables.get("self")) is None:
        return
    dispatcher, hook = trainer.callback_handler, "on_prediction_step"
    first = first_listener(TransformersHost.ours_in(dispatcher), hook)
    if (
        first is not None
        and (host := TransformersHost.serving(first, hook, dispatcher)) is not None
    ):
        host.handle_with(
            (trainer.args, trainer.state, trainer.control), "begin_evaluation", variables
        )


@contextlib.contextmanager
def _changed(owner: Any, changes: Mapping[str, Any]) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in changes if hasattr(owner, name)}
    vars(owner).update({name: changes[name] for name in before})
    try:
        yield
    finally:
        vars(owner).update(before)


current_fit.before_log.append(_notice_evaluation)
