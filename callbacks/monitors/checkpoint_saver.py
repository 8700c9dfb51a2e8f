"""Saves checkpoints on a timer and before a pre-emption, and keeps the best."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from .._utils import clock
from .._utils.arguments import checked_flag, checked_folder, checked_steps, checked_text
from .._utils.problems import describe
from ..compat.tensorflow.listeners import SaverListeners
from ..compat.tensorflow.timer import timer_of
from ..hooks import data_workers
from ..hooks.callback import Logs
from ..hooks.fit import Fit
from ..hooks.preemption import Saves
from ..hooks.timeline import SAVING
from ..metrics.triggers import seconds_of
from ..runs.preemption import Preempted
from ..values.keys import Scope, curve_key, is_evaluation_key
from ..values.notices import Upload
from ..values.scalars.rows import Rows
from .checkpoint_files import CheckpointFiles
from .checkpoint_index import newest_in
from .checkpoint_writing import (
    can_save_alone,
    check_that_it_saves_all,
    checked_saver,
    save_through_a_draft,
    save_with,
)
from .monitor import NO_MODEL, Monitor
from .time_limit import TimeLimit


class CheckpointSaver(Monitor):
    """Saves `<checkpoint_basename>-<step>` at step 0, on its timer and at the end.

    A checkpoint has the host's own format, and appears only once it is whole. For a hand-written
    loop it is a dict for `torch.load`, with `model`, `optimizers`, `callbacks` and all of `extra`.
    No file but this fit's own is ever replaced or removed.

    After SIGTERM or SIGUSR1 it saves at the next step's end, or at once in an evaluation. The fit
    then ends with `SystemExit(143)`.

    Args:
        checkpoint_dir: The folder.
        save_secs, save_steps: The distance between saves. Set exactly one.
        checkpoint_basename: The start of each name.
        listeners: Objects with any of `begin()`, `before_save(step)`, `after_save(step)` and
            `end(step)`. A true result of `after_save` stops training.
        keep_last: How many of the newest to keep. By default all, or one beside `keep_best`.
        keep_best: A key. The checkpoint with its best finite value, logged at that checkpoint's
            own step, is kept too. For an evaluation's key, each evaluation is followed by a save.
        best: `"min"` or `"max"`.
        upload: Whether each checkpoint also goes to W&B, and to MLflow, as an artifact.
        extra: For a hand-written loop: further objects with a `state_dict`, by name.
        saver: Saves in the host's place. Every rank calls its `save(path, step)`, which may write
            a file, a folder, or files whose names begin with the path.
        scaffold: In its place, an object that has it as its `saver`.
        time_limit: A duration, such as `"3.9h"`, from the start of its first fit. It saves and ends
            the fit in the same way before that has passed.
        grace_time: How long a signal waits for the step's end. Then the fit ends with no save. By
            default it is 10 s less than launchers allow: 20 s after SIGTERM, and under torchrun.

    Attributes:
        last_path, best_path: This fit's newest and best checkpoint, on rank 0.
    """

    not_copied = ("_files",)

    def __init__(
        self,
        checkpoint_dir: str | os.PathLike[str],
        save_secs: float | None = None,
        save_steps: int | None = None,
        checkpoint_basename: str = "model.ckpt",
        listeners: Iterable[Any] | None = None,
        *,
        keep_last: int | None = None,
        keep_best: str | None = None,
        best: str = "min",
        upload: bool = False,
        extra: Mapping[str, Any] | None = None,
        saver: Any = None,
        scaffold: Any = None,
        time_limit: str | timedelta | None = None,
        grace_time: str | timedelta | None = None,
    ) -> None:
        self._limit = (
            None if time_limit is None else TimeLimit(seconds_of("time_limit", time_limit))
        )
        self._grace_seconds = None if grace_time is None else seconds_of("grace_time", grace_time)
        if saver is not None and scaffold is not None:
            raise ValueError("Both saver and scaffold are set. Pass one of them.")
        if extra and (saver is not None or scaffold is not None):
            raise ValueError(
                "extra= cannot be combined with saver= or scaffold=. Have your saver save those "
                "objects."
            )
        if scaffold is not None and not hasattr(scaffold, "saver"):
            raise TypeError(f"scaffold={scaffold!r} has no saver. Give it one.")
        self._saver = None if saver is None else checked_saver("saver", saver)
        self._scaffold = scaffold
        self._folder = Path(checked_folder("checkpoint_dir", checkpoint_dir))
        self._timer = timer_of(save_secs=save_secs, save_steps=save_steps)
        self._goes_by_time = save_secs is not None
        if not checkpoint_basename or Path(checkpoint_basename).name != checkpoint_basename:
            raise ValueError(
                f"checkpoint_basename={checkpoint_basename!r} is not a plain file name. Pass one "
                'such as "model.ckpt", and choose the folder with checkpoint_dir.'
            )
        self._basename = checkpoint_basename
        self._listeners = SaverListeners(listeners)
        if best not in ("min", "max"):
            raise ValueError(f'best={best!r} is not "min" or "max".')
        if best == "max" and keep_best is None:
            raise ValueError(
                'best="max" needs keep_best= to name the metric, such as keep_best="eval/acc".'
            )
        checked_text("keep_best", keep_best)
        self._key = None if keep_best is None else curve_key(keep_best, Scope())
        self._sign = None if keep_best is None else 1 if best == "min" else -1
        if keep_last is None and keep_best is not None:
            keep_last = 1
        self._keep_last = None if keep_last is None else checked_steps("keep_last", keep_last)
        self._upload = checked_flag("upload", upload)
        self._extra = dict(extra or {})
        for name, part in self._extra.items():
            if name in ("model", "optimizers", "callbacks") or not hasattr(part, "state_dict"):
                raise ValueError(
                    f"extra[{name!r}] cannot be saved. Each entry needs a state_dict() method, "
                    "and a name other than model, optimizers or callbacks."
                )
        self._files: CheckpointFiles | None = None
        self._fit: str | None = None
        self._saved: int | None = None  # The last step at whose end a save was tried.
        self._saved_between_steps: int | None = None
        self._failure: str | None = None  # That of the last save.
        self._scores: dict[int, float] = {}
        self.last_path: Path | None = None
        self.best_path: Path | None = None
        data_workers.prepare()

    @staticmethod
    def latest(dir: str | os.PathLike[str]) -> Path | None:
        """The newest whole checkpoint that a `CheckpointSaver` has written there, if any."""
        return newest_in(Path(checked_folder("dir", dir)))

    @property
    def observes_rows(self) -> bool:
        return self._key is not None and self.running_fit.progress.training

    def begin_observing(self) -> None:
        self._scores = {}

    def observe_rows(self, rows: Rows) -> None:
        steps, values = rows.curve(self._key or "")
        self._scores.update(zip(steps.tolist(), values.tolist(), strict=True))

    def on_train_begin(self, logs: Logs | None = None) -> None:
        fit = self.running_fit
        step, host = fit.progress.step, fit.host
        if self._scaffold is not None:  # It may be filled in after the hook is made.
            self._saver = checked_saver("scaffold.saver", self._scaffold.saver)
        if self._saver is None:
            if self.loop.model is None:
                raise ValueError(f"CheckpointSaver {NO_MODEL}")
            check_that_it_saves_all(fit)
        if self._extra and host.always_ends:
            self.warn_once(
                f"does not save the objects in extra=, because {host.label} writes checkpoints in "
                "its own format. Save them yourself, or leave extra= out."
            )
        self._topic = fit.actions.add(self._save_at_the_steps_end)
        saves = Saves(self._save_at_the_steps_end, self._save_between_steps)
        fit.preemption.save_first(saves, self._grace_seconds)
        if self._limit is not None:
            self._limit.begin()
        self._saved = self._saved_between_steps = self._failure = None
        self.last_path = self.best_path = None
        if self.loop.rank == 0:
            resumed = self._fit if step else None
            self._files = files = CheckpointFiles(self._folder, self._basename, resumed, step)
            self._fit = files.fit
            fit.call_at_close(lambda: self._close(fit, files, step))
            fit.preemption.last_words.append(lambda: self._tell_of_lost_steps(fit, files, step))
        self._listeners.tell("begin")
        if step:  # It has just been loaded, and a host may not have restored all of it yet.
            self._timer.update_last_triggered_step(step)
        else:
            fit.actions.ask_for(self._topic, every_rank_asks=True)

    def on_update(self) -> None:
        loop = self.loop
        if self._limit is not None and self._limit.is_near_after_a_step():
            self.running_fit.preemption.time_is_up()
        # Clocks differ, so rank 0's decides, and the others agree.
        if not (self._goes_by_time and loop.rank) and self._timer.should_trigger_for_step(
            loop.step
        ):
            self.running_fit.actions.ask_for(self._topic, every_rank_asks=not self._goes_by_time)

    def on_eval_end(self, logs: Logs | None = None) -> None:
        if self._key and is_evaluation_key(self._key) and self.running_fit.progress.training:
            self.running_fit.actions.ask_for(self._topic, every_rank_asks=True)

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self.running_fit.host.updates_between_steps and self._saved == self.loop.step:
            self._saved = None  # That checkpoint lacks the last update.
            if self._files is not None:
                self._files.keep_if_scored(self.loop.step)
        if self._failure is not None:  # This is the last chance.
            self._saved = None
        self._save_at_the_steps_end()
        try:
            self._prune()
            if self._files is not None:
                self._files.note_end(self.loop.step)
        except OSError as error:
            self.warn_once(
                f"could not delete old checkpoints or update its list of them in {self._folder} "
                f"({describe(error)}). Check that folder's disk and permissions."
            )
        if self._key and self.best_path is None and self._files is not None:
            self.warn_once(
                f"found no finite {self._key!r} at any checkpoint's step, so there is no best "
                "checkpoint. Check that keep_best= names a key that is logged at those steps."
            )
        self._listeners.tell("end", self.loop.step)

    def state_dict(self) -> dict[str, Any]:
        return {"version": 1, "fit": self._fit}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._fit = state_dict["fit"]

    def _save_at_the_steps_end(self) -> None:
        step = self.loop.step
        if self._saved == step:
            if self._key:
                with contextlib.suppress(OSError):  # The next save reports it.
                    self._prune()
            return
        if step == 0 or self._timer.should_trigger_for_step(step) or self._goes_by_time:
            self._timer.update_last_triggered_step(step)
        self._saved = step
        self._save(step)

    def _save_between_steps(self, is_alone: bool) -> None:
        """In case no further step ends. It takes the place of no other save."""
        step = self.loop.step
        if is_alone and self.loop.world_size > 1:
            has_own_code = self._saver is not None or self._listeners
            if has_own_code or not can_save_alone(self.running_fit):
                return
        if step not in (self._saved, self._saved_between_steps):
            self._saved_between_steps = step
            self._save(step)

    def _save(self, step: int) -> None:
        fit = self.running_fit
        with fit.preemption.saving():
            self._listeners.tell("before_save", step)
            try:
                with fit.timeline.doing(SAVING):
                    started = clock.now()
                    self._write(step)
                    if self._limit is not None:
                        self._limit.note_save(clock.now() - started)
            except (OSError, RuntimeError) as error:
                is_news, self._failure = self._failure is None, describe(error)
                if self.loop.world_size > 1:  # The other ranks may be waiting for this one.
                    raise
                if is_news:
                    fit.warn_once(
                        (id(self), step),
                        f"CheckpointSaver could not save step {step} in {self._folder} "
                        f"({self._failure}). Training goes on, and it tries again when the next "
                        "checkpoint is due.",
                    )
                return
            self._failure = None
            if any(self._listeners.tell("after_save", step)):
                self.loop.request_stop()

    def _write(self, step: int) -> None:
        fit, name, files = self.running_fit, f"{self._basename}-{step}", self._files
        if self._saver is None:
            paths = save_through_a_draft(fit, self._extra, self._folder, name, files)
        else:
            paths = save_with(fit, self._saver, self._folder, name, files)
        if paths:
            self.last_path = paths[0]
            self._prune()
            if self._upload and fit.writes:
                self.log_at(step, {self._basename: Upload(paths)})
        elif self._upload or self._keep_last:
            self.warn_once(
                f"found nothing at {self._folder / name} after saver.save(), so keep_last=, "
                "keep_best= and upload= do not work for that checkpoint. Write to the path that "
                "save() is given."
            )

    def _close(self, fit: Fit, files: CheckpointFiles, first_step: int) -> None:
        files.close()
        if self._failure is not None or isinstance(fit.outcome, Preempted):
            self._tell_of_lost_steps(fit, files, first_step)

    def _tell_of_lost_steps(self, fit: Fit, files: CheckpointFiles, first_step: int) -> None:
        step, good = fit.progress.step, files.newest()
        is_saved = step == first_step or (step == self._saved and good is None)  # Elsewhere.
        if (good is not None and good.step == step) or (is_saved and self._failure is None):
            return
        cause = "the job was pre-empted before a save ended"
        cause = cause if self._failure is None else f"the last save failed ({self._failure})"
        last = "This training has no good checkpoint there."
        if good is not None:
            last = f"The last good one is {self._folder / good.files[0]}, of step {good.step}."
        fit.warn_once(
            (id(self), "lost"),
            f"CheckpointSaver has no checkpoint of step {step} in {self._folder}, because {cause}. "
            f"{last}",
        )

    def _prune(self) -> None:
        if self._files is None:
            return
        if self._key:
            self.running_fit.settle()
        scores = dict(self._scores)
        self._files.prune(scores, self._keep_last, self._sign)
        self.best_path = self._files.best(self._sign) if self._sign else None
        for step in scores:
            if step < self.loop.step:
                del self._scores[step]
