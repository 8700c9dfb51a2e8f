"""Makes the batches of one pass: read, transform, stack."""

import contextlib
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

from .batching import stacked, unbatched, zeros_like
from .mixture import Mixture
from .plan import BatchPlan
from .profiling import StageTimer, stage_names
from .reading import ReadOptions, read_batches
from .seeds import Seed
from .sources import index_in_source
from .transforms import Chain, Step
from .transport import LoadedBatch


@dataclass(frozen=True)
class Recipe:
    """All that a process needs to make any batch. Workers get this, and never the pipeline."""

    source: Any
    plan: BatchPlan
    steps: tuple[Step, ...]
    seed: Seed
    batched: bool
    read_options: ReadOptions
    pads_with_zeros: bool

    def make(
        self, pass_number: int, starts: range, profiled: bool
    ) -> Generator[LoadedBatch, None, None]:
        all_keys = (self.plan.batch(pass_number, start) for start in starts)
        reads = read_batches(self.source, all_keys, self.read_options)
        next_read, steps = reads.__next__, list(self.steps)
        join: Callable[[list[Any], list[int]], Any] = stacked if self.batched else _single
        watch = StageTimer(stage_names(steps)) if profiled else None
        if watch is not None:
            next_read, join = watch.timed(0, next_read), watch.timed(-1, join)
            steps = [
                step._replace(function=watch.timed(stage, step.function))
                for stage, step in enumerate(steps, 1)
            ]
        transform = Chain(steps, self.seed)
        with contextlib.closing(reads):
            for start in starts:
                examples, keys = next_read()
                made, indices = transform(examples, keys), keys.indices
                if self.pads_with_zeros:
                    made, indices = self._padded(made, indices, start)
                batch = join(made, indices)
                yield LoadedBatch(batch, len(examples), None if watch is None else watch.take())

    def indices(self, pass_number: int, start: int) -> list[Any]:
        """Of a batch's examples, in the source that the user gave."""
        keys = self.plan.batch(pass_number, start)
        if isinstance(self.source, Mixture):
            return list(self.source.origins(keys))
        return [index_in_source(self.source, index) for index in keys.indices]

    def _padded(
        self, examples: list[Any], indices: list[int], start: int
    ) -> tuple[list[Any], list[int]]:
        """A process with no share of the batch has read an example only to learn its shape."""
        count, size = len(self.plan.share(start)), self.plan.batch_size // self.plan.world_size
        zeros = [zeros_like(examples[0]) for _ in range(size - count)]
        return examples[:count] + zeros, indices[:count] + indices[:1] * len(zeros)


def _single(examples: list[Any], indices: list[int]) -> Any:
    return unbatched(examples[0])
