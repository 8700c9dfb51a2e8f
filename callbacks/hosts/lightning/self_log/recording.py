"""Records what `self.log` was given, each value at its step."""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Mapping
from typing import TYPE_CHECKING, Any

from ....hooks.hooks import Hooks
from .epoch_so_far import Parts, combined
from .logged_metrics import PublicLogged
from .private import FAST_PATH, verify_fast_path, verify_reading
from .results import Logged, Origin, Share

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

_SOURCE = "self.log"
SWITCH = "CALLBACKS_FAST_LOG"
_NOT_SAVED = (
    "{0!r} has no value for the epoch in which training resumed, because the checkpoint lacks the "
    "state of its metric object. In one process, the metric's persistent(True) puts it there."
)


class SelfLog:
    """The module's hooks and later callbacks' run after ours, and may still log."""

    def __init__(self, trainer: Trainer, hooks: Hooks) -> None:
        self._hooks = hooks
        # The batch or the epoch whose hook we have had, while others may still log in theirs.
        self._ended_batch: tuple[Any] | None = None  # With its size.
        self._ended_eval_batch: dict[str, Any] | None = None  # With its values so far.
        self._ended_epoch: Container[str] | None = None
        self._late: list[tuple[Origin, dict[str, Any]]] = []
        self._earlier: Parts = {}  # Of this epoch, from before the checkpoint.
        self._logged: Logged | PublicLogged
        if verify_reading(trainer):
            self._logged = Logged(trainer, self._finish_batch, self._finish_epoch)
            self.catch_up: Callable[[], None] = lambda: None
            _speed_up(self._logged, trainer)
        else:
            self._logged, self.catch_up = PublicLogged(trainer), self._finish_epoch

    @property
    def is_ending_an_epoch(self) -> bool:
        return self._ended_epoch is not None

    def close(self) -> None:
        self._logged.close()

    def end_batch(self, training: bool, size: Any) -> tuple[dict[str, Any], Any]:
        """Returns the values so far, and the `batch_size` that came with any of them."""
        shown: dict[str, Any] = {}
        given_size = None
        for (hook, reduce, weight), values in self._logged.of_batch(training).items():
            shown |= values
            given_size = weight if given_size is None else given_size
            if training:
                self._hooks.report(values, f"{_SOURCE} in {hook}", reduce=reduce, weight=weight)
        if training:
            self._ended_batch = (size,)
        else:
            self._ended_eval_batch = dict(shown)
        return shown, given_size

    def of_epoch(self) -> dict[str, Any]:
        return self._logged.of_epoch() if self._hooks.wants("on_epoch_end") else {}

    def end_epoch(self, replaced: Container[str]) -> None:
        """`replaced` are the names whose values our callbacks' hooks have changed."""
        self._ended_epoch = replaced
        self._logged.begin_epoch()

    def go_on_from(self, saved: Mapping[str, Any]) -> None:
        """For a fit that resumes inside an epoch."""
        self._earlier = combined([saved])

    def epoch_so_far(self) -> dict[str, list[Any]]:
        """For a checkpoint. Rank 0's covers all ranks."""
        if (fit := self._hooks.fit) is None or not self._hooks.wants():
            return {}
        own = self._logged.epoch_so_far()
        earlier = {key: part for key, part in self._earlier.items() if not _is_repeated(key, own)}
        parts = combined([earlier, *fit.gather(own)])
        return {key: list(part) for key, part in parts.items()}

    def take_all_so_far(self) -> None:
        """For a checkpoint, which Lightning saves inside the hooks of the batch or the epoch."""
        if self._ended_batch is not None:
            self._take_late_step_values(*self._ended_batch, more_follows=True)
        if self._ended_epoch is not None:
            self._take_epoch_values(self._ended_epoch)
            self._hooks.finish_epoch(more_follows=True)

    def of_evaluation(self, loader: int | None) -> tuple[dict[str, Any], dict[str, Any]]:
        """Records this rank's shares. Returns the other results, and those that it has recorded."""
        results = self._logged.of_evaluation(loader)
        shares = self._logged.shares(loader) if self._hooks.wants() else {}
        for name, share in shares.items():
            self._report_result(name, share)
        others = {name: value for name, value in results.items() if name not in shares}
        return others, {name: results[name] for name in shares}

    def _finish_batch(self) -> None:
        if self._ended_batch is not None and not self._hooks.progress.evaluating:
            (size,), self._ended_batch = self._ended_batch, None
            return self._take_late_step_values(size)
        values, self._ended_eval_batch = self._ended_eval_batch, None
        late = self._logged.of_batch(training=False)
        if values is not None:  # Otherwise it is the sanity check, or another's evaluation.
            values |= {name: value for part in late.values() for name, value in part.items()}
            if values:
                self._hooks.report(values, _SOURCE, to="last batch")

    def _take_late_step_values(self, size: Any, more_follows: bool = False) -> None:
        """A key's micro-batches go on together, since the step may be written at any moment."""
        late = self._logged.of_batch(training=True)
        if not (late or self._late):
            return
        for (hook, reduce, weight), values in late.items():
            self._late.append((Origin(hook, reduce, size if weight is None else weight), values))
        if self._hooks.progress.batches_without_update:
            return
        complete = {name for values in late.values() for name in values}
        for (hook, reduce, weight), values in self._late:
            ready = {n: values.pop(n) for n in list(values) if n in complete or not more_follows}
            source = f"{_SOURCE} in {hook}"
            self._hooks.report(ready, source, reduce=reduce, weight=weight, to="last batch")
        self._late = [entry for entry in self._late if entry[1]]

    def _finish_epoch(self) -> None:
        if (replaced := self._ended_epoch) is not None and not self._hooks.progress.evaluating:
            self._ended_epoch = None
            self._take_epoch_values(replaced)
            self._hooks.finish_epoch()
            self._hooks.finish_step()

    def _take_epoch_values(self, replaced: Container[str]) -> None:
        if (fit := self._hooks.fit) is None or not self._hooks.wants():
            return
        earlier, self._earlier = self._earlier, {}
        own, unknown = self._logged.take_of_epoch(earlier), set()
        names = {name: key for key, (name, _) in own.items()}
        for key, (name, value, reduce, weight) in earlier.items():
            if name in replaced or names.get(name, key) != key or _is_repeated(key, own):
                continue
            if value is None:
                unknown.add(name)
                fit.warn_once((_NOT_SAVED, name), _NOT_SAVED.format(name))
            elif fit.rank == 0:
                self._report_result(name, Share(value, reduce, weight))
        for name, value in own.values():
            if name not in replaced and name not in unknown:
                self._report_result(
                    name, value if isinstance(value, Share) else Share(value, "mean", 1)
                )

    def _report_result(self, name: str, share: Share) -> None:
        value, reduce, weight = share
        self._hooks.report({name: value}, _SOURCE, reduce=reduce, weight=weight, to="result")


def _is_repeated(key: str, logged: Container[str]) -> bool:
    """Whether the resumed fit has run that start hook again."""
    return key in logged and key.startswith(("on_train_start.", "on_train_epoch_start."))


def _speed_up(logged: Logged, trainer: Trainer) -> None:
    if os.environ.get(SWITCH, "").strip().lower() in ("0", "false", "off", "no"):
        return
    try:
        if verify_fast_path(trainer):
            logged.speed_up(trainer)
    except Exception as error:
        FAST_PATH.fail(error)
