"""One open run in one backend: a thread that delivers its queue of messages."""

import threading
import time
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

from ..._utils.config import Config
from ..._utils.problems import describe
from ..._utils.retrying import RefusedError, may_be_refusal
from ..._utils.threads import start_thread
from ...runs.preemption import before_the_kill, wait_before_the_kill
from ...values.keys import KeyFilter
from ...values.scalars.points import NO_POINTS, Points, join
from ...values.scalars.unfinished import UnfinishedWindows
from ..recording.captures import QueuedItem
from ..windows import widen
from .backend import Writer
from .calls import WriterCalls
from .doubts import Doubts
from .losses import Losses
from .messages import (
    CLOSE,
    CONFIG,
    FLUSH,
    ITEM,
    OPEN,
    RECORD,
    REFRESH,
    RETRY,
    ROWS,
    Message,
    MessageQueue,
)
from .retries import Retries

STALL_SECONDS = 30.0
_MOST_CARRIED = 200_000
_SECONDS_TO_END = 1.0


class ExportWorker:
    """Whatever its writer does, no other thread is held up by it beyond a stated timeout."""

    def __init__(self, label: str, writer: Writer, keys: KeyFilter) -> None:
        self.label = label
        self.writer = writer
        self.context = writer.context
        self._changed = threading.Condition()
        self._queue = MessageQueue()
        self._retries = Retries()
        self._losses = Losses(label, writer, keys)
        self._doubts = Doubts(self._losses, writer.takes_late_rows)
        self._calls = WriterCalls(label, writer, keys, self._doubts)
        self._refusing: set[str] = set()  # Kinds whose last message was given up.
        self._opening = self._queue.put(OPEN)
        self._closing: tuple[Message, float] | None = None  # With the time at which it began.
        self._rows_due_at = 0.0
        self._at_risk = NO_POINTS
        self._busy_since: float | None = None
        self._is_given_up = False
        self._thread = start_thread(label, self._serve)

    @property
    def is_closing(self) -> bool:
        return self._closing is not None

    @property
    def has_written(self) -> bool:
        return self._calls.has_written

    @property
    def not_taken_back(self) -> Mapping[str, int]:
        return self._calls.not_taken_back

    def take_back(self, windows: UnfinishedWindows) -> None:
        self._calls.take_back(windows)

    def put_rows(self, points: Points) -> None:
        self._put(ROWS, points, size=len(points))
        self._losses.report_backlog(self._queue)

    def put_item(self, item: QueuedItem) -> None:
        self._put(ITEM, item, size=item.capture.size, topic=item.capture.key)
        self._losses.report_backlog(self._queue)

    def put_config(self, config: Config) -> Message:
        return self._put(CONFIG, config)

    def save_record(self) -> None:
        self._put(RECORD)

    def flush(self) -> Message:
        """Returns what `wait` waits for. Once the run is closing, that is its end."""
        with self._changed:
            return self._closing[0] if self._closing else self._put(FLUSH)

    def close(self, error: BaseException | None) -> Message:
        with self._changed:
            if self._closing is None:
                if CONFIG in self._refusing:
                    self._put(CONFIG)
                self._put(FLUSH)
                self._closing = (self._put(CLOSE, error), time.monotonic())
            return self._closing[0]

    def wait(self, message: Message, deadline: float) -> bool:
        """Returns whether all up to `message` is done. A run that cannot open is not waited for."""

        def cannot_open() -> bool:
            return self._retries.has_used_up_patience(self._opening.topic, time.monotonic())

        self._wait_for(lambda: message.done.is_set() or cannot_open(), deadline)
        return message.done.is_set()

    def wait_for_first_tries(self, message: Message, deadline: float) -> bool:
        """Until all up to `message` is done, or all values that are left wait for a retry."""

        def is_failing() -> bool:
            errors, left = self._retries.errors, self._queue.of_kinds(ROWS, ITEM)
            cannot_open = self._opening.topic in errors
            return cannot_open or (bool(errors) and all(one.topic in errors for one in left))

        return self._wait_for(lambda: message.done.is_set() or is_failing(), deadline)

    def wait_until_tried(self, deadline: float, message: Message | None = None) -> bool:
        """Until opening, or `message`, has been tried, whether or not it worked."""
        done = (message or self._opening).done
        return self._wait_for(lambda: done.is_set() or self._retries.errors, deadline)

    def undelivered(self, deadline: float) -> Points:
        """After a wait for the queue to empty. A backend that is failing is not waited for."""
        with self._changed:
            self._rows_due_at = 0.0
            if self.writer.has_growing_notes:
                self._queue.put(RECORD)
            self._changed.notify_all()
            self._wait_for(lambda: not self._queue or self._retries.errors, deadline)
            left = (*self._doubts.messages, *self._queue.of_kinds(ROWS))
            queued = (part for message in left if message.kind == ROWS for part in message.parts)
            points = join(self._at_risk, *queued)
        return widen(points, _MOST_CARRIED) if len(points) > _MOST_CARRIED else points

    def report_stall(self) -> None:
        since = self._busy_since
        if since and self._opening.done.is_set() and time.monotonic() - since > STALL_SECONDS:
            self._losses.report_stall(STALL_SECONDS)

    def give_up(self) -> None:
        """Call it after the wait for `close`. It saves and reports what was not delivered."""
        with self._changed:
            if self._is_given_up:
                return
            self._is_given_up, errors = True, list(self._retries.errors.values())
            is_closed = self.close(None).done.is_set()
            left = [*self._doubts.messages, *self._queue.of_kinds(ROWS, ITEM)]
            for message in self._queue.of_kinds(ROWS, ITEM, CONFIG, RECORD, RETRY, REFRESH, FLUSH):
                self._queue.finish(message)
            self._changed.notify_all()
        error = errors[0] if errors else self._doubts.error
        self._losses.report_end(self._queue, left, error, is_closed)
        if is_closed or errors:  # It is not hung, and has one more try to close.
            self._thread.join(before_the_kill(_SECONDS_TO_END))

    def _put(self, kind: str, *parts: Any, **options: Any) -> Message:
        with self._changed:
            self._changed.notify_all()
            return self._queue.put(kind, *parts, **options)

    def _wait_for(self, condition: Any, deadline: float) -> bool:
        with self._changed:
            wait = partial(self._changed.wait_for, condition)
            return wait_before_the_kill(wait, deadline - time.monotonic())

    def _serve(self) -> None:
        while True:
            message, error = self._next(), None
            self._busy_since = time.monotonic()
            try:
                self._calls.send(message)
            except Exception as failure:
                error = failure
            except (
                BaseException
            ) as failure:  # Such as `CancelledError`. It must not end the thread.
                error = RuntimeError(describe(failure))
            self._busy_since = None
            if not self._conclude(message, error):
                return
            del message, error  # Or an upload's files would stay until the next message.

    def _next(self) -> Message:
        with self._changed:
            while True:
                if (quiet := self._retries.seconds_of_quiet(time.monotonic())) > 0:
                    self._changed.wait(quiet)
                    continue
                waits = self._waits()
                if message := self._queue.begin_next(lambda topic: topic not in waits):  # noqa: B023
                    return message
                interval = None if self._queue else self.writer.flush_interval
                seconds = min([*waits.values(), *([interval] if interval else [])], default=None)
                if not self._changed.wait(seconds) and interval:
                    self._queue.put(REFRESH)

    def _waits(self) -> dict[Hashable, float]:
        """The seconds until a topic is due, for each that is not due now."""
        now, is_awaited = time.monotonic(), self._queue.is_awaited
        waits = self._retries.waits(now, is_awaited)
        if (left := self._rows_due_at - now) > 0 and not is_awaited:
            waits.setdefault((ROWS, None), left)
        if self._doubts and not self._is_given_up:
            if (left := self._doubts.seconds_to_retry(self.is_closing)) > 0:
                waits.setdefault((RETRY, "next"), left)
            elif not self._queue.of_kinds(RETRY):
                self._queue.put(RETRY)
            if self._closing and self._doubts.are_worth_a_wait(now - self._closing[1]):
                waits[FLUSH, None] = max(left, 0.01)
        return waits

    def _conclude(self, message: Message, error: Exception | None) -> bool:
        """Finishes a message, unless it is to be retried. False if the thread is to end."""
        now, kind = time.monotonic(), message.kind
        is_final = error is None or self._is_refused(message, error, now)
        if error is not None and not self._is_given_up:
            self._losses.report_failure(message, error, is_final)
        with self._changed:
            if error is None or is_final:
                self._retries.note_success(message.topic, error is None and kind == ROWS, now)
            else:
                self._retries.note_failure(message.topic, error, now)
                waited = now - self._closing[1] if self._closing else 0.0
                if kind in (CONFIG, RECORD, ITEM) and self._retries.is_hopeless(
                    message.topic, waited
                ):
                    self._losses.set_aside(message, error)
                    is_final = True
            if error is None and kind == ROWS:
                self._note_delivery(message, now)
            if is_final:
                alike = {FLUSH, REFRESH} if kind in (FLUSH, REFRESH) else {kind}
                self._refusing = self._refusing - alike if error is None else self._refusing | alike
                self._queue.finish(message)
                if kind in (CONFIG, ROWS, ITEM, RETRY):
                    self._queue.put(REFRESH)
            self._changed.notify_all()
            has_no_try_left = self._is_given_up and not is_final and kind in (OPEN, CLOSE)
            return not (has_no_try_left or (is_final and kind == CLOSE))

    def _is_refused(self, message: Message, error: Exception, now: float) -> bool:
        """Values have `Doubts` for this. Other messages are retried until they hold somebody up."""
        if isinstance(error, RefusedError):
            return message.kind != OPEN
        if message.kind in (OPEN, ROWS, ITEM) or not may_be_refusal(error):
            return False
        has_waited = self._retries.has_used_up_patience(message.topic, now)
        return self._queue.is_awaited and (has_waited or message.kind in self._refusing)

    def _note_delivery(self, message: Message, now: float) -> None:
        if (interval := self.writer.rows_interval) and not self._queue.of_kinds(ROWS)[1:]:
            self._rows_due_at = now + interval
        if most := self.writer.values_at_risk:
            points = join(self._at_risk, *message.parts)
            first = max(len(points) - most, 0)
            while first and points["group"][first - 1] == points["group"][first]:  # Whole rows.
                first -= 1
            self._at_risk = points[first:].copy()
