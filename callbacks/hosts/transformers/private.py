"""What transformers' `Trainer` has no public call for."""

from typing import Any


def save_checkpoint(trainer: Any) -> None:
    trainer._save_checkpoint(trainer.model_wrapped, None)


def trial_folder(trainer: Any) -> str:
    return str(trainer._get_output_dir(trial=trainer._trial))
