"""Translates the hooks of transformers' `Trainer` into ours."""

import contextlib
import math
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from transformers import Trainer, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_callback import CallbackHandler

from ...hooks.binding import binding_of
from ...hooks.callback import Callback
from ..afterwards import reopened
from ..call import Call, Forwarding
from ..list_host import ListHost, first_listener
from ..meshes import mesh_of_trainer
from . import logs as sort
from .calls import TrainerCall, WrappedCall, calling_handler, calling_trainer
from .checkpoints import TrainerCheckpoints, best_step, first_batch
from .description import hyperparameters, run_name
from .evaluations import TrainerEvaluations
from .private import TRANSFORMERS
from .steps import TrainerSteps
from .watcher import TrainerWatcher

_CLIPS = (
    "the Trainer clips the gradients before any callback sees them. Their norm before clipping is "
    "logged as train/grad_norm. To have the hook called, turn clipping off with max_grad_norm=0"
)

# The steps and the epochs that each Trainer's optimizer had made when its count last began at 0.
_earlier: weakref.WeakKeyDictionary[CallbackHandler, tuple[int, int]] = weakref.WeakKeyDictionary()


class TransformersHost(ListHost):
    label = "transformers"
    may_begin = ("on_prediction_step", "on_log", "on_predict")
    needs = (
        *("on_train_begin", "on_train_end", "on_step_begin", "on_substep_end", "on_step_end"),
        *("on_prediction_step", "on_evaluate", "on_log"),
    )
    ignores = ("on_optimizer_step", "on_push_begin")
    # The arguments of the hook under way.
    args: TrainingArguments
    state: TrainerState
    control: TrainerControl

    def __init__(self, dispatcher: CallbackHandler, callbacks: Sequence[Callback]) -> None:
        super().__init__(dispatcher, callbacks)
        TRANSFORMERS.check_version()
        self.model = dispatcher.model
        self.watcher: TrainerWatcher | None = None
        self._train: TrainerCall | None = None
        self._checkpoints: TrainerCheckpoints | None = None
        self._steps = TrainerSteps(self.hooks)
        self._evaluations = TrainerEvaluations(self.hooks, self._describe, self._after_evaluate)
        self._next_batch = (0, 0)  # The next epoch, and the index of its first batch.
        self._ended_step = self._logged_step = 0
        self._in_epoch = False
        self._is_resumed = self.is_replaced = self._epoch_is_over = False

    # How the Trainer's calls get here.

    @classmethod
    def receive(cls, call: Call) -> None:
        callback, name, args, kwargs, _ = call
        if name == "on_init_end":
            cls.on_init_end()
        elif hasattr(cls, name) and (host := cls._addressed(callback, name, args[1])) is not None:
            host.args, host.state, host.control, *given = args
            host.handle(name, *given, *(kwargs[k] for k in ("logs", "metrics") if k in kwargs))

    @classmethod
    def receive_forwarded(cls, call: Call, forwarding: Forwarding) -> bool:
        """A call that lacks the Trainer's arguments is a hand-written one."""
        return False

    @classmethod
    def _addressed(
        cls, callback: Callback, name: str, state: TrainerState
    ) -> "TransformersHost | None":
        """A running host is known by its state, so that a step reads no frame."""
        for hooks in () if name in cls.begins else reversed(binding_of(callback).attached):
            if isinstance(running := hooks.host, cls) and getattr(running, "state", None) is state:
                return running if running.leader(name) is callback else None
        handler = calling_handler()
        host = None if handler is None else cls.serving(callback, name, handler)
        if host is not None and host.watcher is None and (trainer := calling_trainer()):
            host.watcher = TrainerWatcher.of(trainer, cls.of_an_evaluation)
        return host

    @classmethod
    def of_an_evaluation(cls, trainer: Trainer) -> "TransformersHost | None":
        handler, hook = trainer.callback_handler, "on_prediction_step"
        first = first_listener(cls.ours_in(handler), hook)
        return None if first is None else cls.serving(first, hook, handler)

    def leader(self, name: str) -> Callback | None:
        """If `remove_callback` has taken it away, the next one stands for the others."""
        if (leader := super().leader(name)) in (listed := self.dispatcher.callbacks):
            return leader
        return first_listener([c for c in self.hooks.callbacks if c in listed], name) or leader

    def handle(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        super().handle(name, *args, **kwargs)
        if (fit := self.hooks.fit) is None:
            self.hooks.close()  # It was made for this call alone.
        elif self.control.should_save:
            fit.timeline.note_save()  # No hook comes before the save.

    # The Trainer's hooks.

    @classmethod
    def on_init_end(cls) -> None:
        if (trainer := calling_trainer()) is not None:
            TrainerWatcher.of(trainer, cls.of_an_evaluation)

    def on_train_begin(self) -> None:
        args, state, watcher = self.args, self.state, self.watcher
        self._ended_step, self._is_resumed = state.global_step, state.global_step > 0
        self._next_batch = first_batch(args, state, self.dispatcher.train_dataloader)
        if (args.max_grad_norm or 0) > 0:
            self.lacks = {"on_gradients": _CLIPS}
        if watcher is not None:
            self._train = watcher.running_train()
            self._checkpoints = TrainerCheckpoints(self.hooks, watcher.trainer)
            if self._is_resumed:
                self._checkpoints.restore(self._train)
        self.optimizers = (self.dispatcher.optimizer,)
        if not (watcher is not None and self._replace_earlier_attempt()):
            _earlier[self.dispatcher] = self._ahead_of_the_trainer()
        self._describe()
        self.total_steps = state.max_steps + self._ahead[0] if state.max_steps else None
        self.hooks.on_train_begin()
        if watcher is not None and self._checkpoints is not None:
            watcher.add(self)
            self._steps.watch(watcher.trainer)
            self._checkpoints.watch()

    def on_epoch_begin(self) -> None:
        self._end_epoch()
        epoch, self._steps.index = self._next_batch
        self._next_batch, self._steps.has_begun = (epoch + 1, 0), True
        self._in_epoch = True
        if self._checkpoints is not None:
            self._checkpoints.put_arguments_back()
        self.hooks.on_epoch_begin(epoch + self._ahead[1])

    def on_step_begin(self) -> None:
        self._evaluations.cancel_all()
        self._steps.begin_batch()

    def on_substep_end(self) -> None:
        self._steps.end_batch(updated=False)

    def on_pre_optimizer_step(self) -> None:
        if not self.lacks:
            self.hooks.on_gradients()

    def on_step_end(self) -> None:
        if self._steps.in_batch or self._has_stepped():  # Or `catch_up` has ended it.
            self._ended_step = self.state.global_step
            self._steps.end_batch(updated=True)
        if self.hooks.loop.stop_requested:
            self.control.should_training_stop = True

    def on_epoch_end(self) -> None:
        """The Trainer evaluates after this hook, and our epoch ends after its evaluation."""
        self._epoch_is_over = True
        if not self.control.should_evaluate:
            self._end_epoch()

    def on_train_end(self) -> None:
        self._end_epoch()
        self.hooks.on_train_end()
        self._train = None  # A missed call holds a frame, and so its callers' variables.

    def on_prediction_step(self) -> None:
        dataloader = self.dispatcher.eval_dataloader
        self._evaluations.end_batch(self.watcher, dataloader, self.args.eval_batch_size)
        if self.watcher is not None:
            self.watcher.add(self)

    def on_evaluate(self, metrics: Mapping[str, Any]) -> None:
        self._evaluations.take_results(metrics)  # With no loop, `on_log` has had them.

    def on_predict(self, metrics: Mapping[str, Any]) -> None:
        if not self._evaluations.take_results(metrics):
            self._log_between_steps(sort.own_values(metrics))

    def on_log(self, logs: Mapping[str, Any]) -> None:
        if (watcher := self.watcher) and not self.is_open() and (loop := watcher.running_loop()):
            self._evaluations.enter_late(watcher, loop, self.dispatcher.eval_dataloader)
            watcher.add(self)
        if self._evaluations.take_logs(logs):
            return
        if not sort.is_of_the_whole_fit(logs):
            self._log_between_steps(self._steps.new_values(logs))
            if "loss" in logs and self._is_training and not self._steps.in_update:
                self._logged_step = self.state.global_step
                self._finish_step()
        elif self.args.process_index == 0:
            # Rank 0's alone, as in its own loggers: a last checkpoint ends the step's merging.
            # Its progress bar takes `total_flos` out of the logs, before any added callback.
            figures = {"total_flos": self.state.total_flos, **logs}
            self._log_between_steps(sort.of_the_whole_fit(figures, self._is_resumed))

    def on_save(self) -> None:
        if self._checkpoints is not None:
            self._checkpoints.add_state()

    # What the watcher tells.

    def is_open(self) -> bool:
        return self.hooks.fit is not None

    def enter_loop(self, watcher: TrainerWatcher, loop: TrainerCall) -> None:
        trainer, self.watcher = watcher.trainer, self.watcher or watcher
        self.args, self.state, self.control = trainer.args, trainer.state, trainer.control
        dataloader = self.dispatcher.eval_dataloader
        if isinstance(loop, WrappedCall):  # The loop has not set that yet.
            dataloader = loop.argument("dataloader")
        self.guarded(self._evaluations.enter, watcher, loop, dataloader)

    def leave_call(self, call: WrappedCall, error: BaseException | None) -> None:
        if error is not None and not self.is_alive():
            self.hooks.on_failure(error)
        elif call is self._train:  # A subclass's loop has not called it, or ours were removed.
            self.handle("on_train_end")
        else:
            self.guarded(self._evaluations.end_those_over)

    # What the fit asks.

    def ranks(self) -> tuple[int, int]:
        return self.args.process_index, self.args.world_size

    def is_alive(self) -> bool:
        if self._train is not None:
            return self._train.is_running and not self.is_replaced
        return self._is_training or not self._evaluations.have_died

    def catch_up(self) -> None:
        """A callback before ours in the list may evaluate at the end of a step."""
        if self._steps.in_batch and self._has_stepped():
            self.on_step_end()

    def step_goes_on(self) -> bool:
        state, control = self.state, self.control
        is_last = control.should_training_stop or not (state.epoch or 0) % 1
        will_log = control.should_log and self._logged_step != state.global_step
        is_pending = will_log or control.should_evaluate or (self._in_epoch and is_last)
        return bool(self._steps.has_begun and is_pending)

    def request_stop(self) -> None:
        is_checked_next = self.hooks.progress.evaluating or self._epoch_is_over
        if is_checked_next and not self._steps.in_update:  # Otherwise, after the update.
            self.control.should_training_stop = True

    def current_batch(self) -> Any:
        return self._steps.batch

    def save_checkpoint(self, path: Path) -> bool:
        return self._checkpoints is not None and self._checkpoints.write(path)

    @property
    def _is_training(self) -> bool:
        return self.is_open() and self.hooks.progress.training and not self.hooks.is_nested

    def _has_stepped(self) -> bool:
        return bool(self.state.global_step != self._ended_step)

    @property
    def _ahead(self) -> tuple[int, int]:
        return _earlier.get(self.dispatcher, (0, 0))

    def _ahead_of_the_trainer(self) -> tuple[int, int]:
        """A second `train` counts from 0 again, though its optimizer goes on."""
        state = self.state
        if self._is_resumed:
            step, epoch = self.hooks.loaded_position or (0, 0)
            if step <= state.global_step:
                return 0, 0
            return step - state.global_step, epoch + 1 - math.ceil(state.epoch or 0)
        earlier = self.hooks.earlier_fit()
        return (0, 0) if earlier is None else (earlier.step, earlier.epoch + 1)

    def _replace_earlier_attempt(self) -> bool:
        """One call of `train` begins several fits if it catches their exceptions."""
        is_retry = False
        for other in self.other_hosts():
            if isinstance(other, TransformersHost) and other.watcher is self.watcher:
                if other.is_alive() and self.args.auto_find_batch_size:
                    self.hooks.retry(other.hooks, "the Trainer starts over with a smaller batch")
                    is_retry = True
                other.is_replaced = True
        return is_retry

    def _describe(self) -> None:
        if self.is_open():
            return
        args, state = self.args, self.state
        self.config, self.run_name = hyperparameters(args, state, self.model), run_name(args, state)
        step, trainer = state.global_step, self.watcher and self.watcher.trainer
        self.mesh = mesh_of_trainer(trainer) if trainer else None
        if args.load_best_model_at_end and not getattr(trainer, "is_in_train", True):
            step = best_step(state) or step  # The model has those weights.
        self.hooks.start_at(step + self._ahead[0], int(state.epoch or 0) + self._ahead[1])

    def _log_between_steps(self, values: Mapping[str, Any]) -> None:
        """Or inside a step, or with no fit running."""
        is_running = self.is_open()
        if not (values and (is_running or self.args.process_index == 0)):
            return
        name = run_name(self.args, self.state)
        run = contextlib.nullcontext(self.hooks)
        with run if is_running else reopened(self.hooks.callbacks, self.model, name) as hooks:
            timings, others = sort.split_timings(values)
            if self._steps.in_batch:
                hooks.report(values, sort.TRAINER_LOGS)
            else:
                hooks.report(others, sort.TRAINER_LOGS)
                hooks.report(timings, sort.TRAINER_LOGS, gives_way=True, reduce="last")

    def _end_epoch(self) -> None:
        if self._epoch_is_over:
            self._epoch_is_over = self._in_epoch = False
            self.hooks.on_epoch_end(self.hooks.progress.epoch)
            self.control.should_training_stop |= self.hooks.loop.stop_requested

    def _after_evaluate(self) -> None:
        self._end_epoch()
        if self._is_training and not self._steps.in_update:
            self._finish_step()

    def _finish_step(self) -> None:
        self.hooks.finish_step()
        self.control.should_training_stop |= self.hooks.loop.stop_requested
