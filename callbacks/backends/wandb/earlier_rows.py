"""Tells which rows a resumed run has already, since a checkpoint carries those at risk."""

import math
from typing import TYPE_CHECKING, NamedTuple

from ...values.keys import OWN_AXES
from . import run_folder

if TYPE_CHECKING:
    from wandb.sdk.wandb_run import Run

# The summary may reach the server one row before the history does. This key of it never does.
SENT_UNTIL = "_sent_until"


class EarlierRows(NamedTuple):
    """The step and the time of the last row that earlier attempts have left."""

    step: float = -1.0
    time: float = 0.0

    @classmethod
    def of(cls, run: "Run", first_step: int) -> "EarlierRows":
        """On the server, or in a folder that is yet to be synced."""
        found = [cls()]
        summary = dict(run.summary) if run.resumed and not run.offline else {}
        if isinstance(summary.get("step"), int | float) and "_timestamp" in summary:
            step, stamp = summary["step"], summary["_timestamp"]
            is_sure = summary.get(SENT_UNTIL) == stamp
            found.append(cls(step, stamp) if is_sure else cls(step - 1, math.nextafter(stamp, 0)))
        for path in () if run.disabled else run_folder.earlier_files(run.settings.sync_file):
            is_trusted = run.offline or run_folder.is_offline(path)
            if is_trusted and (time := run_folder.last_timestamp(str(path))) is not None:
                found.append(cls(math.inf, time))
        last = max(found, key=lambda row: row.time)
        return cls(min(last.step, first_step), last.time)

    def include(self, step: int, epoch: int, time: float) -> bool:
        return time <= self.time and (step <= self.step or epoch in OWN_AXES)
