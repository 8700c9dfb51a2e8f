"""One destination's view of a fit's points: its keys, in its windows."""

from ..._utils import clock
from ...values.keys import KeyFilter
from ...values.scalars.points import KEYS, NO_POINTS, PerKey, Points, select
from ...values.spelling import misspelt_patterns
from ..export.pending import PendingMetrics
from ..export.worker import ExportWorker
from ..recording.captures import QueuedItem
from ..triggers import StepTrigger, Trigger
from ..windows import Ticks, Windows
from .curve_ends import CurveEnds


class BackendStream:
    """Runs on the aggregator's thread, so that it keeps working while its backend hangs."""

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
        if pending.totals is not None:
            worker.context.restore_totals(pending.totals)
        for points in (pending.undelivered, *([pending.open_windows] if every_step else [])):
            if len(points):
                worker.put_rows(points)

    def pending(self, step: int, deadline: float) -> PendingMetrics:
        """Call it just after a flush. It waits until `deadline` for the backend to catch up."""
        worker, writer = self.worker, self.worker.writer
        undelivered = worker.undelivered(deadline)
        return PendingMetrics(
            undelivered if writer.keeps_rows else NO_POINTS,
            NO_POINTS if self._windows is None else self._windows.open_points,
            writer.all_totals() if writer.wants_totals else None,
            None if worker.has_written else worker.context.keeps_through,
            step,
        )

    def note_curve_ends(self) -> None:
        if self._ends is not None:
            self.worker.context.run.note_curve_ends(self._ends.ends)

    def report_misspelt_patterns(self) -> None:
        """Once every key has had its turn. A pattern like no key may be meant for a later test."""
        if self._ends is None or not self._keys.included:
            return
        keys = {*self._ends.ends.copy(), *self._typed_keys.copy()}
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
        if len(points) and worker.writer.wants_totals:
            worker.context.add_to_totals(points)
        if self._windows is not None:
            points = self._windows.add(points, ticks, clock.now(), last)
        if len(points):
            worker.put_rows(points)
        worker.report_stall()
