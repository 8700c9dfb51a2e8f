"""One backend's queue of messages: in order, and bounded in values and in bytes."""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...values.scalars.points import Points, join
from ..windows import widen

MAX_BACKLOG = 1_000_000
MAX_BACKLOG_BYTES = 2**30
_POINTS_A_MESSAGE = 50_000

OPEN, CONFIG, RECORD, ROWS, ITEM, RETRY, REFRESH, FLUSH, CLOSE = (
    *("open", "config", "record", "rows", "item", "retry", "periodic flush", "flush", "close"),
)
_WAIT_FOR_ALL = (FLUSH, CLOSE)
_MERGED = (CONFIG, RECORD, ROWS, REFRESH)


@dataclass(eq=False)
class Message:
    """`parts` are blocks of points, dicts of hyperparameters, one item, or the closing error.

    Attributes:
        topic: A message that is being retried holds up the later ones of its topic.
        done: Set once it is delivered or given up.
    """

    kind: str
    topic: Hashable
    parts: list[Any] = field(default_factory=list)
    size: int = 0
    done: threading.Event = field(default_factory=threading.Event)


class DroppedSteps(NamedTuple):
    """How many values a full queue has cost, and from which steps."""

    values: int
    first: int
    last: int

    def after(self, earlier: "DroppedSteps | None") -> "DroppedSteps":
        return (
            DroppedSteps(earlier.values + self.values, earlier.first, self.last)
            if earlier
            else self
        )


class MessageQueue:
    """A message stays in it until it is finished. Its owner holds a lock around each call."""

    def __init__(self) -> None:
        self.widened: DroppedSteps | None = None
        self.dropped: DroppedSteps | None = None
        self._messages: deque[Message] = deque()
        self._begun: set[Message] = set()
        self._newest: dict[str, Message] = {}
        self._sizes = dict.fromkeys((ROWS, ITEM), 0)  # Of the messages that are not yet begun.
        self._awaited = 0

    def __bool__(self) -> bool:
        return bool(self._messages)

    @property
    def is_awaited(self) -> bool:
        return self._awaited > 0

    def put(self, kind: str, *parts: Any, size: int = 0, topic: Hashable = None) -> Message:
        """What can be merged joins the newest message of its kind, unless that one has begun."""
        message = self._newest.get(kind)
        if message is None or message.size >= _POINTS_A_MESSAGE:
            self._messages.append(message := Message(kind, (kind, topic)))
            self._awaited += kind in _WAIT_FOR_ALL
            if kind in _MERGED:
                self._newest[kind] = message
        message.parts += parts
        message.size += size
        if size:
            self._sizes[kind] += size
            self._widen_rows() if kind == ROWS else self._drop_items()
        return message

    def begin_next(self, is_due: Callable[[Hashable], bool]) -> Message | None:
        """The first message that waits neither for a retry nor for an earlier one."""
        for message in self._messages:
            is_first = message is self._messages[0]
            if is_due(message.topic) and (is_first or message.kind not in _WAIT_FOR_ALL):
                self._seal(message)
                return message
            if message.kind == OPEN:
                break
        return None

    def finish(self, message: Message) -> None:
        if not message.done.is_set():
            self._seal(message)
            self._messages.remove(message)
            self._begun.remove(message)
            self._awaited -= message.kind in _WAIT_FOR_ALL
            message.done.set()

    def of_kinds(self, *kinds: str) -> list[Message]:
        return [message for message in self._messages if message.kind in kinds]

    def _seal(self, message: Message) -> None:
        if message not in self._begun:
            self._begun.add(message)
            if message.size:
                self._sizes[message.kind] -= message.size
            if self._newest.get(message.kind) is message:
                del self._newest[message.kind]

    def _widen_rows(self) -> None:
        if self._sizes[ROWS] <= MAX_BACKLOG:
            return
        first, *later = [m for m in self.of_kinds(ROWS) if m not in self._begun]
        points: Points = join(*(part for message in (first, *later) for part in message.parts))
        for message in later:
            self.finish(message)
        steps = points["step"]
        self.widened = DroppedSteps(len(points), int(steps.min()), int(steps.max())).after(
            self.widened
        )
        first.parts = [points := widen(points, MAX_BACKLOG // 2)]
        first.size = self._sizes[ROWS] = len(points)

    def _drop_items(self) -> None:
        while self._sizes[ITEM] > MAX_BACKLOG_BYTES:
            oldest = next(m for m in self._messages if m.kind == ITEM and m not in self._begun)
            if oldest is self._messages[-1]:
                return
            self.finish(oldest)
            step = oldest.parts[0].step
            self.dropped = DroppedSteps(1, step, step).after(self.dropped)
