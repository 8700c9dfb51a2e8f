"""What a module and its datamodule have given to `save_hyperparameters`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .private import logs_hyperparameters

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

# LightningCLI adds these for its own use.
NOT_HYPERPARAMETERS = ("_class_path", "_instantiator")


def saved_hyperparameters(trainer: Trainer, attribute: str = "hparams") -> dict[str, Any]:
    """Those that are meant for loggers. `hparams_initial` has them as they were at first."""
    found: dict[str, Any] = {}
    if getattr(trainer, "enable_autolog_hparams", True):
        for owner in (getattr(trainer, "datamodule", None), trainer.lightning_module):
            if logs_hyperparameters(owner):
                found |= getattr(owner, attribute)
    return {name: value for name, value in found.items() if name not in NOT_HYPERPARAMETERS}
