"""One `for` loop over a pipeline."""

import functools
import sys
from collections.abc import Callable, Generator, Iterator
from typing import Any

from .._utils import handed_out
from .._utils.ranks import current_rank
from .batches import Recipe
from .cursor import Cursor
from .profiling import Profile
from .transport import LoadedBatch
from .workers import Workers


class PassIterator(Iterator[Any]):
    """Does nothing until its first batch: Lightning makes iterators that it never uses.

    Args:
        claim: Makes this the pipeline's one running loop, and returns the recipe.
    """

    def __init__(
        self,
        claim: Callable[["PassIterator"], Recipe],
        cursor: Cursor,
        workers: Workers,
        profile: Profile | None,
    ) -> None:
        self._claim = claim
        self._cursor = cursor
        self._workers = workers
        self._profile = profile
        self._recipe: Recipe | None = None
        self._batches: Generator[Any, None, None] | None = None
        self._jumps = cursor.jumps
        self._ended = self._displaced = False

    def __next__(self) -> Any:
        if self._batches is None or self._jumps != self._cursor.jumps:
            self._batches = self._open()
        try:
            return next(self._batches)
        except StopIteration:
            self._batches, self._ended = None, True
            self._cursor.next_pass()
            raise
        except BaseException:
            self._batches = None  # The cursor has not moved, so the next call tries again.
            raise

    def close(self) -> None:
        """Ends the workers. A later batch starts them again, at the same place."""
        if self._batches is not None:
            self._batches.close()
            self._batches = None

    def displace(self) -> None:
        self.close()
        self._displaced = True

    def _open(self) -> Generator[Any, None, None]:
        if self._ended:
            raise StopIteration
        if self._displaced:
            raise RuntimeError(
                "Another loop over this pipeline began while this one was running, and a pipeline "
                "has one position. Give each loop its own Pipeline; they can share a source."
            )
        self.close()
        cursor = self._cursor
        if self._recipe is None:
            self._recipe = self._claim(self)
            cursor.begin_loop()
        self._jumps = cursor.jumps
        plan = self._recipe.plan
        starts = plan.starts(cursor.position)
        loaded_batches = self._workers.fetch(self._recipe, cursor.pass_number, starts)
        return _handed_out(loaded_batches, starts, self._recipe, cursor, self._profile)


def _handed_out(
    loaded_batches: Generator[LoadedBatch, None, None],
    starts: range,
    recipe: Recipe,
    cursor: Cursor,
    profile: Profile | None,
) -> Generator[Any, None, None]:
    """Holds no reference to the iterator, so dropping that ends the workers at once."""
    try:
        for start in starts:
            loaded = next(loaded_batches)
            if profile is not None and loaded.seconds is not None:
                profile.add(loaded.size, loaded.seconds)
            if last := start + starts.step >= starts.stop:
                loaded_batches.close()  # A host that knows the length never asks again.
            cursor.advance(min(start + starts.step, recipe.plan.end), last)
            for listener in tuple(handed_out.listeners):
                indices = functools.partial(recipe.indices, cursor.pass_number, start)
                listener(handed_out.HandedOut(loaded.batch, indices))
            yield loaded.batch
    finally:
        loaded_batches.close()
        if profile is not None and profile.examples and current_rank()[0] == 0:
            print(profile, file=sys.stderr)
