"""Values whose write has failed with an error that may be their own fault, or the service's.

No class of error tells the two apart: a gateway's error page gives a `KeyError` as readily as a
bad row does. So such a value steps aside, and is given up only if it goes on failing while later
ones get through.
"""

import time
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from ..._utils.retrying import RefusedError, is_outage, may_be_refusal
from .losses import Losses
from .messages import ITEM, MAX_BACKLOG_BYTES, ROWS, Message
from .retries import LONGEST_PAUSE, patience_with

# Until then a failed write holds up the later ones, so that a short outage changes no order.
_SECONDS_IN_ORDER = 1.0
# An error such as a `RuntimeError` is more often the service's, so few rows step aside, and late.
_TIMES_AS_LONG_IF_UNLIKELY, _MOST_IF_UNLIKELY = 10, 20
_FIRST_PAUSE = 0.1
_STRIKES = 5
_MOST_KEPT = {ROWS: 200_000, ITEM: MAX_BACKLOG_BYTES // 16}  # Values, and bytes of one key.

Write = Callable[[], object]


@dataclass(eq=False)
class _Doubt:
    write: Write
    message: Message
    strikes: int = 0


class Doubts:
    """Those of one backend. Only its worker's thread changes them."""

    def __init__(self, losses: Losses, takes_late_rows: bool) -> None:
        self._losses, self._takes_late_rows = losses, takes_late_rows
        self._topics: dict[Hashable, _Topic] = {}
        self._tried_at, self._pause = 0.0, _FIRST_PAUSE

    def __bool__(self) -> bool:
        return any(topic.waiting for topic in list(self._topics.values()))

    @property
    def messages(self) -> list[Message]:
        topics = list(self._topics.values())
        return [doubt.message for topic in topics for doubt in topic.waiting.copy()]

    @property
    def error(self) -> Exception | None:
        return next((topic.error for topic in list(self._topics.values()) if topic.waiting), None)

    def deliver(self, topic: Hashable, write: Write, content: Callable[[], Message]) -> None:
        """Writes a value, or keeps it here. Raises if it is to be retried in its place."""
        if (known := self._topics.get(topic)) is not None:
            known.retry()
        try:
            write()
        except Exception as error:
            if not _may_be_its_own(error) or isinstance(error, RefusedError):
                raise
            message = content()
            is_ordered = message.kind == ROWS and not self._takes_late_rows
            if not may_be_refusal(error) and (is_ordered or message.kind != ROWS):
                raise  # A typed value holds up only its own key, and a late row would be lost.
            if known is None:
                known = self._topics[topic] = _Topic(self._losses, is_ordered)
                self._losses.report_failure(message, error, is_final=False)
            if not known.waiting:
                self._pause = _FIRST_PAUSE
            if not known.keep(_Doubt(write, message), error):
                raise
        else:
            if known is not None:
                known.note_success()

    def seconds_to_retry(self, is_closing: bool) -> float:
        return self._tried_at + (_FIRST_PAUSE if is_closing else self._pause) - time.monotonic()

    def retry(self) -> None:
        """For when no new value comes."""
        try:
            for topic in self._topics.values():
                topic.retry()
                topic.probe()
        finally:
            self._tried_at, self._pause = time.monotonic(), min(self._pause * 2, LONGEST_PAUSE)

    def are_worth_a_wait(self, seconds_so_far: float) -> bool:
        return any(
            topic.is_served or seconds_so_far < patience_with(topic.error)
            for topic in self._topics.values()
            if topic.waiting
        )


class _Topic:
    """The rows, or the typed values of one key.

    Attributes:
        is_served: Whether the last value that was tried after those waiting got through.
    """

    def __init__(self, losses: Losses, is_ordered: bool) -> None:
        self.waiting: deque[_Doubt] = deque()
        self.is_served = False
        self.error: Exception | None = None
        self._losses, self._is_ordered = losses, is_ordered
        self._size = self._probes = 0
        self._failing_since: float | None = None
        self._has_bad_values = False

    def keep(self, doubt: _Doubt, error: Exception) -> bool:
        now = time.monotonic()
        self.error, self.is_served = error, False
        self._failing_since = self._failing_since or now
        seconds, most = _SECONDS_IN_ORDER, _MOST_KEPT[doubt.message.kind]
        if not may_be_refusal(error):
            seconds *= _TIMES_AS_LONG_IF_UNLIKELY
            if len(self.waiting) >= _MOST_IF_UNLIKELY or self._size + doubt.message.size > most:
                return False
        if now - self._failing_since < seconds and not (self.waiting or self._has_bad_values):
            return False
        self.waiting.append(doubt)
        self._size += doubt.message.size
        while self._size > most and len(self.waiting) > 1:
            self._give_up(self.waiting[0], error)
        return True

    def note_success(self) -> None:
        self.is_served, self._failing_since = True, None

    def retry(self) -> None:
        """In order. While nothing gets through, the oldest stands for all."""
        if not self.is_served:
            while self.waiting and self._try(self.waiting[0]):
                pass
            return
        for doubt in self.waiting.copy():
            if self._is_ordered or not self._try(doubt):
                doubt.strikes += 1
                if self.error and (self._is_ordered or doubt.strikes >= _STRIKES):
                    self._has_bad_values = True
                    self._give_up(doubt, self.error)

    def probe(self) -> None:
        """The oldest may be a bad one, with others behind it that only an outage has kept."""
        if not self.is_served and not self._is_ordered and len(self.waiting) > 1:
            self._probes += 1
            if self._try(self.waiting[-1 - self._probes % (len(self.waiting) - 1)]):
                self.note_success()

    def _try(self, doubt: _Doubt) -> bool:
        try:
            doubt.write()
        except Exception as error:
            if not _may_be_its_own(error):
                raise
            self.error = error
            return False
        self._remove(doubt)
        self._failing_since = self._failing_since if self.waiting else None
        return True

    def _give_up(self, doubt: _Doubt, error: Exception) -> None:
        self._losses.refuse(doubt.message, error)
        self._remove(doubt)

    def _remove(self, doubt: _Doubt) -> None:
        self.waiting.remove(doubt)
        self._size -= doubt.message.size


def _may_be_its_own(error: Exception) -> bool:
    return may_be_refusal(error) or not is_outage(error)
