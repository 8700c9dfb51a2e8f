"""One run of Lightning's validation or test loop, as an evaluation for each of its datasets."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ...hooks.hooks import Hooks
from ...values.keys import BATCH_SIZE
from .self_log.recording import SelfLog

if TYPE_CHECKING:
    from lightning.pytorch import Trainer


class EvaluationLoop:
    """With several datasets, what belongs to none of them is an evaluation of which no callback
    hears.

    Attributes:
        has_had_last_batch: Whether its results are complete.
    """

    def __init__(self, trainer: Trainer, hooks: Hooks, self_log: SelfLog, phase: str) -> None:
        self._trainer, self._hooks, self._self_log, self._phase = trainer, hooks, self_log, phase
        is_test = phase == "test"
        self._batch_counts = list(trainer.num_test_batches if is_test else trainer.num_val_batches)
        self._loader: int | None = None
        self._is_announced = self.has_had_last_batch = False

    def begin(self) -> None:
        self._begin_dataset(None, announce=len(self._batch_counts) == 1)

    def begin_batch(self, loader: int | None) -> None:
        if loader != self._loader or not self._is_announced:
            self._end_dataset()
            self._begin_dataset(loader)

    def end_batches(self) -> None:
        """What the module logs next is about all of its datasets, not about the last one."""
        self.has_had_last_batch = True
        if self._loader is not None:
            self._end_dataset()
            self._begin_dataset(None, announce=False)

    def end(self) -> None:
        logs, shown = self._results_of(None)
        self._hooks.on_eval_end(logs, shown=shown)

    def _begin_dataset(self, loader: int | None, announce: bool = True) -> None:
        counts, module = self._batch_counts, self._trainer.lightning_module
        steps = max(counts, default=math.inf) if loader is None else counts[loader]
        logs: dict[str, Any] = {"phase": self._phase}
        if math.isfinite(steps):
            logs["steps"] = int(steps)
        if (metrics := getattr(module, "fit_callbacks_metrics", None)) is not None:
            logs["metrics"] = list(metrics)
        if loader is not None:
            logs["name"] = self._dataset_name(loader)
        self._loader, self._is_announced = loader, announce
        self._hooks.on_eval_begin(logs, announce=announce)

    def _end_dataset(self) -> None:
        logs, shown = ({}, {}) if self._loader is None else self._results_of(self._loader)
        self._hooks.on_eval_end(logs, shown=shown, more_follows=True)

    def _results_of(self, loader: int | None) -> tuple[dict[str, Any], dict[str, Any]]:
        logs, shown = self._self_log.of_evaluation(loader)
        # As they are, these would pass for the host's own loss, and for a weight.
        renamed = {name: f"{self._phase}/{name}" for name in ("loss", BATCH_SIZE)}
        return {renamed.get(name, name): value for name, value in logs.items()}, shown

    def _dataset_name(self, loader: int) -> str:
        trainer = self._trainer
        loaders = trainer.test_dataloaders if self._phase == "test" else trainer.val_dataloaders
        if isinstance(loaders, Mapping) and len(loaders) == len(self._batch_counts):
            return str(list(loaders)[loader])
        return str(loader)
