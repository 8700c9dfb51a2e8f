"""What a `step=` that is given to the logger means: the step under way, or one of the caller's."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ..._utils.problems import Reporter
from ...values.scalars.points import FIRST_EVALUATION
from .private import LOGGERS_STEP

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

_MOVED = (
    "{key!r} has two points at step {step}. Its first steps were equal to the trainer's "
    "global_step, so they joined the step under way, which is one later. Its later steps are "
    "others, and are written as they are given. Log it with no step, or count its steps from 1."
)


class GivenSteps:
    """Only the numbers decide. Once a key has had a step of its own, all its steps are."""

    def __init__(self) -> None:
        self._own: set[str] = set()
        self._joined: dict[str, range] = {}  # The steps that a key got in place of those given.
        self._reporter = Reporter()

    def checked(self, step: Any, names: Iterable[str]) -> int | None:
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            if step is None or 0 <= (step := int(step)) < FIRST_EVALUATION:
                return step  # type: ignore[no-any-return]
        for name in names:
            self._reporter.report(
                ("step", name),
                f"{name!r} is written at the current step, because step={step!r} is not valid. "
                f"Pass a whole number from 0 to {FIRST_EVALUATION - 1:,}.",
            )
        return None

    def own_step(
        self, key: str, step: int, trainer: Trainer | None, in_training_batch: bool
    ) -> int | None:
        """None if the value joins the step under way."""
        if trainer is None or step not in (trainer.global_step, LOGGERS_STEP.read(trainer)):
            self._own.add(key)
        joined = self._joined.get(key, range(0))
        if key not in self._own:
            if in_training_batch and step:  # A value at step 0 waits in `FirstValues`.
                self._joined[key] = range(joined.start or step + 1, step + 2)
            return None
        if step in joined:  # A counter of its own could not be told from the trainer's until now.
            self._reporter.report(("moved", key), _MOVED.format(key=key, step=step))
        return step
