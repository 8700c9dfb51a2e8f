"""The callback that writes a run to TensorBoard's event files."""

import os

from typing_extensions import Unpack

from ..._utils.arguments import check_inside, checked_store, checked_text
from ..destination import Destination, Options
from ..shared.paths import lasting_path
from .backend import TensorBoardBackend


class TensorBoardCallback(Destination):
    """Writes every step to TensorBoard event files, and hyperparameters to the HParams tab.

    Args:
        log_dir: The folder to give to `tensorboard --logdir`, or an fsspec URL.
        name: The run's folder in it. By default it is made from the start time and a short id.
            A name that is taken gets a suffix.

    The other keywords are those of every destination: see docs/destinations.md.

    Example:
        TensorBoardCallback("runs", name="baseline", every=10)
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] = "runs",
        name: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        continued = options.get("continue_run")
        check_inside("log_dir", name=checked_text("name", name), continue_run=continued)
        folder = checked_store("log_dir", lasting_path(log_dir))
        super().__init__(TensorBoardBackend(folder, name), **options)
