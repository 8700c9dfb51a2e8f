"""What the training thread hands over for each batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..._utils.handed_out import HandedOut
from ..._utils.tensors.scalars import is_tensor
from ...values.arrays import Snapshot
from ..parameters import local_part
from .layers import Probe


class Numbers:
    """Tensors of one value, on their way from their devices."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._count = len(tensors)
        self._parts: list[tuple[slice | list[int], Snapshot]] = []
        devices = {tensor.get_device() for tensor in tensors}
        for device in devices:
            places: slice | list[int] = slice(None)
            own = tensors
            if len(devices) > 1:
                places = [at for at, tensor in enumerate(tensors) if tensor.get_device() == device]
                own = [tensors[at] for at in places]
            self._parts.append((places, Snapshot(torch.stack(list(own)))))

    def wait(self) -> NDArray[np.float64]:
        values = np.zeros(self._count)
        for places, snapshot in self._parts:
            values[places] = snapshot.wait()
        return values


class Figure:
    """One number of any library, or none."""

    def __init__(self, value: Any) -> None:
        is_plain = value is None or isinstance(value, int | float)
        self._value = (
            value if is_plain else Snapshot(local_part(value) if is_tensor(value) else value)
        )

    def wait(self) -> float | None:
        value = self._value.wait() if isinstance(self._value, Snapshot) else self._value
        return None if value is None else float(np.mean(value))


class AllFinite(Figure):
    """One if every tensor is finite, and else zero."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._numbers = Numbers(tensors)

    def wait(self) -> float:
        numbers = self._numbers.wait()
        return float(len(numbers) and np.isfinite(numbers).all())


@dataclass
class KeptBatch:
    """`is_whole` is False for the model's inputs alone. `content` is None past the memory's cap."""

    content: Any
    size: int
    is_whole: bool
    first_probe: int
    candidates: Sequence[HandedOut]


@dataclass
class Update:
    """Each parameter's gradient norm, and whether that gradient counts.

    Attributes:
        skips: For each parameter whose optimizer was called, a figure that is not zero if the
            optimizer itself has skipped the step, as a fused one does for a gradient scaler.
        unclipped_norm: Of all gradients, if the loop has reported it.
    """

    parameters: Sequence[str]
    gradients: Numbers
    skips: dict[str, Figure]
    lr: Figure
    unclipped_norm: Figure

    def bad_parameters(self, norms: NDArray[np.float64]) -> list[str]:
        """None for a step that a gradient scaler has skipped."""
        found = zip(self.parameters, np.isfinite(norms), strict=True)
        bad = [name for name, is_sound in found if not is_sound and name in self.skips]
        return [name for name in bad if not self.skips[name].wait()]


@dataclass
class Record:
    """One micro-batch. A model that is called several times in it has a batch for each."""

    step: int
    probes: list[Probe]
    extremes: Numbers
    loss: Figure
    batches: list[KeptBatch] = field(default_factory=list)
    update: Update | None = None

    @property
    def size(self) -> int:
        return sum(batch.size for batch in self.batches)

    def batch_of(self, place: int | None) -> KeptBatch | None:
        """The one in which this probe was."""
        before = [one for one in self.batches if place is None or one.first_probe <= place]
        return (before or self.batches or [None])[-1]  # type: ignore[list-item]
