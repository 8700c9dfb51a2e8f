"""Keeps the callbacks' state in a `Trainer`'s checkpoints, and finds where a fit resumes."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from transformers import Trainer, TrainerState, TrainingArguments

from ..._utils.wrapping import wrap_method
from ...hooks.hooks import Hooks
from ...hooks.saved_state import STATE_FILE, read_state_file, write_state_file
from . import private
from .calls import TRAIN, TrainerCall, WrappedCall, missed_call

_OWES_EVALUATION = "owes_evaluation"


class TrainerCheckpoints:
    def __init__(self, hooks: Hooks, trainer: Trainer) -> None:
        self._hooks, self._trainer = hooks, trainer
        self._has_added_state = self._has_changed_arguments = False

    def watch(self) -> None:
        """A trial of a search has a folder of its own, which only `save_model` is given."""
        assert self._hooks.fit is not None
        self._hooks.fit.call_at_close(wrap_method(self._trainer, "save_model", self._save).remove)
        self._hooks.fit.call_at_close(self.put_arguments_back)

    def restore(self, train: TrainerCall | None) -> None:
        """From the checkpoint at which this call of `train` has resumed."""
        files = (folder / STATE_FILE for folder in self._possible_origins(train))
        if (path := next(filter(Path.is_file, files), None)) is not None:
            self._hooks.load_state_dict(state := read_state_file(path))
            if state.get(_OWES_EVALUATION) and not self._trainer.args.eval_on_start:
                self._trainer.args.eval_on_start = self._has_changed_arguments = True

    def put_arguments_back(self) -> None:
        if self._has_changed_arguments:
            self._trainer.args.eval_on_start = self._has_changed_arguments = False

    def add_state(self) -> None:
        """To the checkpoint that the Trainer has just written, if `save_model` has not."""
        if not self._has_added_state:
            self._add_state_to(self._usual_folder())
        self._has_added_state = False

    def _add_state_to(self, folder: Path) -> None:
        state = self._hooks.state_dict()  # On every rank, or rank 0 waits for the others' values.
        if self._trainer.args.should_save and folder.is_dir():
            write_state_file(folder / STATE_FILE, state)

    def write(self, path: Path) -> bool:
        """Makes the Trainer write one now, as the folder `path`."""
        trainer, parts = self._trainer, path.with_name(f"{path.name}.parts")
        changes = {"output_dir": str(parts), "push_to_hub": False, "save_only_model": False}
        with _changed(trainer.args, changes), _changed(trainer.state, {"best_global_step": None}):
            written = self._usual_folder()
            if not private.save_checkpoint(trainer):
                return False
        self._has_added_state = False
        owes = {
            _OWES_EVALUATION: self._hooks.progress.evaluating and trainer.control.should_evaluate
        }
        state = self._hooks.state_dict() | owes
        trainer.accelerator.wait_for_everyone()
        if trainer.args.should_save:
            written.rename(path)
            parts.rmdir()
            write_state_file(path / STATE_FILE, state)
        return True

    def _usual_folder(self) -> Path:
        trainer = self._trainer
        return Path(trainer.args.output_dir or "", f"checkpoint-{trainer.state.global_step}")

    def _possible_origins(self, train: TrainerCall | None) -> Iterator[Path]:
        if isinstance(train, WrappedCall):
            given = train.read(private.RESUMED_FROM)
            if isinstance(given, str | os.PathLike):
                yield Path(given)
            elif given:
                yield self._usual_folder()
        # A subclass's `train` may have passed another one on.
        innermost = missed_call(self._trainer, TRAIN)
        given = None if innermost is None else innermost.read(private.RESUMED_FROM)
        yield Path(given) if isinstance(given, str | os.PathLike) else self._usual_folder()

    def _save(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        folder = Path((args[0] if args else kwargs.get("output_dir")) or "")
        result = method(*args, **kwargs)
        if self._trainer.control.should_save and folder.name == self._usual_folder().name:
            # Before the Trainer's own state, with which the checkpoint can be resumed from.
            self._add_state_to(folder)
            self._has_added_state = True
        return result


def first_batch(args: TrainingArguments, state: TrainerState, dataloader: Any) -> tuple[int, int]:
    """The epoch in which a fit begins or resumes, and the index of the batch."""
    if not state.global_step:
        return 0, 0
    size = args.gradient_accumulation_steps
    try:
        batches = len(dataloader)
    except TypeError:  # A stream is read again from its start.
        epoch, index = 0, state.global_step * size
    else:
        if private.TRANSFORMERS.is_older_than("4.52"):  # It counts no short last update.
            epoch, updates = divmod(state.global_step, max(batches // size, 1))
            index = updates * size
        else:
            part, whole = math.modf(state.epoch or 0)
            epoch, index = int(whole), round(part * batches)
    return epoch, 0 if args.ignore_data_skip else index


def best_step(state: TrainerState) -> int | None:
    """That of the weights which `load_best_model_at_end` has loaded."""
    number = (state.best_model_checkpoint or "").rpartition("-")[2]
    return int(number) if number.isdecimal() else None


@contextlib.contextmanager
def _changed(owner: object, changes: Mapping[str, Any]) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in changes if hasattr(owner, name)}
    vars(owner).update({name: changes[name] for name in before})
    try:
        yield
    finally:
        vars(owner).update(before)
