"""What the page keeps of one run. It reads the run again, once the plan has given it its share."""

import json
from typing import Any, NamedTuple

import numpy as np

from ...reading import columns
from ...reading.reader import Entry
from ...reading.stored_run import reader_of
from ...values.text import Text
from .axes import Axis
from .epochs import EpochSpans
from .media import MediaPicker, Name, loaded
from .outline import Outline, WholeCurve
from .plan import Plan, Survey

ALERTS = "alerts/"
EPOCH_KEY = "train/epoch"
_MOST_ALERTS = 50
_FEW_POINTS = 10_000


class Alert(NamedTuple):
    key: str
    step: int
    text: str


class PageContents(NamedTuple):
    """`lines` has each key's as JSON. `axes` are by what the steps count, and then by name."""

    lines: dict[str, list[str]]
    axes: dict[str, dict[str, object]]
    media: dict[Name, list[dict[str, Any]]]
    media_size: int
    alerts: list[Alert]
    alerts_left_out: int


def contents_of(survey: Survey, plan: Plan, typed: dict[Name, int], room: int) -> PageContents:
    """`typed` counts the typed values to choose from, and `room` is the bytes for those."""
    names = {key for key, _ in survey.typed if key.startswith(ALERTS)} | {key for key, _ in typed}
    reader = reader_of(survey.run, lambda key: True, names.__contains__ if names else None)
    replaces = reader.steps_may_repeat
    found = reader.fold(
        lambda: _Gatherer(survey, plan, MediaPicker(typed, room, replaces)), _Gatherer.add
    )
    return found.contents()


class _Gatherer:
    def __init__(self, survey: Survey, plan: Plan, media: MediaPicker) -> None:
        self._survey, self._plan, self._media = survey, plan, media
        self._sizes = {curve.key: curve for curve in survey.curves.values()}
        self._curves: dict[str, WholeCurve | Outline] = {}
        for usual in survey.charted.intersection(plan.charts):
            size = survey.curves[usual]
            is_short = plan.keeps_whole(usual, size)
            for key in (size.key, *size.bounds):
                self._curves[key] = WholeCurve() if is_short else Outline(plan.charts[usual])
        own = {usual: survey.curves.get(usual) for usual in (*plan.axes, EPOCH_KEY)}
        self._axis_names = {size.key: name for name, size in own.items() if size and size.may_grow}
        self._axes = {key: Axis(plan.bends) for key in self._axis_names}
        self._clocks = {size.axis: Axis(plan.bends) for size in self._sizes.values()}
        # The longest curve has the time of nearly every step, and the short ones fill its gaps.
        longest = {s.axis: s.key for s in sorted(self._sizes.values(), key=lambda s: s.points)}
        self._timed = {*longest.values()} | {
            key for key, size in self._sizes.items() if size.points <= _FEW_POINTS
        }
        self._epoch_key = survey.curves[EPOCH_KEY].key if EPOCH_KEY in survey.curves else None
        self._epochs, self._logged_epochs = EpochSpans(), EpochSpans()
        self._met: set[str] = set()
        self._alerts: list[Alert] = []
        self._alerts_left_out = 0
        self._waiting: list[Any] = []
        self._waiting_size = 0

    def add(self, part: Any) -> None:
        if not isinstance(part, Entry):
            self._waiting.append(part)
            self._waiting_size += len(part) + 100  # A slow fit's batches are small.
            if self._waiting_size >= columns.VALUES_AT_ONCE:
                self._take_waiting()
        elif not (part.key.startswith(ALERTS) and part.kind == "text"):
            self._media.add(part)
        elif len(self._alerts) == _MOST_ALERTS:
            self._alerts_left_out += 1
        elif isinstance(value := loaded(part), Text):
            self._alerts.append(Alert(part.key, part.step, value.text))

    def contents(self) -> PageContents:
        self._take_waiting()
        lines = {
            usual: [
                self._line(key, size.key) for key in (size.key, *size.bounds) if key in self._met
            ]
            for usual, size in self._survey.curves.items()
            if size.key in self._curves and size.key in self._met
        }
        return PageContents(
            lines, self._all_axes(), *self._media.kept(), self._alerts, self._alerts_left_out
        )

    def _take_waiting(self) -> None:
        waiting, self._waiting, self._waiting_size = list(filter(len, self._waiting)), [], 0
        if not waiting:
            return
        batch = columns.joined(waiting)
        all_steps, all_values = batch["step"].to_numpy(), batch["value"].to_numpy()
        times, epochs = columns.times_of(batch), columns.epochs_of(batch)
        for key, rows in columns.rows_by_key(batch):
            steps, values = all_steps[rows], all_values[rows]
            self._met.add(key)
            for taker in (self._curves.get(key), self._axes.get(key)):
                if taker is not None:
                    taker.add(steps, values)
            if key == self._epoch_key and np.isfinite(values).all():
                self._logged_epochs.add(steps, values.astype(np.int32))
            if key in self._timed:
                axis, own = self._sizes[key].axis, times[rows]
                if (has_time := np.isfinite(own)).any():
                    self._clocks[axis].add(steps[has_time], own[has_time])
                if axis == "step":
                    self._epochs.add(steps, epochs[rows])

    def _line(self, key: str, charted_key: str) -> str:
        bound = {} if key == charted_key else {"bound": key.partition("/")[0]}
        return json.dumps(self._curves[key].columns() | bound, separators=(",", ":"))

    def _all_axes(self) -> dict[str, dict[str, object]]:
        axes: dict[str, dict[str, object]] = {
            counted: {"time": clock.columns(unit=60)} for counted, clock in self._clocks.items()
        }
        logged = {
            name: self._axes[key].columns()
            for key, name in self._axis_names.items()
            if key in self._met and self._axes[key].only_grows
        }
        own = axes.setdefault("step", {})
        own |= {f"key:{name}": logged[name] for name in self._plan.axes if name in logged}
        own["epoch"] = self._epoch_axis(logged.get(EPOCH_KEY))
        return axes

    def _epoch_axis(self, logged: Any) -> object:
        """transformers' key counts the epochs that are done, and Lightning's `epoch` names one."""
        about = self._survey.about
        known_end = about.record.next_epoch if about.record else None
        marks = about.epoch_marks or self._epochs.marks(known_end)
        if not marks and logged is not None:
            if self._epoch_key == EPOCH_KEY or any(place % 1 for place in logged["places"]):
                return logged
            marks = self._logged_epochs.marks(known_end)
        axis = Axis(self._plan.bends)
        if marks:
            steps, epochs = zip(*marks, strict=True)
            axis.add(np.array(steps), np.array(epochs, float))
        return axis.columns()
