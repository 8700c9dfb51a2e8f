"""`current_trial`."""

from .._utils.problems import describe, warn
from ..runs.trial import Trial
from .hydra import hydra_trial
from .optuna import optuna_trial
from .ray import ray_trial
from .wandb import wandb_trial

# Where one sweep runs inside another, the earlier one here is the inner one.
_FINDERS = {"Optuna": optuna_trial, "Ray Tune": ray_trial, "W&B": wandb_trial, "Hydra": hydra_trial}


def current_trial() -> Trial | None:
    """The trial in which the caller runs. No library of sweeps is imported to find it."""
    for label, find in _FINDERS.items():
        try:
            if (trial := find()) is not None:
                return trial
        except Exception as error:  # Another version's insides, or a study's database.
            warn(
                f"{label}'s trial could not be read ({describe(error)}), so the run lacks its "
                "parameters and its group. Pass the parameters to callbacks.log_config()."
            )
    return None
