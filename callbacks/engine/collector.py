"""The background thread that fetches values once, and hands finished points to each feed."""

import threading
import time
from collections import deque
from collections.abc import Sequence

import numpy as np

from ..rules.problems import Reporter, describe
from .blocks import GROUP, TIME, fetch
from .feed import Feed
from .items import Pending
from .points import FIRST_EVALUATION, NO_POINTS, Points, in_step_order, join, split
from .recorder import Batch, Recorder
from .reduction import merge_groups
from .windows import Tick

INTERVAL = 1.0
# How long the newest step stays open for what is logged just after its batch has ended.
_GRACE = 0.25


class Collector:
    def __init__(
        self, recorder: Recorder, feeds: Sequence[Feed], step: int, reporter: Reporter
    ) -> None:
        self._recorder = recorder
        self._feeds = feeds
        self._reporter = reporter
        self._unfinished = NO_POINTS
        self._step_times: dict[int, float] = {}
        self._last_tick = step
        self._group_of_key: dict[str, int] = {}
        self._flushes: deque[threading.Event] = deque()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="callbacks-collector", daemon=True)
        self._thread.start()

    def flush(self, timeout: float) -> None:
        """Hands on all that is queued, and closes the open windows."""
        self._flushes.append(done := threading.Event())
        self._recorder.wake.set()
        done.wait(timeout)

    def finish(self, timeout: float) -> bool:
        """Hands on all that is left. False if the device did not give its values in time."""
        self._stopping = True
        self._recorder.wake.set()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _run(self) -> None:
        last = False
        while not last:
            self._recorder.wake.wait(INTERVAL)
            self._recorder.wake.clear()
            last = self._stopping
            flushes = [self._flushes.popleft() for _ in range(len(self._flushes))]
            try:
                batch, everything = self._recorder.take(), last or bool(flushes)
                items = self._items(batch)
                for feed in self._feeds:
                    feed.add_items(items)
                points, ticks = self._collect(batch, everything)
                # Other ranks' points join here: each carries its key, group, weight and reduction.
                for feed in self._feeds:
                    feed.add(points, ticks, everything)
            except Exception as error:
                self._reporter.report(
                    "collector",
                    f"Values near step {self._last_tick} were lost to a fault in the callbacks "
                    f"package ({describe(error)}). Training goes on. Please report this.",
                    error,
                )
            for done in flushes:
                done.set()

    def _items(self, batch: Batch) -> list[Pending]:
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
        return items

    def _collect(self, batch: Batch, last: bool) -> tuple[Points, list[Tick]]:
        points = self._unfinished
        if batch.blocks:
            fetched, stamps = fetch(batch.blocks, self._reporter)
            points = merge_groups(join(points, fetched))
            training = stamps[stamps[:, GROUP] < FIRST_EVALUATION]
            steps = training[:, GROUP].astype(np.int64).tolist()
            self._step_times.update(zip(steps, training[:, TIME].tolist(), strict=True))

        groups = points["group"]
        # An evaluation that a failure cut short stays open: a part's mean is not its result.
        evaluated = (groups >= FIRST_EVALUATION) & (groups != (batch.open_evaluation or 0))
        just_finished = time.monotonic() - batch.finished_at < _GRACE
        through = batch.finished_step - (just_finished and not last and not evaluated.any())
        finished, self._unfinished = split(points, evaluated | (groups <= through))
        return in_step_order(finished), self._ticks(through)

    def _ticks(self, through: int) -> list[Tick]:
        times, after = self._step_times, self._last_tick
        ticks = sorted(tick for tick in times.items() if after < tick[0] <= through)
        self._step_times = {step: when for step, when in times.items() if step > through}
        self._last_tick = max(after, through)
        return ticks
