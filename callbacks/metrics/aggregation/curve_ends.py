"""Keeps one value for each key and step, also across the fits and evaluations of one run."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from ..._utils.gil import sharing_the_gil
from ..._utils.problems import Reporter
from ...runs.run import CurveEnd
from ...values.keys import is_evaluation_key
from ...values.scalars.points import FIRST_EVALUATION, KEYS, NO_POINTS, Points, join, select
from ..recording.sources import is_fallback_value, is_unasked

# The same weights on the same data may differ by this much, through the order of a sum.
_SAME = 1e-5
_NO_END = CurveEnd(-1, math.nan)


class CurveEnds:
    """An evaluation's result that its curve cannot take is kept, under a key of its own."""

    def __init__(self, ends: Mapping[str, CurveEnd], reporter: Reporter, first_step: int) -> None:
        """A fit that resumes at `first_step` may evaluate there again. 0 for any other."""
        self._first_step = first_step or None
        self._logged_at_first_step: set[str] = set()
        self._ends = dict(ends)
        # Later ends, one for each key. An object for each would keep the garbage collector busy.
        self._newer = NO_POINTS
        self._reporter = reporter
        self._last_step = max((end.step for end in ends.values()), default=-1)
        self._is_known = np.zeros(0, bool)  # By key id.

    @property
    def ends(self) -> dict[str, CurveEnd]:
        """Each key's last point. Any thread may ask."""
        newer, ends = self._newer, self._ends.copy()
        for key, step, value in newer[["key", "step", "value"]].tolist():
            if step >= ends.get(KEYS.names[key], _NO_END).step:
                ends[KEYS.names[key]] = CurveEnd(step, value)
        return ends

    def at(self, step: int) -> dict[str, float]:
        """What a fit that resumes there meets again if it begins with the step's evaluation."""
        return {
            key: end.value
            for key, end in self.ends.items()
            if end.step == step and not key.endswith("_epoch")
            if key.startswith("train/") or is_evaluation_key(key)
        }

    def go_on_from(self, step: int, values: Mapping[str, float]) -> None:
        """After a kill, the run's record has no ends as late as its checkpoint."""
        self._ends |= {key: CurveEnd(step, value) for key, value in values.items()}
        self._last_step = max(self._last_step, step)

    def without_second_points(self, points: Points) -> Points:
        """`points` are in step order."""
        on_steps = np.flatnonzero(points["epoch"] >= 0)
        if not len(on_steps):
            return points
        own = select(points, points["epoch"] >= 0)
        steps, keys = own["step"], own["key"]
        is_doubtful = (own["group"] >= FIRST_EVALUATION) | (steps <= self._last_step)
        is_doubtful[self._first_of_new_keys(keys)] = True  # A key may come under two reductions.
        self._last_step = max(self._last_step, int(steps[-1]))
        if is_doubtful.any():
            is_doubtful = np.isin(steps, np.unique(steps[is_doubtful]))
            points = self._with_free_keys(points, on_steps[is_doubtful])
        self._move_ends(select(own, ~is_doubtful))
        return points

    def _first_of_new_keys(self, keys: np.ndarray) -> np.ndarray:
        known = self._is_known = np.pad(self._is_known, (0, len(KEYS.names) - len(self._is_known)))
        new = np.flatnonzero(~known[keys])
        known[keys[new]] = True
        return np.asarray(new[np.unique(keys[new], return_index=True)[1]])

    def _move_ends(self, points: Points) -> None:
        self._newer = _last_of_each_key(join(self._newer, _last_of_each_key(points)))

    def _with_free_keys(self, points: Points, at: np.ndarray) -> Points:
        self._ends, self._newer = self.ends, NO_POINTS
        chosen, keys = points[at], points["key"].copy()
        order = np.lexsort((-chosen["priority"], chosen["group"], chosen["step"]))
        fields = chosen[order][["key", "step", "group", "value", "priority"]].tolist()
        taken: set[tuple[str, int]] = set()
        places = zip(at[order].tolist(), fields, strict=True)
        for index, (key, step, group, value, priority) in sharing_the_gil(places):
            name = KEYS.names[key]
            is_silent = is_fallback_value(priority) or (
                is_unasked(priority) and (name, group) in taken
            )
            taken.add((name, group))
            if (free := self._free_key(name, step, value, is_silent)) != name:
                keys[index] = -1 if free is None else KEYS.id_of(free, KEYS.reductions[key])
        if (keys == points["key"]).all():
            return points
        points = points.copy()  # Other destinations have the same ones.
        points["key"] = keys
        return select(points, keys >= 0)

    def _free_key(self, name: str, step: int, value: float, is_silent: bool) -> str | None:
        """None if the value is not to be written."""
        is_earlier, is_result = step < self._ends.get(name, _NO_END).step, is_evaluation_key(name)
        if is_earlier and not is_result:
            return name
        # TensorBoard would hide a curve's later points behind an earlier one.
        stem = f"{name}_restored" if is_earlier else name
        second_to = None
        for key in (stem if n == 1 else f"{stem}_{n}" for n in itertools.count(1)):
            end = self._ends.get(key, _NO_END)
            if end.step < step:
                break
            if end.step == step:
                if is_silent or self._is_repeat(key, end, value) or _are_same(end.value, value):
                    return None
                if not is_result:
                    self._report_second(name, step, value)
                    return None
                second_to = second_to or key
        self._ends[key] = CurveEnd(step, value)
        if step == self._first_step:
            self._logged_at_first_step.add(key)
        if second_to is not None:
            self._reporter.report(
                ("twice", second_to),
                f"{second_to!r} has a value at step {step} already, so further ones get numbered "
                f"keys, starting with {key!r}. If you evaluate on several datasets, give each "
                "dataset or its metrics a name of its own.",
            )
        return key

    def _is_repeat(self, key: str, end: CurveEnd, value: float) -> bool:
        """The earlier value stays, as in a fit that was never interrupted."""
        if end.step != self._first_step or key in self._logged_at_first_step:
            return False
        self._logged_at_first_step.add(key)
        if not _are_same(end.value, value):
            self._reporter.remark(
                "repeat",
                f"This fit goes on from step {end.step}, whose values were logged already. They "
                f"stay: {key!r} keeps {end.value:.6g}, not {value:.6g}.",
            )
        return True

    def _report_second(self, name: str, step: int, value: float) -> None:
        self._reporter.report(
            ("twice", name),
            f"{name!r} was logged more than once at step {step}, and only the first is written, "
            f"not {value:.6g}. Log it once a step, or give each one its own key.",
        )


def _last_of_each_key(points: Points) -> Points:
    last = np.full(len(KEYS.names), -1)
    np.maximum.at(last, points["key"], np.arange(len(points)))
    return points.take(last[last >= 0])


def _are_same(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=_SAME) or (math.isnan(one) and math.isnan(other))
