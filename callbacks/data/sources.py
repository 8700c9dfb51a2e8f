"""Sources made from other sources: filtered, sliced, or different in each epoch."""

import contextvars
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
EPOCH = contextvars.ContextVar("epoch", default=0)
_AT_ONCE = 256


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
        self._source, self._maps, self._name, self._expand = source, maps, name, expand
        self._indices, self._parts = array("q"), array("i")
        for start in range(0, len(source), _AT_ONCE):
            indices = list(range(start, min(start + _AT_ONCE, len(source))))
            for index, parts in zip(indices, self._expanded(indices), strict=True):
                self._indices.extend([index] * len(parts))
                self._parts.extend(range(len(parts)))
        checked_length(f"What {name} left", self)

    def __len__(self) -> int:
        return len(self._indices)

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
        return Chain(steps, (0,))(read(self._source, indices), Keys([0] * len(indices), indices))


class Slice:
    def __init__(self, source: Any, part: slice) -> None:
        self._source, self._indices = source, range(len(source))[part]

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, place: int) -> Any:
        return self._source[self._indices[place]]

    def __getitems__(self, places: list[int]) -> list[Any]:
        return read(self._source, [self._indices[place] for place in places])


class Transformed(ByEpoch):
    """What an override of `ds_with_transforms` has returned, with new random numbers each epoch."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __len__(self) -> int:
        return len(self._source)

    def example(self, epoch: int, index: int) -> Any:
        if _is_grains(self._source):  # Past its length, it reshuffles and draws anew.
            index += epoch * len(self)
        token = EPOCH.set(epoch)
        try:
            return self._source[index]
        except _NoLongerKeptError:  # A filter has looked at what a random transform made.
            EPOCH.set(0)
            return self._source[index]
        finally:
            EPOCH.reset(token)


def without_gaps(what: str, source: Any) -> Any:
    """A Grain dataset has None in the place of each example that it has filtered out."""
    checked_length(what, source)
    if _is_grains(source) and any(_leaves_gaps(type(part).__name__) for part in _lineage(source)):
        return Selection(source, (), "The Grain dataset's filter", _unless_none)
    return source


def narrowed(source: Any, steps: tuple[Step, ...]) -> tuple[Any, tuple[Step, ...]]:
    """Moves the steps that change the number of examples into the source. Returns the others."""
    maps: tuple[Step, ...] = ()
    for step in steps:
        if step.takes not in ("slice", "several"):
            maps += (step,)
        elif isinstance(source, ByEpoch):
            raise TypeError(f"{step.name} would change the proportions. Give it to each dataset.")
        elif step.takes == "slice":
            checked_length(f"What {step.name} left", source := Slice(source, step.function()))
        elif random := [earlier.name for earlier in maps if earlier.takes == "rng"]:
            raise TypeError(
                f"{step.name} comes after the random {random[0]}, so each epoch would have another "
                "length. Put it before."
            )
        else:
            source, maps = Selection(source, maps, step.name, step.function), ()
    return source, maps


def _is_grains(source: Any) -> bool:
    return (grain := loaded("grain")) is not None and isinstance(source, grain.MapDataset)


def _lineage(dataset: Any) -> Iterator[Any]:
    yield dataset
    for parent in dataset.parents:
        yield from _lineage(parent)


def _leaves_gaps(kind: str) -> bool:
    return "Filter" in kind or "FlatMap" in kind


def _unless_none(element: Any) -> list[Any]:
    return [] if element is None else [element]
