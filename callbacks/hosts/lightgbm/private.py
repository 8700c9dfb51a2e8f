"""The tested versions of LightGBM, and its lists of callbacks, which it gives to none of them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..._utils.libraries import Library, Private

LIGHTGBM = Library("lightgbm", ("lightgbm",), oldest="4.0.0", newest="4.7.0")

LISTS_OF_TRAIN, LISTS_OF_CV = (
    Private(
        LIGHTGBM,
        ("callbacks_before_iter", "callbacks_after_iter"),
        why="It has no hook for a fit's end, and early stopping is another callback's exception.",
        fallback="Each round is logged, but not the scores that other callbacks add, nor always "
        "the best round. The logging callbacks cannot stop the fit, and its run may close late.",
        variables_of=function,
    )
    for function in ("train", "cv")
)


class RoundCallbacks(NamedTuple):
    """LightGBM's own lists of what it calls before and after each round."""

    before: list[Callable[..., Any]]
    after: list[Callable[..., Any]]


def round_callbacks(variables: Mapping[str, Any], is_cv: bool) -> RoundCallbacks | None:
    declared = LISTS_OF_CV if is_cv else LISTS_OF_TRAIN
    if not declared.verify(variables):
        return None
    before, after = (variables[name] for name in declared.names)
    if not (isinstance(before, list) and isinstance(after, list)):
        declared.fail(TypeError(f"{' and '.join(declared.names)} are not both lists"))
        return None
    return RoundCallbacks(before, after)
