"""Finds what a name that matches nothing was meant to be."""

import difflib
from collections.abc import Collection, Iterable, Iterator, Sequence

from .keys import KeyFilter, Scope, curve_key, is_evaluation_key

_CLOSE = 0.8


def nearest(name: str, names: Iterable[str], *, only_close: bool = False) -> str | None:
    found = difflib.get_close_matches(name, list(names), 1, _CLOSE if only_close else 0)
    return found[0] if found else None


def nearest_names(name: str, names: Iterable[str]) -> str:
    """A sentence that offers a few, or nothing if there are none."""
    found = difflib.get_close_matches(name, list(names), 3, 0)
    return f" The nearest: {', '.join(found)}." if found else ""


def misspelt_patterns(
    argument: str, patterns: Sequence[str], keys: Collection[str], *, only_close: bool = False
) -> Iterator[str]:
    """A sentence for each pattern that matches no key. `patterns` are from `with_their_keys`.

    Args:
        only_close: Pass over one that is like no key, since its key may be yet to come.
    """
    spellings: dict[str, list[str]] = {}
    for pattern in patterns:
        spellings.setdefault(curve_key(pattern, Scope()), []).append(pattern)
    sections = {f"{key.rpartition('/')[0]}/*" for key in keys if "/" in key}
    for as_key, given in spellings.items():
        if any(map(KeyFilter(given, None).passes, keys)):
            continue
        candidates = {*keys, *sections} if "*" in as_key else keys
        may_come_later = only_close or is_evaluation_key(as_key)
        if meant := nearest(as_key, candidates, only_close=may_come_later):
            yield f"{argument}={given[0]!r} has matched no key. Did you mean {meant!r}?"
