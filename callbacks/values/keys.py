"""How a name in a logs dict becomes the key of a curve."""

import fnmatch
import re
from collections.abc import Container, Iterable
from typing import NamedTuple

from .._utils.text import encodable

REDUCTIONS = ("mean", "sum", "min", "max", "last")
BATCH_SIZE, TOKENS = "batch_size", "tokens"
# In place of the epoch, for a point whose step the loop has not counted: the number of an episode,
# that of an evaluation batch, or one that the caller chose.
ON_EPISODE_CLOCK, ON_EVAL_BATCH_CLOCK, AT_GIVEN_STEP = -1, -2, -3
# Those that have an x axis of their own, with its name.
OWN_AXES = {ON_EPISODE_CLOCK: "episode", ON_EVAL_BATCH_CLOCK: "eval_batch"}
LOSS, NON_FINITE = "train/loss", "grad/non_finite"
# Keys that a monitor logs for its own background side. No destination gets them.
PRIVATE = "_monitor/"
# A batch's samples and tokens, and the tokens that this rank's model was given.
SAMPLES, COUNTED_TOKENS, INPUT_TOKENS = (PRIVATE + n for n in ("samples", "tokens", "input_tokens"))
# What the keys start with of a rank's share of a squared norm, and of its divisor.
SQUARES, OVER = f"{PRIVATE}squares/", f"{PRIVATE}over/"
LOWEST, HIGHEST = "min/", "max/"

_PHASE_WORD = re.compile(r"(train|validation|valid|val|eval|test)[_/](.+)", re.DOTALL)


class Scope(NamedTuple):
    """Where the loop is when a value is logged."""

    phase: str = "train"
    dataset: str | None = None
    whole_epoch: bool = False
    # Outside a fit loop, a name is its own key.
    as_given: bool = False

    @property
    def label(self) -> str:
        return self.phase if self.dataset is None else f"{self.phase}/{self.dataset}"


def split_phase(name: str) -> tuple[str | None, str]:
    """Returns the phase that a name's leading word selects, if any, and the rest."""
    match = _PHASE_WORD.fullmatch(name)
    if match is None:
        return None, name
    word, rest = match.groups()
    return word if word in ("train", "test") else "eval", rest


def bare_name(name: str, phase: str) -> str:
    """Drops a leading word that only repeats the current phase."""
    selected, rest = split_phase(name)
    return rest if selected == phase else name


def curve_key(name: str, scope: Scope) -> str:
    """Returns the key that every backend shows for `name`."""
    if scope.as_given:
        return encodable(name)
    selected, rest = split_phase(name)
    phase = selected or scope.phase
    if phase == "train":
        key = rest if selected is None and "/" in rest else f"train/{rest}"
        if scope.whole_epoch and not key.endswith("_epoch"):
            key += "_epoch"
    elif scope.dataset is None or rest.startswith(f"{scope.dataset}/"):
        key = f"{phase}/{rest}"
    else:
        key = f"{phase}/{scope.dataset}/{rest}"
    return encodable(key)


def is_evaluation_key(key: str) -> bool:
    return key.startswith(("eval/", "test/"))


def is_extreme(key: str, keys: Container[str]) -> bool:
    """Whether it is the `min/` or `max/` of another of the keys."""
    return key.startswith((LOWEST, HIGHEST)) and key.partition("/")[2] in keys


def series_of(key: str) -> tuple[str, str] | None:
    """The chart and the line in it, for a key that is meant to share its chart with others."""
    section, *rest = key.split("/", 2)
    is_shared = section == "feature_importance" and len(rest) == 2
    return (f"{section}/{rest[0]}", rest[1]) if is_shared else None


def keeps_own_step(key: str) -> bool:
    """Whether the key's values are results, which no window may merge."""
    return is_evaluation_key(key) or key.endswith("_epoch")


class KeyFilter:
    """A destination's `include` and `exclude` patterns."""

    def __init__(
        self, include: str | Iterable[str] | None, exclude: str | Iterable[str] | None
    ) -> None:
        self._include = None if include is None else as_patterns("include", include)
        self._exclude = () if exclude is None else as_patterns("exclude", exclude)

    @property
    def included(self) -> tuple[str, ...]:
        return self._include or ()

    @property
    def passes_all(self) -> bool:
        return self._include is None and not self._exclude

    def passes(self, key: str) -> bool:
        return (self._include is None or _matches(key, self._include)) and not self.excludes(key)

    def excludes(self, key: str) -> bool:
        return _matches(key, self._exclude)


def _matches(key: str, patterns: tuple[str, ...]) -> bool:
    return any(key == pattern or fnmatch.fnmatchcase(key, pattern) for pattern in patterns)


def with_their_keys(argument: str, given: str | Iterable[str]) -> tuple[str, ...]:
    """A name such as `val_loss` also means the key that it is logged under."""
    patterns = as_patterns(argument, given)
    return tuple(dict.fromkeys([*patterns, *(curve_key(name, Scope()) for name in patterns)]))


def as_patterns(argument: str, given: str | Iterable[str]) -> tuple[str, ...]:
    patterns = (
        tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    )
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError(
            f"{argument}={given!r} is not a glob pattern or a list of them. "
            f'Pass text, such as {argument}=["train/*"].'
        )
    return patterns
