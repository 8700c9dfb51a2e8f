"""`TensorBoardCallback`."""

import os

from ..writers.tensorboard import TensorBoardBackend
from .destination import Destination, Patterns, check_inside, checked_store, checked_text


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
        *,
        every: int | str | None = None,
        include: Patterns = None,
        exclude: Patterns = None,
        config: object = None,
        mode: str | None = None,
        continue_run: str | bool | None = None,
        strict: bool = False,
        close_timeout: float = 60,
    ) -> None:
        check_inside("log_dir", name=checked_text("name", name), continue_run=continue_run)
        super().__init__(
            TensorBoardBackend(checked_store("log_dir", log_dir), name),
            every=every,
            include=include,
            exclude=exclude,
            config=config,
            mode=mode,
            continue_run=continue_run,
            strict=strict,
            close_timeout=close_timeout,
        )
