"""Mends how Lightning resumes from a checkpoint that it saved at an epoch's end."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from .pipeline import Pipeline


class RestorePipeline(Callback):
    """A Lightning callback for a fit on a `Pipeline`. `Model.fit` adds it by itself.

    Without `max_steps`, Lightning ignores the loader's state in such a checkpoint. With it,
    Lightning keeps the finished epoch's count of batches, and so spends an epoch on next to none.
    """

    def __init__(self) -> None:
        self._states: list[Any] = []

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        fit_loop = checkpoint.get("loops", {}).get("fit_loop")
        if not fit_loop or trainer.state.fn != "fit":
            return
        self._states = fit_loop["state_dict"].get("combined_loader", [])
        epochs, batches = fit_loop["epoch_progress"]["total"], fit_loop["epoch_loop.batch_progress"]
        if batches["is_last_batch"] and epochs["processed"] == epochs["started"]:
            batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        states, self._states = self._states, []
        if states and isinstance(trainer.train_dataloader, Pipeline):
            trainer.train_dataloader.load_state_dict(states[0])
