"""One destination's view of a fit's points: its keys, in its windows."""

from ..._utils import clock
from ..._utils.keys import KeyFilter
from ..._utils.triggers import StepTrigger, Trigger
from ...values.scalars.points import KEYS, NO_POINTS, PerKey, Points, select
from ...values.scalars.totals import with_points
from ..export.pending import Carry
from ..export.worker import Channel
from ..recording.captures import Pending
from .windows import Ticks, Windows


class Feed:
    """Runs on the collector's thread, so that it keeps working while its backend hangs."""

    def __init__(
        self, channel: Channel, keys: KeyFilter, trigger: Trigger, step: int, carry: Carry
    ) -> None:
        self._channel = channel
        self._keys = keys
        self._passes = (
            None if keys.passes_all else PerKey(lambda k: keys.passes(KEYS.names[k]), bool)
        )
        every_step = isinstance(trigger, StepTrigger) and trigger.steps == 1
        self._windows = None if every_step else Windows(trigger, step, carry.open_windows)
        if carry.totals is not None:
            channel.context.totals, channel.context.carries_totals = carry.totals, True
        for points in (carry.undelivered, *([carry.open_windows] if every_step else [])):
            if len(points):
                channel.put(points)

    def carry(self) -> Carry:
        """Call it just after a flush, from the training thread."""
        channel = self._channel
        undelivered = channel.undelivered() if channel.writer.keeps_rows else NO_POINTS
        return Carry(
            undelivered,
            NO_POINTS if self._windows is None else self._windows.open_points,
            channel.writer.all_totals() if channel.writer.wants_totals else None,
            None if channel.has_written else channel.context.keeps_through,
        )

    def add_items(self, items: list[Pending]) -> None:
        """Typed values keep their own step, whatever the windows."""
        takes = self._channel.writer.takes
        for pending in items:
            capture = pending.capture
            if takes(capture.kind) and (capture.is_notice or self._keys.passes(capture.key)):
                self._channel.put_item(pending)

    def add(self, points: Points, ticks: Ticks, last: bool) -> None:
        channel = self._channel
        if self._passes is not None:
            points = select(points, self._passes[points["key"]])
        if len(points) and channel.writer.wants_totals:
            channel.context.totals = with_points(channel.context.totals, points)
        if self._windows is not None:
            points = self._windows.add(points, ticks, clock.now(), last)
        if len(points):
            channel.put(points)
        channel.report_stall()
