"""Translates the hooks of transformers' `Trainer` into ours.

No hook is given a step's loss. It is read from the variables of the Trainer's loop, so it is the
very tensor that the Trainer reports, whatever computes it.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from .._utils.config import Config, flatten_config
from .._utils.keys import BATCH_SIZE, split_phase
from .._utils.problems import warn
from .._utils.tensors.scalars import is_tensor
from ..hooks import current_fit as running
from ..hooks.callback import Callback
from ..hooks.saved_state import STATE_FILE, load_state_file, save_state_file
from ..pipeline.recording.sources import Source
from .batches import batch_size_of
from .list_host import ListAdapter, all_host_variables, host_variables, leader

# Variables of the Trainer's functions: for a whole fit, for a step, and for an evaluation.
_FIT, _STEP, _EVALUATION = "num_train_samples", "tr_loss_step", "observed_num_examples"
_TRAINER = Source("the Trainer", all_unasked=True)
_TRAINER_LOGS = Source("the Trainer's logs", unasked=("loss", "grad_norm"))
_GIVEN_EACH_STEP = ("loss", "grad_norm")
_NO_CURVES = ("epoch", "learning_rate", "step")
_SECRETS = ("hub_token", "push_to_hub_token")


class Adapter(ListAdapter):
    label = "transformers"
    starts_evaluation = ("on_prediction_step",)
    ignores = ("on_init_end", "on_optimizer_step", "on_push_begin")
    # The arguments of the hook under way.
    _args: Any
    _state: Any
    _control: Any

    def __init__(self, dispatcher: Any, members: Sequence[Callback], trains: bool) -> None:
        super().__init__(dispatcher, members, trains)
        self._trainer: Any = None
        self._index = 0
        self._batches: int | None = None  # Of the evaluation under way.
        self._prefix = "eval"
        self._epoch: int | None = None
        self._epoch_is_over = False
        self._sees_losses = True

    @classmethod
    def receive(
        cls,
        callback: Callback,
        name: str,
        caller: FrameType,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        adapter = cls.serving(callback, name, caller.f_locals.get("self"))
        if adapter is not None and hasattr(adapter, name):
            adapter._args, adapter._state, adapter._control = args
            given = {key: kwargs[key] for key in ("logs", "metrics") if key in kwargs}
            adapter.handle(name, tuple(given.values()), {})
            if args[2].should_save:  # No hook comes before the save.
                adapter.driver.timeline.note_save()

    def is_alive(self) -> bool:
        return any(found.get("self") is self._trainer for found in all_host_variables(_FIT))

    def request_stop(self) -> None:
        if self._batches is not None or self._epoch_is_over:  # Otherwise, after the update.
            self._control.should_training_stop = True

    def current_batch(self) -> Any:
        return host_variables(_STEP).get("inputs")

    def save_checkpoint(self, path: Path) -> bool:
        trainer, folder = self._trainer, path.with_name(f"{path.name}.parts")
        if trainer is None:
            return False
        changes = {"output_dir": str(folder), "push_to_hub": False, "save_only_model": False}
        with _changed(trainer.args, changes), _changed(self._state, {"best_global_step": None}):
            trainer._save_checkpoint(trainer.model_wrapped, None)
        trainer.accelerator.wait_for_everyone()
        if self._args.should_save:
            (folder / f"checkpoint-{self._state.global_step}").rename(path)
            folder.rmdir()
            save_state_file(path / STATE_FILE, self.driver)
        return True

    def on_train_begin(self) -> None:
        driver, args, state = self.driver, self._args, self._state
        variables = host_variables(_FIT)
        self._trainer = variables.get("self")
        if (checkpoint := variables.get("resume_from_checkpoint")) and state.global_step:
            load_state_file(Path(checkpoint, STATE_FILE), self.members)
        if (args.max_grad_norm or 0) > 0:
            self.lacks = {
                "on_gradients": "it clips the gradients before any hook. Their norm before that "
                "is written as train/grad_norm; max_grad_norm=0 turns the clipping off"
            }
        self._describe()
        driver.start = (state.global_step, int(state.epoch or 0))
        driver.progress.total_steps = state.max_steps or None
        driver.loop.optimizers = (self.dispatcher.optimizer,)
        driver.on_train_begin()

    def on_epoch_begin(self) -> None:
        self._end_epoch()
        variables = host_variables(_FIT)
        self._epoch = variables.get("epoch", int(self._state.epoch or 0))
        self._index = 0
        self.driver.on_epoch_begin(self._epoch)

    def on_step_begin(self) -> None:
        self._index = host_variables(_STEP).get("step", self._index)
        self.driver.on_train_batch_begin(self._index)

    def on_substep_end(self) -> None:
        self._end_batch(updated=False)
        self.driver.on_train_batch_begin(self._index)

    def on_pre_optimizer_step(self) -> None:
        if not self.lacks:
            self.driver.on_gradients()

    def on_step_end(self) -> None:
        self._end_batch(updated=True)
        if self.driver.loop.stop_requested:
            self._control.should_training_stop = True

    def on_epoch_end(self) -> None:
        """The Trainer evaluates after this hook, and our epoch ends after its evaluation."""
        self._epoch_is_over = True
        if not self._control.should_evaluate:
            self._end_epoch()

    def on_train_end(self) -> None:
        self._end_epoch()
        self.driver.on_train_end()

    def on_prediction_step(self) -> None:
        variables = host_variables(_EVALUATION)
        self.begin_evaluation(variables)
        logs = {}
        if is_tensor(variables.get("losses")):
            logs["loss"] = variables["losses"].mean()
        if size := variables.get("observed_batch_size"):
            logs[BATCH_SIZE] = size
        assert self._batches is not None
        self._batches += 1
        self.driver.on_eval_batch_end(self._batches - 1, logs)

    def on_evaluate(self, metrics: Mapping[str, Any]) -> None:
        if self._batches is None:  # An empty dataset.
            return
        results = {
            name.removeprefix(f"{self._prefix}_"): value
            for name, value in metrics.items()
            if name not in ("epoch", "num_input_tokens_seen")
        }
        try:
            self.driver.on_eval_end(results)
        finally:
            self._batches = None
        self.leave()
        if self._epoch_is_over and not self.has_more_sets():
            self._end_epoch()

    on_predict = on_evaluate

    def on_log(self, logs: Mapping[str, Any]) -> None:
        """What `trainer.log` is given beyond the values that we have at every step."""
        if self._batches is not None or ("train_runtime" in logs and "train_loss" in logs):
            return  # An evaluation's results come again, and the whole run's are no curves.
        dropped = (*_NO_CURVES, *(_GIVEN_EACH_STEP if self._sees_losses else ()))
        if values := {name: value for name, value in logs.items() if name not in dropped}:
            self.driver.log(values, "mean", None, _TRAINER_LOGS)

    def on_save(self) -> None:
        root = self._args.output_dir
        if self._state.is_hyper_param_search and self._trainer is not None:
            root = self._trainer._get_output_dir(trial=self._trainer._trial)
        folder = os.path.join(root, f"checkpoint-{self._state.global_step}")
        if self._args.should_save and os.path.isdir(folder):
            save_state_file(Path(folder, STATE_FILE), self.driver)

    def begin_evaluation(self, variables: Mapping[str, Any]) -> None:
        if self._batches is not None:
            return
        if not self.driver.is_open:
            self._describe()
            self.driver.start = (self._state.global_step, int(self._state.epoch or 0))
        self._prefix = prefix = variables.get("metric_key_prefix", "eval")
        phase, name = split_phase(f"{prefix}_ ")
        logs: dict[str, Any] = {"phase": "test" if phase == "test" else "eval"}
        if name := (prefix if phase == "train" else name.removesuffix(" ").rstrip("_")):
            logs["name"] = name
        with contextlib.suppress(TypeError):
            logs["steps"] = len(self.dispatcher.eval_dataloader)
        self._batches = 0
        self.driver.on_eval_begin(logs)

    def _describe(self) -> None:
        loop, args = self.driver.loop, self._args
        loop.model = self.dispatcher.model
        loop.rank, loop.world_size = args.process_index, args.world_size
        self.driver.host_config = _hyperparameters(args, loop.model)

    def _end_batch(self, updated: bool) -> None:
        driver, variables, logs, recorded = self.driver, host_variables(_STEP), {}, {}
        if is_tensor(variables.get(_STEP)):
            share = variables[_STEP]
            # The Trainer reports the sum of the shares, which is the plain mean of these.
            count = (
                len(variables.get("batch_samples", ())) or self._args.gradient_accumulation_steps
            )
            recorded["loss"] = share * count if count > 1 else share
            if updated and (norm := variables.get("grad_norm")) is not None:
                recorded["grad_norm"] = norm
            driver.log(recorded, "mean", 1.0, _TRAINER)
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
        driver.on_train_batch_end(self._index - 1, logs, updated=updated, recorded=recorded)

    def has_more_sets(self) -> bool:
        variables = next(
            (v for v in all_host_variables("eval_dataset_name") if "eval_dataset_name" in v), None
        )
        return variables is not None and (
            variables["eval_dataset_name"] != list(variables["eval_dataset"])[-1]
        )

    def _end_epoch(self) -> None:
        if self._epoch_is_over and self._epoch is not None:
            self.driver.on_epoch_end(self._epoch)
            self._epoch_is_over = False


def _notice_evaluation() -> None:
    """No hook comes before an evaluation's first batch, in which the model may already log."""
    variables = host_variables(_EVALUATION)
    if (trainer := variables.get("self")) is None:
        return
    dispatcher, hook = trainer.callback_handler, "on_prediction_step"
    if (first := leader(Adapter.members_of(dispatcher), hook)) is not None:
        adapter = Adapter.serving(first, hook, dispatcher)
        adapter._args, adapter._state, adapter._control = (
            trainer.args,
            trainer.state,
            trainer.control,
        )
        adapter.handle("begin_evaluation", (variables,), {})


def _hyperparameters(args: Any, model: Any) -> Config:
    found = {name: value for name, value in args.to_dict().items() if name not in _SECRETS}
    if hasattr(config := getattr(model, "config", None), "to_diff_dict"):
        found["model"] = config.to_diff_dict()  # type: ignore[union-attr]
    return flatten_config(found)


@contextlib.contextmanager
def _changed(owner: Any, changes: Mapping[str, Any]) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in changes if hasattr(owner, name)}
    vars(owner).update({name: changes[name] for name in before})
    try:
        yield
    finally:
        vars(owner).update(before)


running.before_log.append(_notice_evaluation)
