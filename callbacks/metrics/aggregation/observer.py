"""Shows every step's values to the monitors, on the aggregator's thread."""

import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ..._utils import clock
from ..._utils.problems import Reporter, describe
from ..._utils.text import encodable
from ...values.keys import PRIVATE
from ...values.scalars.points import (
    KEYS,
    NO_POINTS,
    POINT,
    USUAL,
    PerKey,
    Points,
    in_step_order,
    join,
    split,
)
from ...values.scalars.rows import Rows
from ..progress import Progress
from ..recording.recorder import Recorder

_IS_PRIVATE = PerKey(lambda key: KEYS.names[key].startswith(PRIVATE), bool)


class Observer:
    """The half of `Monitor` that the background side calls."""

    # "always"; "enabled", which is unless every destination is disabled; or "written", which also
    # needs a destination in the list. At other times it gets no hook and no row.
    works_when: Literal["always", "enabled", "written"] = "always"
    # Whether `standard()` has made it, and the user did not choose it.
    is_standard = False

    @property
    def observes_rows(self) -> bool:
        """Whether this fit's rows are shown to it. It is asked after `begin_observing`."""
        names = ("observe_rows", "observe_own_rows")
        return any(getattr(type(self), name) is not getattr(Observer, name) for name in names)

    def begin_observing(self) -> None:
        """On the training thread, before each fit and each evaluation outside one."""

    def observe_own_rows(self, rows: Rows) -> None:
        """On every rank: its own values, before they are merged with the others'."""

    def observe_rows(self, rows: Rows) -> None:
        """On rank 0: the job's values since the last call, with no window. There may be none."""

    def observe_alert(self, key: str, text: str) -> None:
        """Each alert of any monitor. On rank 0 it also gets those of the other ranks."""

    def end_observing(self) -> None:
        """On rank 0, after the last rows. What it logs is still written."""


class Observers:
    def __init__(
        self,
        members: Sequence[Observer],
        recorder: Recorder,
        progress: Progress,
        reporter: Reporter,
    ) -> None:
        self._members = members
        self._recorder, self._progress, self._reporter = recorder, progress, reporter
        self._showing_on: threading.Thread | None = None
        self._shown = NO_POINTS
        self._added: list[Points] = []

    def show_own(self, points: Points) -> None:
        if self._members:
            rows = Rows(*split(points, ~_IS_PRIVATE[points["key"]]))
            self._call(lambda member: member.observe_own_rows(rows))

    def show_alert(self, key: str, text: str) -> None:
        self._call(lambda member: member.observe_alert(key, text))

    def show(self, points: Points, last: bool) -> Points:
        """Returns the points for the backends: with the monitors' own, and no private ones."""
        public, private = split(points, ~_IS_PRIVATE[points["key"]])
        if not self._members:
            return public
        rows = Rows(public, private)
        self._showing_on, self._shown = threading.current_thread(), points
        self._call(lambda member: member.observe_rows(rows))
        if last:
            self._call(lambda member: member.end_observing())
        added, self._added, self._showing_on, self._shown = self._added, [], None, NO_POINTS
        return in_step_order(join(public, *added))

    def log_at(self, step: Any, values: Mapping[str, Any], reduce: str, epoch: int | None) -> None:
        """Numbers for the block that is being shown join its rows. The rest is a row of its own."""
        steps, rest = np.atleast_1d(step), dict(values)
        if self._showing_on is threading.current_thread() and epoch is None:
            numbers = {key: rest.pop(key) for key in values if _are_numbers(values[key], steps)}
            if numbers and len(steps):
                self._added.append(self._points(steps, numbers, reduce))
        for index, one in enumerate(steps.tolist() if rest else ()):
            row = {key: value[index] for key, value in rest.items()} if np.ndim(step) else rest
            self._recorder.post(row, one, self._progress.epoch if epoch is None else epoch, reduce)

    def _points(self, steps: Any, numbers: Mapping[str, Any], reduce: str) -> Points:
        made = np.zeros((len(steps), len(numbers)), POINT)
        made["step"] = made["group"] = steps[:, None]
        made["epoch"], made["time"] = self._progress.epoch, clock.now()
        made["weight"], made["steps"], made["priority"] = 1, 1, USUAL
        if len(shown := self._shown):
            at = np.searchsorted(shown["step"], steps).clip(max=len(shown) - 1)
            for field in ("epoch", "time"):
                made[field] = shown[field][at, None]
        for column, (key, values) in zip(made.T, numbers.items(), strict=True):
            column["key"] = KEYS.id_of(encodable(str(key)), reduce)
            column["value"] = column["low"] = column["high"] = values
            if np.asarray(values).dtype.kind != "f":
                column["integer"], column["is_integer"] = values, True
        return made.ravel()

    def _call(self, method: Callable[[Observer], None]) -> None:
        for member in self._members:
            try:
                method(member)
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                self._reporter.report(
                    ("monitor", id(member)),
                    f"{type(member).__name__} failed near step {self._progress.step}, at "
                    f"{place.filename}:{place.lineno} ({describe(error)}). Training goes on and "
                    "it is still called, but it may miss some steps each time it fails. This is "
                    "reported only once.",
                    error,
                )


def _are_numbers(value: Any, steps: Any) -> bool:
    if not isinstance(value, int | float | list | np.ndarray | np.generic):
        return False
    array = np.asarray(value)
    return array.dtype.kind in "biuf" and array.shape in ((), steps.shape)
