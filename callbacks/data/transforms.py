"""What is done to each example."""

import abc
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from .._utils.problems import describe
from .copies import own_copy
from .errors import PipelineError
from .plan import Keys
from .seeds import ExampleRandom, Seed


class MapTransform(abc.ABC):
    """Turns one example into another."""

    @abc.abstractmethod
    def map(self, element: Any) -> Any:
        """Returns the new example. Arrays may be the source's own, so do not write into them."""


class RandomMapTransform(abc.ABC):
    """Turns one example into another at random, the same way in every run."""

    @abc.abstractmethod
    def random_map(self, element: Any, rng: np.random.Generator) -> Any:
        """Returns the new example. `rng` belongs to this call: draw from it, and do not keep it."""


# The last two change the number of examples, and so become part of the source.
Takes = Literal["element", "rng", "index", "several", "slice"]

# Grain's transforms are known by their methods, so Grain is never imported.
_METHODS: dict[str, Takes] = {
    "random_map": "rng",
    "np_random_map": "rng",
    "map_with_index": "index",
    "map": "element",
}
_SELECTING = ("filter", "flat_map")


class Step(NamedTuple):
    name: str
    function: Callable[..., Any]
    takes: Takes


class Chain:
    """Applies the steps to examples. It holds a generator, so each thread needs its own."""

    def __init__(self, steps: Iterable[Step], seed: Seed) -> None:
        self._steps = list(steps)
        self._random = ExampleRandom(seed)

    def __call__(self, examples: list[Any], keys: Keys) -> list[Any]:
        if not self._steps:
            return examples
        return list(map(self._apply, examples, keys.epochs, keys.indices))

    def _apply(self, element: Any, epoch: int, index: int) -> Any:
        element = own_copy(element)
        stream = 0
        for name, function, takes in self._steps:
            try:
                if takes == "element":
                    element = function(element)
                elif takes == "rng":
                    element = function(element, self._random.at(epoch, index, stream))
                    stream += 1
                else:
                    element = function(index, element)
            except Exception as error:
                raise PipelineError(
                    f"{name} failed on example {index} in epoch {epoch}. {describe(error)}."
                ) from error
            if element is None:
                raise PipelineError(
                    f"{name} returned None for example {index}. Have it return the example."
                )
        return element


def as_steps(transforms: Any) -> tuple[Step, ...]:
    """Takes one transform, a sequence of them, or a dict that names them."""
    if isinstance(transforms, Mapping):
        places = {repr(name): transform for name, transform in transforms.items()}
    else:
        one = callable(transforms) or isinstance(transforms, str)
        listed = [transforms] if one or not isinstance(transforms, Iterable) else transforms
        places = {str(place): transform for place, transform in enumerate(listed)}
    return tuple(_step(f"transforms[{place}]", transform) for place, transform in places.items())


def _step(place: str, transform: Any) -> Step:
    name = f"{place} ({_name_of(transform)})"
    if isinstance(transform, type) and any(hasattr(transform, m) for m in (*_METHODS, *_SELECTING)):
        raise TypeError(f"{name} is a class. Pass an instance: {transform.__name__}().")
    for method, takes in _METHODS.items():
        if callable(function := getattr(transform, method, None)):
            return Step(name, function, takes)
    if callable(transform):
        return _function_step(name, transform)
    if any(hasattr(transform, method) for method in _SELECTING):
        return Step(name, functools.partial(_results_of, transform), "several")
    if isinstance(getattr(transform, "slice", None), slice):  # Kauldron's SliceDataset.
        return Step(name, functools.partial(getattr, transform, "slice"), "slice")
    if hasattr(transform, "batch_size"):
        raise TypeError(f"{name} makes batches, which the pipeline does itself. Use batch_size=.")
    raise TypeError(
        f"{place} is {transform!r}, which is not a transform. Pass a function, a MapTransform or "
        "a RandomMapTransform."
    )


def _results_of(transform: Any, element: Any) -> list[Any]:
    if hasattr(transform, "flat_map"):
        return list(transform.flat_map(element))
    return [element] if transform.filter(element) else []


def _function_step(name: str, function: Callable[..., Any]) -> Step:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # Many built-ins have none.
        return Step(name, function, "element")
    rng = signature.parameters.get("rng")
    if rng is not None and rng.kind is not rng.POSITIONAL_ONLY and _binds(signature, 0, rng=0):
        return Step(name, functools.partial(_with_named_rng, function), "rng")
    if _binds(signature, 0):
        return Step(name, function, "element")
    if _binds(signature, 0, 0):
        return Step(name, function, "rng")
    raise TypeError(
        f"{name} takes {signature}. A function takes (element) or (element, rng); bind its other "
        "arguments with functools.partial."
    )


def _binds(signature: inspect.Signature, *args: Any, **kwargs: Any) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _with_named_rng(function: Callable[..., Any], element: Any, rng: np.random.Generator) -> Any:
    return function(element, rng=rng)


def _name_of(transform: Any) -> str:
    while isinstance(transform, functools.partial):
        transform = transform.func
    return str(getattr(transform, "__name__", type(transform).__name__))
