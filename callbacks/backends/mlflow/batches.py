"""Sends metrics or params in batches that the server takes, and finds what it refuses."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

_REFUSALS = ("INVALID_PARAMETER_VALUE", "BAD_REQUEST")
# Azure ML's and a proxy's have no such code.
_REFUSALS_IN_WORDS = ("ValidationError", "error code 413")
# After this many of a key's values in a row, with none ever taken, it is the key that is refused.
_TRIES_A_KEY = 8


@dataclass
class Limits:
    """Of one batch. They shrink to what the server turns out to take."""

    entries: int
    keys: int
    known_keys: set[str] = field(default_factory=set)  # It has taken a value of each.


class Batches:
    """After any other error than a refusal, `send` goes on where it was.

    Args:
        check_server: A request that no entry is part of. It raises in a bad moment.

    Attributes:
        done: What was taken or given up.
    """

    def __init__(
        self, entries: Iterable[Any], limits: Limits, check_server: Callable[[], object]
    ) -> None:
        self.done: list[Any] = []
        self._limits, self._check_server = limits, check_server
        self._waiting = deque(sorted(entries, key=lambda entry: entry.key))
        self._parts: deque[list[Any]] = deque()  # Of a batch that was refused.
        self._refused_in_a_row: tuple[str | None, int] = (None, 0)

    def send(
        self, send: Callable[[list[Any]], None], give_up: Callable[[list[Any], Exception], None]
    ) -> None:
        while self._parts or self._waiting:
            if not self._parts:
                self._parts.append(list(self._next_batch()))
            whole, taken, has_a_culprit = self._parts[0], [], False
            while self._parts:
                part = self._parts[0]
                error = _refusal_of(send, part)
                # A gateway's error page, or a store that has lost its database, looks the same.
                if error is not None and (part is whole or self._is_last_try(part)):
                    self._check_server()
                    error = _refusal_of(send, part)
                if error is not None:
                    self._parts.popleft()
                    has_a_culprit |= self._split_or_give_up(part, error, give_up)
                else:
                    taken.append(self._parts.popleft())
                    self.done += part
                    self._limits.known_keys.update(entry.key for entry in part)
                    self._refused_in_a_row = (None, 0)
            if len(taken) > 1 and not has_a_culprit:  # Then it was the batch's size.
                self._limits.entries = min(max(map(len, taken)), len(whole) - 1)

    def _next_batch(self) -> Iterator[Any]:
        keys: set[str] = set()
        for _ in range(min(self._limits.entries, len(self._waiting))):
            keys.add(self._waiting[0].key)
            if len(keys) > self._limits.keys:
                return
            yield self._waiting.popleft()

    def _is_last_try(self, part: list[Any]) -> bool:
        key, (last_key, count) = part[0].key, self._refused_in_a_row
        is_one_key = key == part[-1].key and key not in self._limits.known_keys
        return len(part) == 1 or (is_one_key and key == last_key and count >= _TRIES_A_KEY)

    def _split_or_give_up(
        self, part: list[Any], error: Exception, give_up: Callable[[list[Any], Exception], None]
    ) -> bool:
        key, (last_key, count) = part[0].key, self._refused_in_a_row
        if not self._is_last_try(part):
            starts = [n for n, pair in enumerate(itertools.pairwise(part), 1) if _differ(*pair)]
            middle = starts[len(starts) // 2] if starts else len(part) // 2
            self._parts.extendleft([part[middle:], part[:middle]])
            return False
        self._refused_in_a_row = (key, count + 1 if key == last_key else 1)
        self.done += part
        give_up(part, error)
        return True


def _differ(one: Any, other: Any) -> bool:
    return bool(one.key != other.key)


def _refusal_of(send: Callable[[list[Any]], None], part: list[Any]) -> Exception | None:
    try:
        send(part)
    except Exception as error:
        is_coded = getattr(error, "error_code", None) in _REFUSALS
        if is_coded or any(words in str(error) for words in _REFUSALS_IN_WORDS):
            return error
        raise
    return None
