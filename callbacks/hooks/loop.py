"""What a callback sees of the running loop, the same in every host."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._utils.keys import REDUCTIONS
from .._utils.uncompiled import uncompiled
from ..pipeline.progress import Progress
from ..pipeline.ranks.agreement import Agreement
from .training_loop import Host

STOP = "stop"
Logger = Callable[[Mapping[str, Any], str, Any], None]


class Loop:
    """A callback's `self.loop`.

    Attributes:
        optimizers: The model's optimizers.
        rank: This process's global rank.
        world_size: The number of processes.
    """

    def __init__(self, progress: Progress, logger: Logger | None = None) -> None:
        self._model: Any = None
        self.optimizers: Sequence[Any] = ()
        self.rank = 0
        self.world_size = 1
        self._progress = progress
        self._logger = logger
        self._stop_requested = False
        self._host: Host | None = None
        self._agreement: Agreement | None = None

    @property
    def model(self) -> Any:
        """The model being trained or evaluated, or None where the loop did not say."""
        if self._host is not None:
            self._host.prepare_model()
        return self._model

    @model.setter
    def model(self, model: Any) -> None:
        self._model = model

    @property
    def step(self) -> int:
        """The number of optimizer updates completed."""
        return self._progress.step

    @property
    def epoch(self) -> int:
        """The current epoch, from 0."""
        return self._progress.epoch

    @property
    def stop_requested(self) -> bool:
        """Whether the fit is to stop now. A hand-written loop checks this."""
        return self._stop_requested

    @uncompiled
    def log(self, values: Mapping[str, Any], *, reduce: str = "mean", weight: Any = None) -> None:
        """Logs values, as `callbacks.log` does."""
        check_log_arguments(values, reduce)
        if self._logger is not None:
            self._logger(values, reduce, weight)

    def request_stop(self) -> None:
        """Asks the host to end the fit, in good order, as soon as it can.

        With several processes any rank may ask, and all stop at the end of the same step.
        """
        if self._agreement is None:
            self._stop()
        else:
            self._agreement.wish(STOP)

    def _stop(self) -> None:
        self._stop_requested = True
        if self._host is not None:
            self._host.request_stop()


def check_log_arguments(values: object, reduce: str) -> None:
    if reduce not in REDUCTIONS:
        raise ValueError(f"reduce={reduce!r} is not known. Use one of {', '.join(REDUCTIONS)}.")
    if type(values) is not dict and not isinstance(values, Mapping):
        raise TypeError(
            f"log() takes a dict, and got a {type(values).__name__}. "
            'Give each value a name, as in log({"loss": loss}).'
        )
