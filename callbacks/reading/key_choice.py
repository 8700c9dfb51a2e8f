"""Finds keys by the names that people give them: `val_loss` and `eval/loss` are one metric."""

import functools
import re
from collections.abc import Collection, Iterable, Mapping

from ..values.keys import HIGHEST, LOWEST, KeyFilter, Scope, as_patterns, curve_key
from ..values.spelling import nearest_names

# What Ray Tune, and W&B's callback for Keras, put before every key.
_PREFIX = re.compile(r"^(ray/tune|epoch)/")
# As in `Training Loss` or `val-loss`.
_PHASE_AS_A_WORD = re.compile(r"^(?:(train)(?:ing)?|(validation|valid|val|eval|test))[ _-]")
# As in `Loss/train`. Our own `time/eval` is no result of an evaluation.
_PHASE_LAST = re.compile(r"^(?!time/|goodput/)([^/]+)/(train|validation|valid|val|eval|test)$")
# Keras's `validation/epoch_loss`, and Lightning's `val_loss_epoch`.
_OF_AN_EPOCH = re.compile(r"(?<=^train/)epoch_|(?<=^eval/)epoch_")
_EVALUATIONS_EPOCH = re.compile(r"^((?:eval|test)/.+)_epoch$")
_PHASE_WORDS = {
    "train": ["train"],
    "eval": ["eval", "val", "valid", "validation"],
    "test": ["test"],
}


@functools.lru_cache(maxsize=2**16)
def usual_key(name: str) -> str:
    """The key under which our callbacks would log it, in lower case."""
    name = _PHASE_AS_A_WORD.sub(r"\1\2_", _PREFIX.sub("", name.lower()))
    name = _PHASE_LAST.sub(r"\2/\1", name)
    return _EVALUATIONS_EPOCH.sub(r"\1", _OF_AN_EPOCH.sub("", curve_key(name, Scope())))


def spellings_of(key: str) -> list[str]:
    """The names by which `compare` finds it, in lower case, for a search that cannot ask it."""
    usual = usual_key(key)
    phase, _, rest = usual.partition("/")
    forms = ("{0}/{1}", "{0}_{1}", "{1}/{0}", "{0}/epoch_{1}", "epoch/{0}_{1}", "{0}_{1}_epoch")
    spelt = [form.format(word, rest) for word in _PHASE_WORDS.get(phase, ()) for form in forms]
    names = dict.fromkeys([key.lower(), usual, rest, f"epoch/{rest}", *spelt])
    return [name for name in names if usual_key(name) == usual]


def usual_keys(sizes: Mapping[str, int]) -> dict[str, str]:
    """One run's keys by their usual names. Two curves that would share one keep their own.

    A single point gives way, as the final `train_loss` of transformers does to its `loss`.
    """
    sharing: dict[str, list[str]] = {}
    for key in sizes:
        sharing.setdefault(usual_key(key), []).append(key)
    names = {}
    for usual, keys in sharing.items():
        curves = [key for key in keys if sizes[key] > 1] or keys
        if len(curves) == 1 and usual not in keys:
            names[curves[0]] = usual
    return {names.get(key, key): key for key in sizes}


class KeyChoice:
    """Glob patterns, or None for all keys. It remembers the keys that it was asked about."""

    def __init__(self, patterns: str | Iterable[str] | None) -> None:
        self.patterns = None if patterns is None else as_patterns("keys", patterns)
        self._filters = {
            pattern: (KeyFilter(pattern, None), KeyFilter(usual_key(pattern), None))
            for pattern in self.patterns or ()
        }
        self._answers: dict[str, bool] = {}

    def may_mean(self, key: str) -> bool:
        if key not in self._answers:
            self._answers[key] = self.patterns is None or bool(self.among([key]))
        return self._answers[key]

    def may_mean_or_bound(self, key: str) -> bool:
        """Also for the `min/` and `max/` of its keys."""
        is_extreme = key.startswith((LOWEST, HIGHEST))
        return self.may_mean(key) or (is_extreme and self.may_mean(key.partition("/")[2]))

    def among(self, keys: Collection[str]) -> list[str]:
        if self.patterns is None:
            return list(keys)
        chosen = {key for pattern in self.patterns for key in self._matches(pattern, keys)}
        return [key for key in keys if key in chosen]

    def check(self) -> None:
        """Raises for a pattern that has matched nothing."""
        for pattern in self.patterns or ():
            if not self._matches(pattern, self._answers):
                raise no_such_key(pattern, self._answers)

    def _matches(self, pattern: str, keys: Collection[str]) -> list[str]:
        """Another spelling counts only where the given one matches nothing."""
        as_given, as_usual = self._filters[pattern]
        return list(filter(as_given.passes, keys)) or [
            key for key in keys if as_usual.passes(usual_key(key))
        ]


def no_such_key(name: str, keys: Collection[str]) -> ValueError:
    is_ours = all(usual_key(key) == key.lower() for key in keys)
    advice = nearest_names(usual_key(name) if is_ours else name, keys)
    return ValueError(f"No key matches {name!r}.{advice or ' Nothing has been logged yet.'}")
