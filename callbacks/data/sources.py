"""Sources made from other sources: filtered, sliced, or different in each epoch."""

import contextlib
import contextvars
import functools
import sys
from array import array
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._utils.modules import loaded
from .errors import PipelineError
from .plan import Keys
from .reading import ByEpoch, checked_length, read
from .transforms import Chain, Step

# The epoch for which an override's result is being read. The `Shard` inside it asks.
EPOCH: contextvars.ContextVar[int | None] = contextvars.ContextVar("epoch", default=None)
_AT_ONCE = 256


@contextlib.contextmanager
def in_epoch(epoch: int) -> Iterator[None]:
    token = EPOCH.set(epoch)
    try:
        yield
    finally:
        EPOCH.reset(token)


class Examples(NamedTuple):
    """One epoch's, before they are put in order."""

    source: Any
    steps: tuple[Step, ...]
    is_own: bool  # Whether they are this process's alone.
    needs_shuffle: bool


class _NoLongerKeptError(PipelineError):
    pass


class Selection:
    """Each example becomes none, one or several. All are read once, to learn which is where."""

    def __init__(
        self, source: Any, maps: tuple[Step, ...], name: str, expand: Callable[[Any], list[Any]]
    ) -> None:
        if len(source) == sys.maxsize:
            raise ValueError(f"{name} cannot filter an endless dataset. Leave its repeat() out.")
        self.source, self._maps, self._name, self._expand = source, maps, name, expand
        # Past its length a Grain dataset draws anew, and without a shuffle keeps its gaps in place.
        is_steady = _is_grains(source) and not _has_a_part(source, "Shuffle", "Mix")
        self._epoch_length = len(source) if is_steady else 0
        self._indices, self._parts = array("q"), array("i")
        for start in range(0, len(source), _AT_ONCE):
            indices = list(range(start, min(start + _AT_ONCE, len(source))))
            for index, parts in zip(indices, self._expanded(indices), strict=True):
                self._indices.extend([index] * len(parts))
                self._parts.extend(range(len(parts)))
        checked_length(f"What {name} left", self)

    def __len__(self) -> int:
        return len(self._indices)

    def index_of(self, place: int) -> int:
        return self._indices[place]

    def __getitem__(self, place: int) -> Any:
        return self.__getitems__([place])[0]

    def __getitems__(self, places: list[int]) -> list[Any]:
        expanded = self._expanded([self._indices[place] for place in places])
        try:
            return [parts[self._parts[at]] for at, parts in zip(places, expanded, strict=True)]
        except IndexError:
            raise _NoLongerKeptError(
                f"{self._name} has dropped an example that it kept before. It must give the same "
                "answer each time."
            ) from None

    def _expanded(self, indices: list[int]) -> list[list[Any]]:
        steps = (*self._maps, Step(self._name, self._expand, "element"))
        offset = self._epoch_length * (EPOCH.get() or 0)
        examples = read(self.source, [offset + index for index in indices])
        return Chain(steps, (0,))(examples, Keys([0] * len(indices), indices))


class Slice:
    def __init__(self, source: Any, part: slice) -> None:
        self.source, self._indices = source, range(len(source))[part]

    def __len__(self) -> int:
        return len(self._indices)

    def index_of(self, place: int) -> int:
        return self._indices[place]

    def __getitem__(self, place: int) -> Any:
        return self.source[self._indices[place]]

    def __getitems__(self, places: list[int]) -> list[Any]:
        return read(self.source, [self._indices[place] for place in places])


class Transformed(ByEpoch):
    """What an override of `ds_with_transforms` has returned, with new random numbers each epoch."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __len__(self) -> int:
        return len(self._source)

    def example(self, epoch: int, index: int) -> Any:
        if _is_grains(self._source):  # Past its length, it reshuffles and draws anew.
            index += epoch * len(self)
        try:
            with in_epoch(epoch):
                return self._source[index]
        except _NoLongerKeptError:  # A filter has looked at what a random transform made.
            with in_epoch(0):
                return self._source[index]


def index_in_source(source: Any, place: int) -> int:
    """Through our own filters and slices."""
    while isinstance(source, Selection | Slice):
        source, place = source.source, source.index_of(place)
    return place


def without_gaps(what: str, source: Any) -> Any:
    """A Grain dataset has None in the place of each example that it has filtered out."""
    checked_length(what, source)
    if _is_grains(source) and _has_a_part(source, "Filter", "FlatMap"):
        return Selection(source, (), "The Grain dataset's filter", _unless_none)
    return source


def narrowed(source: Any, steps: tuple[Step, ...]) -> tuple[Any, tuple[Step, ...]]:
    """Moves the steps that change the number of examples into the source. Returns the others."""
    maps: tuple[Step, ...] = ()
    # As in Grain, an example keeps its index behind a filter, and gets a new one behind a slice.
    filters = [source] if isinstance(source, Selection) else []
    for step in steps:
        if step.takes not in ("slice", "several"):
            maps += (functools.reduce(_seen_through, filters, step),)
        elif isinstance(source, ByEpoch):
            raise TypeError(
                f"{step.name} changes the number of examples, so on a Mix it would change the "
                "datasets' proportions. Put it in each dataset's transforms."
            )
        elif step.takes == "slice":
            checked_length(f"What {step.name} left", source := Slice(source, step.function()))
            maps, filters = tuple(_seen_through(earlier, source) for earlier in maps), []
        elif random := [earlier.name for earlier in maps if earlier.takes == "rng"]:
            raise TypeError(
                f"{step.name} changes the number of examples and comes after the random transform "
                f"{random[0]}, so each epoch would have a different length. Move it before "
                f"{random[0]}."
            )
        else:
            source, maps = Selection(source, maps, step.name, step.function), ()
            filters.append(source)
    return source, maps


def _seen_through(step: Step, narrower: Selection | Slice) -> Step:
    if step.takes != "index":
        return step
    return step._replace(function=functools.partial(_with_index, step.function, narrower))


def _with_index(function: Any, narrower: Selection | Slice, place: int, element: Any) -> Any:
    return function(narrower.index_of(place), element)


def _is_grains(source: Any) -> bool:
    return (grain := loaded("grain")) is not None and isinstance(source, grain.MapDataset)


def _has_a_part(dataset: Any, *kinds: str) -> bool:
    is_one = any(kind in type(dataset).__name__ for kind in kinds)
    return is_one or any(_has_a_part(parent, *kinds) for parent in dataset.parents)


def _unless_none(element: Any) -> list[Any]:
    return [] if element is None else [element]
