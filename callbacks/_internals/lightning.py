"""What Lightning and Fabric have no public call for. `self.log` has a module of its own."""

from typing import Any


def logs_hyperparameters(owner: Any) -> bool:
    """What `save_hyperparameters(logger=...)` was told."""
    return bool(getattr(owner, "_log_hyperparams", False))


def fabric_callbacks(fabric: Any) -> list[Any]:
    return list(fabric._callbacks)
