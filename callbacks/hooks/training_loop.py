"""What the driver and the monitors may ask of a fit loop."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


class Host:
    """The base of the adapters in `hosts/`."""

    label: str
    # Our hooks that this host cannot serve, each with the reason and the way out.
    lacks: Mapping[str, str] = {}
    # Whether `on_train_end` always comes unless the fit has died.
    always_ends = True
    # Whether an epoch's last values come after `on_epoch_end`. It then marks the end itself.
    logs_after_epochs = False

    def is_alive(self) -> bool:
        """False once its fit has died without a word."""
        return True

    def catch_up(self) -> None:
        """Hands over what it still holds of a fit that has died."""

    def prepare_model(self) -> None:
        """Called before a callback looks at the model."""

    def request_stop(self) -> None:
        """Called once a callback has asked to stop."""

    def has_more_sets(self) -> bool:
        """Whether another dataset's evaluation follows the one that ends."""
        return False

    def current_batch(self) -> Any:
        """The training batch under way, where the host shows it."""
        return None

    def save_checkpoint(self, path: Path) -> bool:
        """Writes files whose names start with `path`'s. False if the host has no format."""
        return False
