"""The background thread that fetches values once, and hands finished points to each backend."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..._utils.problems import Reporter, describe
from ..._utils.threads import start_thread
from ...values.notices import Alert
from ...values.scalars.absent import without_absent
from ...values.scalars.points import (
    FIRST_EVALUATION,
    NO_POINTS,
    Points,
    in_step_order,
    join,
    split,
)
from ...values.scalars.reduction import merge_groups
from ..ranks.exchange import Receiver, Sender
from ..recording.blocks import GROUP, TIME, fetch
from ..recording.captures import QueuedItem
from ..recording.recorder import Recorded, Recorder
from ..windows import Ticks
from .backend_stream import BackendStream
from .observer import Observers

INTERVAL = 1.0
# How long the newest step stays open for what is logged just after its batch has ended.
_GRACE = 0.25
# Another rank reports when it is asked, and at least once an interval.
_SECONDS_FOR_OTHER_RANKS = 3 * INTERVAL

# Records what a front has gathered by itself. It yields wherever that much should be handed on.
Feed = Callable[[], Iterable[None]]


class _Request(NamedTuple):
    closes_windows: bool
    done: threading.Event
    # For the last: the seconds to wait for other ranks, and whether the fit has failed.
    ending: tuple[float, bool] | None = None
    ends_the_step: bool = True


class Aggregator:
    def __init__(
        self,
        recorder: Recorder,
        streams: Sequence[BackendStream],
        observers: Observers,
        ranks: Sender | Receiver | None,
        step: int,
        reporter: Reporter,
    ) -> None:
        self._recorder = recorder
        self._streams = streams
        self._observers = observers
        self._ranks = ranks
        self._reporter = reporter
        self._unfinished = NO_POINTS
        self._step_times = Ticks()
        self._last_tick = step
        self._group_of_key: dict[str, int] = {}
        self._lock = threading.Lock()
        self._requests: list[_Request] = []
        self._last: _Request | None = None
        self._later: list[tuple[int, Callable[[], None]]] = []
        self._feed: Feed = tuple
        self._interval = INTERVAL
        if isinstance(ranks, Sender):
            ranks.call_when_asked(lambda: self._ask(_Request(False, threading.Event())))

    def feed_from(self, feed: Feed, interval: float) -> None:
        self._feed, self._interval = feed, interval

    def start(self) -> None:
        self._thread = start_thread("aggregator", self._run)

    def flush(self, timeout: float, closes_windows: bool, ends_the_step: bool = True) -> bool:
        """Hands on all that is queued. A monitor's own call has nothing to wait for.

        Unless it `ends_the_step`, one that has only just finished stays open for more values.
        """
        request = _Request(closes_windows, threading.Event(), ends_the_step=ends_the_step)
        return threading.current_thread() is self._thread or self._ask(request).wait(timeout)

    def finish(self, timeout: float, failed: bool) -> bool:
        """Hands on all that is left. False if the device did not give its values in time."""
        self._ask(_Request(True, threading.Event(), (timeout / 2, failed)))
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def after_step(self, step: int, work: Callable[[], None]) -> None:
        """Once that step has been handed on. A flush would close it to the ranks' late values."""
        self._later.append((step, work))

    def typed_keys_of_other_ranks(self) -> dict[str, int]:
        others = self._ranks.typed_keys if isinstance(self._ranks, Receiver) else {}
        return {key: rank for key, rank in others.items() if key not in self._group_of_key}

    def _ask(self, request: _Request) -> threading.Event:
        with self._lock:
            if self._last is not None:  # That one answers all that come after it.
                return self._last.done
            self._requests.append(request)
            self._last = request if request.ending else None
        self._recorder.wake.set()
        return request.done

    def _run(self) -> None:
        ending = None
        while ending is None:
            self._recorder.wake.wait(self._interval)
            self._recorder.wake.clear()
            with self._lock:
                requests, self._requests = self._requests, []
            ending = requests[-1].ending if requests else None
            try:
                later = list(self._later)  # The pass may miss the values of any that come in it.
                for _ in self._feed():
                    self._pass([], None)
                self._pass(requests, ending)
                for step, work in later:
                    if step <= self._last_tick:
                        self._later.remove((step, work))
                        work()
            except Exception as error:
                self._reporter.report(
                    "aggregator",
                    f"Values near step {self._last_tick} were lost to a fault in the callbacks "
                    f"package ({describe(error)}). Training goes on. Please report this.",
                    error,
                )
            for request in requests:
                request.done.set()

    def _pass(self, requests: list[_Request], ending: tuple[float, bool] | None) -> None:
        batch, ranks, last = self._recorder.take(), self._ranks, ending is not None
        items = self._hand_on_items(batch)
        points, through = self._collect(batch, any(one.ends_the_step for one in requests))
        self._observers.show_own(points)
        if last:
            points = self._with_late_values(points, items)
        if isinstance(ranks, Sender):
            self._ticks(through)
            ranks.send(batch, points, through, items, last)
            return
        if ranks is not None:
            points = ranks.merged(batch, points, through, last)
            if ending is not None:
                points = join(points, ranks.rest(*ending))
            elif requests:
                points = join(points, ranks.caught_up(through, _SECONDS_FOR_OTHER_RANKS))
            points, through = in_step_order(points), min(through, ranks.through)
        points = self._observers.show(points, last)
        if last:
            points = self._with_late_values(points, [])
        ticks, closes_windows = self._ticks(through), any(r.closes_windows for r in requests)
        for stream in self._streams:
            stream.add(points, ticks, closes_windows)

    def _with_late_values(self, points: Points, items: list[QueuedItem]) -> Points:
        """No pass follows the last, in which a monitor may still have logged."""
        self._recorder.finish()
        if not (batch := self._recorder.take()).blocks:
            return points
        items += self._hand_on_items(batch)
        return in_step_order(join(points, self._collect(batch, at_once=True)[0]))

    def _hand_on_items(self, batch: Recorded) -> list[QueuedItem]:
        """One for each key and step, since TensorBoard would hide all others."""
        items = []
        for item in (item for block in batch.blocks for item in block.items):
            if self._group_of_key.get(key := item.capture.key) != item.group:
                self._group_of_key[key] = item.group
                items.append(item)
                if item.capture.is_notice and isinstance(notice := item.capture.value(), Alert):
                    self._observers.show_alert(key, notice.text)
            else:
                self._report_twice(key, item.step)
        for stream in self._streams:
            stream.add_items(items)
        return items

    def _collect(self, batch: Recorded, at_once: bool) -> tuple[Points, int]:
        points = self._unfinished
        if batch.blocks:
            fetched, stamps = fetch(batch.blocks, self._reporter)
            points = merge_groups(join(points, without_absent(fetched, self._reporter)))
            training = stamps[stamps[:, GROUP] < FIRST_EVALUATION]
            steps = training[:, GROUP].astype(np.int64)
            self._step_times = self._step_times.with_later(steps, training[:, TIME])

        at_once = at_once or any(mark.step == batch.finished_step for mark in batch.marks)
        just_finished = time.monotonic() - batch.finished_at < _GRACE
        through = batch.finished_step - (just_finished and not at_once)
        groups = points["group"]
        is_finished = (groups >= FIRST_EVALUATION) | (groups <= through)
        if batch.open_groups:
            is_finished &= ~np.isin(groups, batch.open_groups)
        finished, self._unfinished = split(points, is_finished)
        return in_step_order(finished), through

    def _report_twice(self, key: str, step: int) -> None:
        self._reporter.report(
            ("twice", key),
            f"{key!r} was logged more than once at step {step}, and only the first is written. "
            "Log it for one batch only, or give each one its own key.",
        )

    def _ticks(self, through: int) -> Ticks:
        ticks = self._step_times.between(self._last_tick, through)
        self._step_times = self._step_times.between(through, np.inf)
        self._last_tick = max(self._last_tick, through)
        return ticks
