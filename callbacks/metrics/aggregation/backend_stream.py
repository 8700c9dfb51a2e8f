"""One destination's view of a fit's points: its keys, in its windows."""

import secrets

from ..._utils import clock
from ...values.keys import KeyFilter
from ...values.scalars.points import (
    KEYS,
    NO_POINTS,
    PerKey,
    Points,
    in_step_order,
    join,
    select,
    split,
)
from ...values.scalars.unfinished import UnfinishedWindows
from ...values.spelling import misspelt_patterns
from ..export.backend import Writer
from ..export.pending import PendingMetrics
from ..export.worker import ExportWorker
from ..recording.captures import QueuedItem
from ..triggers import StepTrigger, Trigger
from ..windows import Ticks, Windows
from .curve_ends import CurveEnds


class BackendStream:
    """Runs on the aggregator's thread, so that it keeps working while its backend hangs.

    Attributes:
        last_windows: Those that were still open when it last had to write everything.
    """

    def __init__(
        self,
        worker: ExportWorker,
        keys: KeyFilter,
        every: int | str | None,
        step: int,
        pending: PendingMetrics,
        ends: CurveEnds | None,
    ) -> None:
        """With no `ends`, steps are the caller's, and may repeat."""
        self.worker = worker
        self._ends = ends
        self._typed_keys: set[str] = set()
        self._keys = keys
        self._passes = (
            None if keys.passes_all else PerKey(lambda k: keys.passes(KEYS.names[k]), bool)
        )
        trigger = worker.writer.default_trigger() if every is None else Trigger.parse(every)
        every_step = isinstance(trigger, StepTrigger) and trigger.steps == 1
        self._windows = None if every_step else Windows(trigger, step, pending.open_windows)
        self.last_windows = NO_POINTS
        self._attempts = pending.attempts
        # The newest checkpoint's state, for as long as no later step has come.
        self._saved: PendingMetrics | None = None
        if pending.step is not None:
            self._go_on_from(pending, step)

    def pending(self, step: int, deadline: float) -> PendingMetrics:
        """Call it just after a flush. It waits until `deadline` for the backend to catch up."""
        worker, saved = self.worker, self._saved
        undelivered = worker.undelivered(deadline)
        revision = saved.revision if saved and saved.step == step else (secrets.token_hex(4), 0)
        pending = self._state(
            undelivered if worker.writer.keeps_rows else NO_POINTS, step, revision
        )
        if not worker.has_written and worker.context.run.attempt > 1:
            pending = pending._replace(keeps_through=worker.context.keeps_through)
        self._note_save(pending := pending._replace(not_taken_back=worker.not_taken_back))
        return pending

    def note_curve_ends(self) -> None:
        if self._ends is not None:
            self.worker.context.run.note_curve_ends(self._ends.ends)

    def report_misspelt_patterns(self) -> None:
        """Once every key has had its turn. A pattern like no key may be meant for a later test."""
        if self._ends is None or not self._keys.included:
            return
        keys = {*self._ends.ends, *self._typed_keys.copy()}
        for problem in misspelt_patterns("include", self._keys.included, keys, only_close=True):
            self.worker.context.warn_once(problem, f"{self.worker.label}'s {problem}")

    def add_items(self, items: list[QueuedItem]) -> None:
        """Typed values keep their own step, whatever the windows."""
        takes = self.worker.writer.takes
        for item in items:
            capture = item.capture
            self._typed_keys.add(capture.key)
            if takes(capture.kind) and (capture.is_notice or self._keys.passes(capture.key)):
                self.worker.put_item(item)

    def add(self, points: Points, ticks: Ticks, last: bool) -> None:
        worker = self.worker
        if self._ends is not None:
            points = self._ends.without_second_points(points)
        if self._passes is not None:
            points = select(points, self._passes[points["key"]])
        if (saved := self._saved) is not None and saved.step is not None:
            late, points = split(points, (points["step"] <= saved.step) & (points["epoch"] >= 0))
            if len(late):
                self._add_after_checkpoint(late, saved, saved.step)
            if len(ticks.steps) and ticks.steps[-1] > saved.step:
                self._saved = None
        points = self._windowed(points, ticks)
        if last and self._windows is not None:
            self.last_windows = self._windows.open_points
            points = in_step_order(join(self._windows.close(), points))
        if len(points):
            worker.put_rows(points)
        worker.report_stall()

    def _windowed(self, points: Points, ticks: Ticks) -> Points:
        if len(points) and self.worker.writer.wants_totals:
            self.worker.context.add_to_totals(points)
        return points if self._windows is None else self._windows.add(points, ticks, clock.now())

    def _go_on_from(self, pending: PendingMetrics, step: int) -> None:
        worker = self.worker
        unfinished = UnfinishedWindows.of(pending.open_windows, pending.not_taken_back, step)
        worker.context.go_on_from(pending.totals, pending.attempts, unfinished)
        worker.take_back(unfinished)
        if self._ends is not None:
            self._ends.go_on_from(step, pending.at_its_step)
        closed = pending.open_windows if self._windows is None else self._windows.close_if_overdue()
        for points in filter(len, (pending.undelivered, closed)):
            worker.put_rows(points)
        self._note_save(pending)

    def _note_save(self, pending: PendingMetrics) -> None:
        if self._windows is not None or self._may_lose_rows(pending):
            rows = pending.undelivered
            self._saved = pending._replace(undelivered=select(rows, rows["step"] == pending.step))

    def _may_lose_rows(self, saved: PendingMetrics) -> bool:
        """To a kill, or to a resumed fit that replaces the checkpoint's step too."""
        return bool(self.worker.writer.values_at_risk) or saved.keeps_through is not None

    def _add_after_checkpoint(self, points: Points, saved: PendingMetrics, step: int) -> None:
        """No resumed fit logs these again, so the run's record keeps what a kill could lose."""
        worker, (name, count) = self.worker, saved.revision
        if len(rows := self._windowed(points, Ticks())):
            worker.put_rows(rows)
        # The record may be written before the rows. A writer that knows what it holds skips them.
        skips_repeats = type(worker.writer).held_from is not Writer.held_from
        keeps_rows = skips_repeats or self._may_lose_rows(saved)
        at_risk = join(saved.undelivered, rows) if keeps_rows else NO_POINTS
        state = self._state(at_risk, step, (name, count + len(points)))
        self._saved = state._replace(keeps_through=saved.keeps_through)
        self._saved.note_in(worker.context.run)
        worker.save_record()

    def _state(self, undelivered: Points, step: int, revision: tuple[str, int]) -> PendingMetrics:
        writer, now = self.worker.writer, clock.now()
        since = undelivered["time"].min(initial=now)
        earlier = (attempt for attempt in self._attempts if attempt[1] >= since)
        return PendingMetrics(
            undelivered,
            NO_POINTS if self._windows is None else self._windows.open_points,
            writer.all_totals() if writer.wants_totals else None,
            step,
            attempts=(*earlier, (writer.context.run.attempt, now)),
            revision=revision,
            at_its_step={} if self._ends is None else self._ends.at(step),
        )
