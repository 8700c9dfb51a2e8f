"""What `DivergenceMonitor` has found."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

_STEPS_SHOWN, _INDICES_SHOWN = 8, 32


class StepFigures(NamedTuple):
    """None where the loop does not show it."""

    step: int
    loss: float | None
    grad_norm: float | None
    lr: float | None


@dataclass(frozen=True)
class Divergence:
    """One finding. As text, it is what the alert and the failure report say.

    Attributes:
        kind: Whether the loss was NaN or inf, a gradient was, or the loss spiked.
        layer: The module's name in the model, or None if no module was seen to go bad.
        batch_path: A file for `torch.load(path, weights_only=True)`, or None if none was kept.
        indices: With a `Pipeline`, the batch's examples by their index in its source. With a
            `Mix`, each is a pair of the dataset's number and the index.
        history: The steps up to this one, oldest first.
        cause: A sentence on where it began.
    """

    kind: Literal["loss", "gradient", "spike"]
    step: int
    rank: int
    layer: str | None
    batch_path: Path | None
    indices: list[Any] | None
    history: list[StepFigures]
    cause: str

    def __str__(self) -> str:
        lines = [self.cause]
        if self.batch_path is not None:
            lines.append(f"Its batch is in {self.batch_path}")
        if self.indices is not None:
            more = " and more" * (len(self.indices) > _INDICES_SHOWN)
            lines.append(f"Its examples are {self.indices[:_INDICES_SHOWN]}{more}")
        for step, *figures in self.history[-_STEPS_SHOWN:]:
            named = zip(StepFigures._fields[1:], figures, strict=True)
            cells = (f"{name}={figure:.4g}" for name, figure in named if figure is not None)
            lines.append(f"  step {step}: {'  '.join(cells)}")
        return "\n".join(lines)
