"""One open run in one backend: its own thread, a bounded backlog, and retries."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from ..._utils.config import Config
from ..._utils.keys import KeyFilter
from ..._utils.problems import PERMANENT_ERRORS, describe
from ...runs.run import Run
from ...values.scalars.points import NO_POINTS, Points, join
from ...values.scalars.rows import Rows, rows_of
from ..aggregation.windows import widen
from ..recording.captures import ItemBacklog, Pending
from .backend import Writer

MAX_BACKLOG = 1_000_000
STALL_SECONDS = 30.0
_POINTS_PER_WRITE = 50_000
_FIRST_RETRY, _SLOWEST_RETRY = 0.1, 10.0
# A backend that still fails at the end gets a few quick tries, not the whole `close_timeout`.
_TRIES_AT_THE_END = 5
_MOST_CARRIED = 200_000

# Saves what a backend never took, and says where.
Rescue = Callable[[Sequence[Rows], Sequence[Pending], Run, str | None], str]


class Channel:
    """Whatever its writer does, no other thread is held up by it beyond a stated timeout."""

    def __init__(self, label: str, writer: Writer, keys: KeyFilter, rescue: Rescue) -> None:
        self.label = label
        self.writer = writer
        self.context = writer.context
        # Set once opening has been tried, whether or not it worked.
        self.tried_to_open = threading.Event()
        self.is_open = self.has_written = False
        self._keys = keys
        self._rescue = rescue
        self._changed = threading.Condition()
        self._backlog: deque[Points] = deque()
        self._backlog_size = 0
        self._in_flight: Rows | None = None
        self._in_flight_points = self._widening = NO_POINTS
        self._is_checked = self._record_is_stale = False
        self._items = ItemBacklog()
        self._item_in_flight: Pending | None = None
        self._config: Config | None = None
        self._widened: tuple[int, int] | None = None
        self._busy_since: float | None = None
        self._last_error: Exception | None = None
        self._draining = self._closing = self._abandoned = self._closed = False
        self._tries_left = 0
        self._outcome: BaseException | None = None
        self._thread = threading.Thread(target=self._serve, name=f"callbacks-{label}", daemon=True)
        self._thread.start()

    @property
    def is_idle(self) -> bool:
        with self._changed:
            return not self._has_work()

    def put(self, points: Points) -> None:
        with self._changed:
            self._backlog.append(points)
            self._backlog_size += len(points)
            if self._backlog_size <= MAX_BACKLOG:
                self._changed.notify_all()
                return
            self._widening = backlog = join(*self._backlog)
            self._backlog, self._backlog_size = deque(), 0
        self._widen(backlog)  # Outside the lock, which the training thread may want.

    def wait_until_idle(self, deadline: float) -> None:
        """A backend that is failing is not waited for."""
        while not self.is_idle and self._last_error is None and time.monotonic() < deadline:
            time.sleep(0.002)

    def undelivered(self) -> Points:
        with self._changed:
            in_flight = NO_POINTS if self._in_flight is None else self._in_flight_points
            points = join(in_flight, self._widening, *self._backlog)
        return widen(points, _MOST_CARRIED) if len(points) > _MOST_CARRIED else points

    def put_item(self, pending: Pending) -> None:
        with self._changed:
            self._items.add(pending)
            self._changed.notify_all()
        if self._items.dropped:
            self.context.reporter.report(
                "item backlog",
                f"{self.label} cannot keep up with the media and arrays, so from step "
                f"{self._items.dropped_steps[0]} on its oldest are dropped. Log them less often.",
            )

    def put_config(self, config: Config) -> None:
        with self._changed:
            self._config = {**(self._config or {}), **config}
            self._changed.notify_all()

    def put_note(self, name: str, note: Any) -> None:
        """For the run's record, which is saved in the background."""
        with self._changed:
            self.context.run.notes[name], self._record_is_stale = note, True
            self._changed.notify_all()

    def report_stall(self) -> None:
        since = self._busy_since
        if since is not None and self.is_open and time.monotonic() - since > STALL_SECONDS:
            self.context.reporter.report(
                "fault",
                f"{self.label} has not answered for {STALL_SECONDS:.0f} s. Training goes on, and "
                "its values are kept until it does. Check its disk or its network.",
            )

    def begin_drain(self, *, close: bool, error: BaseException | None = None) -> None:
        with self._changed:
            self._draining, self._closing, self._outcome = True, close, error
            self._tries_left = _TRIES_AT_THE_END
            self._changed.notify_all()

    def wait_for_drain(self, deadline: float) -> None:
        """Waits until all is delivered. A channel that is closing then reports what was not."""
        try:
            with self._changed:
                self._changed.wait_for(lambda: not self._draining, deadline - time.monotonic())
            if self._closed:
                self._thread.join(1.0)
        finally:
            if self._closing:
                self._give_up()

    def _serve(self) -> None:
        pause = _FIRST_RETRY
        while not self._closed:
            try:
                self._work()
            except Exception as error:
                self._busy_since = None
                self._note_failure(error)
                if self._abandoned:
                    return
                self._pause(pause)
                pause = min(pause * 2, _SLOWEST_RETRY)
            else:
                pause = _FIRST_RETRY

    def _work(self) -> None:
        with self._changed:
            self._changed.wait_for(self._has_work, self.writer.refresh_interval)
            draining = self._draining and not (self._backlog or self._items)
            if self._item_in_flight is None and self._items:
                self._item_in_flight = self._items.pop()
            if self._in_flight is None and self._backlog:
                self._in_flight_points, self._is_checked = self._next_points(), False
                self._in_flight = rows_of(self._in_flight_points, self._keys)
        self._busy_since = time.monotonic()
        if not self.is_open:
            self._open()
        self._deliver()
        if self._abandoned or (draining and self._closing):
            self.writer.close(self._outcome)
            self._closed = True
        else:
            self.writer.refresh()
        self._busy_since = self._last_error = None
        if draining:
            self._end_drain()

    def _has_work(self) -> bool:
        held = (self._in_flight, self._item_in_flight, self._config)
        waiting = self._backlog or self._items or any(work is not None for work in held)
        waiting = waiting or self._record_is_stale
        return bool(waiting or self._draining or self._abandoned or not self.is_open)

    def _open(self) -> None:
        self.writer.open()
        self.is_open = True
        self.tried_to_open.set()

    def _deliver(self) -> None:
        run = self.context.run
        if (added := self._config) is not None:
            run.config = {**run.config, **added, **self.context.progress.sweep}
            self.writer.write_config(run.config)
            with self._changed:
                if self._config is added:
                    self._config = None
        if self._record_is_stale:
            self._record_is_stale = False
            self.writer.save_record()
        if (rows := self._in_flight) is not None:
            if not self._is_checked:
                rows = self._in_flight = self._without_repeats(rows)
                self._is_checked = True
            if len(rows):
                self.writer.write(rows)
            self.has_written = True
            self._in_flight, self._in_flight_points = None, NO_POINTS
        if (pending := self._item_in_flight) is not None:
            self._write_item(pending)
            self._item_in_flight = None

    def _without_repeats(self, rows: Rows) -> Rows:
        """A resumed fit may bring values from before its first step that the backend has."""
        kept, earliest = self.context.keeps_through, int(rows.steps.min())
        if kept and earliest <= kept:  # Later steps are about to be replaced.
            held = self.writer.held_from(earliest)
            return rows.without({place: held[place] for place in held if place[0] <= kept})
        return rows

    def _write_item(self, pending: Pending) -> None:
        try:
            if (item := pending.item()) is not None:
                self.writer.write_item(item)
                self.has_written = True
        except PERMANENT_ERRORS as error:
            key = pending.capture.key
            self.context.reporter.report(
                ("refused", key),
                f"{self.label} refused {key!r} at step {pending.step} ({describe(error)}), and "
                "does not have it. The other destinations are not affected.",
                error,
            )

    def _next_points(self) -> Points:
        taken, size = [], 0
        while self._backlog and size < _POINTS_PER_WRITE:
            taken.append(self._backlog.popleft())
            size += len(taken[-1])
        self._backlog_size -= size
        return join(*taken)

    def _note_failure(self, error: Exception) -> None:
        self._last_error = error
        self.context.reporter.report(
            "fault",
            f"Writing to {self.label} failed ({describe(error)}). Its values are kept and "
            "retried, and the other destinations are not affected.",
            error,
        )
        self.tried_to_open.set()

    def _pause(self, seconds: float) -> None:
        with self._changed:
            if not self._draining:
                self._changed.wait_for(lambda: self._draining or self._abandoned, seconds)
                return
            self._tries_left -= 1
        if self._tries_left > 0:
            time.sleep(_FIRST_RETRY)
        else:
            self._end_drain()

    def _end_drain(self) -> None:
        with self._changed:
            self._draining = False
            self._changed.notify_all()

    def _widen(self, backlog: Points) -> None:
        first, last = int(backlog["step"].min()), int(backlog["step"].max())
        self._widened = (self._widened[0] if self._widened else first, last)
        widened = widen(backlog, MAX_BACKLOG // 2)
        with self._changed:
            self._backlog.appendleft(widened)
            self._widening = NO_POINTS
            self._backlog_size += len(widened)
            self._changed.notify_all()
        self.context.reporter.report(
            "backlog",
            f"{self.label} is more than {MAX_BACKLOG:,} values behind, so from step {first} on its "
            "windows are wider; min/ and max/ keep the extremes. A larger every= avoids this.",
        )

    def _give_up(self) -> None:
        with self._changed:
            self._abandoned = True
            in_flight, backlog = self._in_flight, join(NO_POINTS, *self._backlog)
            items = [*filter(None, [self._item_in_flight]), *self._items.pop_all()]
            self._in_flight, self._item_in_flight, self._backlog = None, None, deque()
            self._changed.notify_all()
        missing = [in_flight] if in_flight else []
        if len(backlog):
            missing.append(rows_of(backlog, self._keys))
        if self._widened:
            self.context.reporter.report(
                "widened",
                "{} got steps {} to {} in wider windows, since it could not keep up.".format(
                    self.label, *self._widened
                ),
            )
        if self._items.dropped:
            self.context.reporter.report(
                "dropped",
                "{} lacks {:,} typed values from steps {} to {}, since it fell behind.".format(
                    self.label, self._items.dropped, *self._items.dropped_steps
                ),
            )
        if missing or items or not self._closed:
            message = self._loss(missing, items)
            self.context.reporter.report("undelivered", message, self._last_error)

    def _loss(self, missing: list[Rows], items: list[Pending]) -> str:
        if self._last_error is None:
            timeout = self.context.close_timeout
            message = f"{self.label} did not finish within close_timeout={timeout:g} s."
        else:
            message = f"{self.label} still failed at the end ({describe(self._last_error)})."
        if (location := self.writer.location) is not None:
            message += f" What it took is in {location.where}"
            message += f" ({location.command})." if location.command else "."
        if missing or items:
            saved = self._rescue(missing, items, self.context.run, self.writer.replay_target)
            message += f" {saved}"
        return message
