"""`self.log`'s values by the public route, for a Lightning whose private parts have changed."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import TYPE_CHECKING, Any

from .epoch_so_far import Parts
from .results import Origin, Share, StepValues

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

_LOADER_SUFFIX = re.compile(r"/dataloader_idx_(\d+)$")


class PublicLogged:
    """As `Logged`, but it may wait for the device, and sees what comes after our hooks late."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._seen: dict[str, Any] = {}

    def close(self) -> None:
        pass

    def begin_epoch(self) -> None:
        pass

    def of_batch(self, training: bool) -> StepValues:
        return {Origin("a step", "mean"): self._fresh("_step", None, any_loader=True)}

    def of_epoch(self) -> dict[str, Any]:
        return {}

    def take_of_epoch(self, resumed: Container[str]) -> dict[str, tuple[str, Any]]:
        return {name: (name, value) for name, value in self._fresh("_epoch", None).items()}

    def epoch_so_far(self) -> Parts:
        return {}

    def of_evaluation(self, loader: int | None) -> dict[str, Any]:
        return self._fresh("_epoch", loader)

    def shares(self, loader: int | None) -> dict[str, Share]:
        return {}

    def _fresh(self, suffix: str, loader: int | None, any_loader: bool = False) -> dict[str, Any]:
        found = {}
        for key, value in self._trainer.logged_metrics.items():
            match = _LOADER_SUFFIX.search(key)
            if not any_loader and loader != (int(match[1]) if match else None):
                continue
            # Each read gives new tensor objects, but a stale one shares the old memory.
            if key not in self._seen or self._seen[key].data_ptr() != value.data_ptr():
                self._seen[key] = value
                found[_LOADER_SUFFIX.sub("", key).removesuffix(suffix)] = value
        return found
