"""The background thread that fetches values once, and hands finished points to each feed."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from ..._utils.problems import Reporter, describe
from ...values.scalars.absent import without_absent
from ...values.scalars.points import (
    FIRST_EVALUATION,
    NO_POINTS,
    Points,
    in_step_order,
    join,
    select,
    split,
)
from ...values.scalars.reduction import merge_groups
from ..ranks.exchange import Receiver, Sender
from ..recording.blocks import GROUP, TIME, fetch
from ..recording.captures import Pending
from ..recording.recorder import Batch, Recorder
from .backend_stream import Feed
from .observer import IS_PRIVATE, Watcher
from .windows import Ticks

INTERVAL = 1.0
# How long the newest step stays open for what is logged just after its batch has ended.
_GRACE = 0.25
# Another rank reports at least once an interval.
_SECONDS_FOR_OTHER_RANKS = 3 * INTERVAL


class _Request:
    def __init__(self, closes_windows: bool) -> None:
        self.closes_windows = closes_windows
        self.done = threading.Event()


class Collector:
    def __init__(
        self,
        recorder: Recorder,
        feeds: Sequence[Feed],
        watchers: Sequence[Watcher],
        ranks: Sender | Receiver | None,
        step: int,
        reporter: Reporter,
    ) -> None:
        self._recorder = recorder
        self._feeds = feeds
        self._watchers = list(watchers)
        self._ranks = ranks
        self._reporter = reporter
        self._unfinished = NO_POINTS
        self._step_times = Ticks()
        self._last_tick = step
        self._group_of_key: dict[str, int] = {}
        self._requests: deque[_Request] = deque()
        self._ending: tuple[float, bool] | None = None
        self._thread = threading.Thread(target=self._run, name="callbacks-collector", daemon=True)
        self._thread.start()

    def flush(self, timeout: float, closes_windows: bool) -> bool:
        """Hands on all that is queued."""
        self._requests.append(request := _Request(closes_windows))
        self._recorder.wake.set()
        return request.done.wait(timeout)

    def finish(self, timeout: float, failed: bool) -> bool:
        """Hands on all that is left. False if the device did not give its values in time."""
        self._ending = (timeout / 2, failed)
        self._recorder.wake.set()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def typed_keys_of_other_ranks(self) -> dict[str, int]:
        others = self._ranks.typed_keys if isinstance(self._ranks, Receiver) else {}
        return {key: rank for key, rank in others.items() if key not in self._group_of_key}

    def _run(self) -> None:
        ending = None
        while ending is None:
            self._recorder.wake.wait(INTERVAL)
            self._recorder.wake.clear()
            ending = self._ending
            requests = [self._requests.popleft() for _ in range(len(self._requests))]
            try:
                self._pass(requests, ending)
            except Exception as error:
                self._report_fault(f"Values near step {self._last_tick} were lost to", error)
            for request in requests:
                request.done.set()

    def _pass(self, requests: list[_Request], ending: tuple[float, bool] | None) -> None:
        batch, ranks, last = self._recorder.take(), self._ranks, ending is not None
        items = self._hand_on_items(batch)
        points, through = self._collect(batch, last or bool(requests))
        self._watch(lambda watcher: watcher.see_own(points))
        if isinstance(ranks, Sender):
            self._ticks(through)
            ranks.send(batch, points, through, items + self._posted_items(last), last)
            return
        if ranks is not None:
            points = ranks.merged(batch, points, through, last)
            if ending is not None:
                points = join(points, ranks.rest(*ending))
            elif requests:
                points = join(points, ranks.caught_up(through, _SECONDS_FOR_OTHER_RANKS))
            points, through = in_step_order(points), min(through, ranks.through)
        if self._watchers:
            added = self._watch(lambda watcher: watcher.see(points, last))
            points = in_step_order(join(select(points, ~IS_PRIVATE[points["key"]]), *added))
        ticks = self._ticks(through)
        closes_windows = last or any(request.closes_windows for request in requests)
        for feed in self._feeds:
            feed.add(points, ticks, closes_windows)
        self._posted_items(last)

    def _watch(self, call: Callable[[Watcher], Points | None]) -> list[Points]:
        added = []
        for watcher in list(self._watchers):
            try:
                if (points := call(watcher)) is not None:
                    added.append(points)
            except Exception as error:
                self._report_fault(f"{type(watcher).__name__} has missed steps, through", error)
        return added

    def _posted_items(self, last: bool) -> list[Pending]:
        """No pass follows the last, in which a watcher may still have raised an alert."""
        return self._hand_on_items(self._recorder.take()) if last else []

    def _hand_on_items(self, batch: Batch) -> list[Pending]:
        """One for each key and step, since TensorBoard would hide all others."""
        items = []
        for pending in (pending for block in batch.blocks for pending in block.items):
            key = pending.capture.key
            if self._group_of_key.get(key) != pending.group:
                self._group_of_key[key] = pending.group
                items.append(pending)
            else:
                self._reporter.report(
                    ("twice", key),
                    f"{key!r} was logged more than once at step {pending.step}, and only the first "
                    "is written. Log it for one batch only, or give each one its own key.",
                )
        for feed in self._feeds:
            feed.add_items(items)
        return items

    def _collect(self, batch: Batch, at_once: bool) -> tuple[Points, int]:
        points = self._unfinished
        if batch.blocks:
            fetched, stamps = fetch(batch.blocks, self._reporter)
            points = merge_groups(join(points, without_absent(fetched, self._reporter)))
            training = stamps[stamps[:, GROUP] < FIRST_EVALUATION]
            steps = training[:, GROUP].astype(np.int64)
            self._step_times = self._step_times.with_later(steps, training[:, TIME])

        groups = points["group"]
        # An evaluation that a failure cut short stays open: a part's mean is not its result.
        evaluated = (groups >= FIRST_EVALUATION) & (groups != (batch.open_evaluation or 0))
        at_once = at_once or any(mark.step == batch.finished_step for mark in batch.marks)
        just_finished = time.monotonic() - batch.finished_at < _GRACE
        through = batch.finished_step - (just_finished and not at_once)
        finished, self._unfinished = split(points, evaluated | (groups <= through))
        return in_step_order(finished), through

    def _ticks(self, through: int) -> Ticks:
        ticks = self._step_times.between(self._last_tick, through)
        self._step_times = self._step_times.between(through, np.inf)
        self._last_tick = max(self._last_tick, through)
        return ticks

    def _report_fault(self, start: str, error: Exception) -> None:
        self._reporter.report(
            ("collector", start[:8]),
            f"{start} a fault in the callbacks package ({describe(error)}). Training goes on. "
            "Please report this.",
            error,
        )
