"""Where the time to make a batch goes."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from .transforms import Step

T = TypeVar("T")


def stage_names(steps: Sequence[Step]) -> list[str]:
    return ["source", *(step.name for step in steps), "batching"]


class StageTimer:
    """Sums the time of each stage, in the process that makes the batches."""

    def __init__(self, stages: Sequence[str]) -> None:
        self._stages, self._seconds = stages, [0.0] * len(stages)

    def timed(self, stage: int, function: Callable[..., T]) -> Callable[..., T]:
        def call(*args: Any) -> T:
            started = time.perf_counter()
            result = function(*args)
            self._seconds[stage] += time.perf_counter() - started
            return result

        return call

    def take(self) -> dict[str, float]:
        seconds, self._seconds = self._seconds, [0.0] * len(self._seconds)
        return dict(zip(self._stages, seconds, strict=True))


class Profile:
    """What worker 0 has spent on the batches that the loop took. `str()` gives a table.

    Attributes:
        examples: How many examples were timed.
        seconds: The total of the source, of each transform and of batching, by name.
    """

    def __init__(self, stages: Sequence[str]) -> None:
        self.examples = 0
        self.seconds = dict.fromkeys(stages, 0.0)

    def add(self, examples: int, seconds: Mapping[str, float]) -> None:
        self.examples += examples
        for stage, spent in seconds.items():
            self.seconds[stage] += spent

    def __str__(self) -> str:
        total, width = sum(self.seconds.values()) or 1.0, max(map(len, self.seconds))
        lines = [f"Pipeline profile of worker 0, over {self.examples:,} examples"]
        for stage, spent in self.seconds.items():
            each = spent / max(self.examples, 1) * 1e6
            lines.append(f"  {stage:<{width}} {each:>10,.1f} us an example {spent / total:>5.0%}")
        return "\n".join(lines)
