"""What a callback sees of the running loop, the same in every host."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from .._utils.tensors.uncompiled import uncompiled
from ..metrics.progress import Progress
from ..values.keys import REDUCTIONS
from .training_loop import HandWritten, TrainingLoop


class _Source(Protocol):
    host: TrainingLoop
    progress: Progress
    fit: Any

    def log(self, values: Mapping[str, Any], reduce: str, weight: Any) -> None: ...


class _NoFit:
    def __init__(self, step: int, epoch: int) -> None:
        self.host: TrainingLoop = HandWritten()
        self.progress, self.fit = Progress(step, epoch), None

    def log(self, values: Mapping[str, Any], reduce: str, weight: Any) -> None:
        pass


class Loop:
    """A callback's `self.loop`."""

    def __init__(self, source: _Source) -> None:
        self._source = source

    @property
    def model(self) -> Any:
        """The model being trained or evaluated, or None where the loop did not say."""
        self._source.host.prepare_model()
        return self._source.host.model

    @model.setter
    def model(self, model: Any) -> None:
        self._source.host.describe(model=model)

    @property
    def optimizers(self) -> Sequence[Any]:
        """The model's optimizers."""
        return self._source.host.optimizers

    @optimizers.setter
    def optimizers(self, optimizers: Sequence[Any]) -> None:
        self._source.host.describe(optimizer=tuple(optimizers))

    @property
    def rank(self) -> int:
        """This process's global rank."""
        return self._ranks()[0]

    @property
    def world_size(self) -> int:
        """The number of processes."""
        return self._ranks()[1]

    @property
    def step(self) -> int:
        """The number of optimizer updates completed."""
        return self._source.progress.step

    @property
    def epoch(self) -> int:
        """The current epoch, from 0."""
        return self._source.progress.epoch

    @property
    def stop_requested(self) -> bool:
        """Whether the fit is to stop now. A hand-written loop checks this."""
        return self._source.progress.stop_requested

    @uncompiled
    def log(self, values: Mapping[str, Any], *, reduce: str = "mean", weight: Any = None) -> None:
        """Logs values, as `callbacks.log` does."""
        check_log_arguments(values, reduce)
        self._source.log(values, reduce, weight)

    def request_stop(self) -> None:
        """Asks the host to end the fit, in good order, as soon as it can.

        With several processes any rank may ask, and all stop at the end of the same step.
        """
        if (fit := self._source.fit) is not None:
            fit.request_stop()
        else:
            self._source.progress.stop()
            self._source.host.request_stop()

    def _ranks(self) -> tuple[int, int]:
        fit = self._source.fit
        return self._source.host.ranks() if fit is None else (fit.rank, fit.world_size)


def idle_loop(step: int, epoch: int) -> Loop:
    return Loop(_NoFit(step, epoch))


def check_log_arguments(values: object, reduce: str) -> None:
    if reduce not in REDUCTIONS:
        raise ValueError(f"reduce={reduce!r} is not known. Use one of {', '.join(REDUCTIONS)}.")
    if type(values) is not dict and not isinstance(values, Mapping):
        raise TypeError(
            f"log() takes a dict, and got a {type(values).__name__}. "
            'Give each value a name, as in log({"loss": loss}).'
        )
