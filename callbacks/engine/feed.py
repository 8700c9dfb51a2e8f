"""One destination's view of a fit's points: its keys, in its windows."""

from ..rules import clock
from ..rules.keys import KeyFilter
from ..rules.triggers import StepTrigger, Trigger
from ..values.run_file import RunFile
from .channel import Channel
from .items import Pending
from .points import KEYS, PerKey, Points, select
from .totals import with_points
from .windows import Tick, Windows


class Feed:
    """Runs on the collector's thread, so that it keeps working while its backend hangs."""

    def __init__(self, channel: Channel, keys: KeyFilter, trigger: Trigger, step: int) -> None:
        self._channel = channel
        self._keys = keys
        self._passes = (
            None if keys.passes_all else PerKey(lambda k: keys.passes(KEYS.names[k]), bool)
        )
        every_step = isinstance(trigger, StepTrigger) and trigger.steps == 1
        self._windows = None if every_step else Windows(trigger, step)

    def add_items(self, items: list[Pending]) -> None:
        """Typed values keep their own step, whatever the windows."""
        takes = self._channel.writer.takes
        for pending in items:
            key, kind = pending.capture.key, pending.capture.kind
            if takes(kind) and (kind == RunFile.kind or self._keys.passes(key)):
                self._channel.put_item(pending)

    def add(self, points: Points, ticks: list[Tick], last: bool) -> None:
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
