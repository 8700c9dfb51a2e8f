"""On rank 0: holds each step until every rank has reported it, then makes one point per key."""

import math
from collections import Counter, deque
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...values.scalars.points import (
    FIRST_EVALUATION,
    KEYS,
    NO_POINTS,
    Points,
    in_step_order,
    join,
    new_group,
    split,
)
from ...values.scalars.reduction import merge_groups
from ..recording.recorder import CHECKPOINT, Mark
from .layout import FIRST_PLACE, Axes
from .replicas import Replicas
from .reports import WIRE, RankReport, as_points, folded

LATE_SECONDS = 30.0
# How long a rank must have been idle before it counts as having no part in a new evaluation.
_SECONDS_TO_BEGIN = 0.25


class _Rank:
    def __init__(self) -> None:
        self.through = -1
        self.shift = 0  # From its steps to rank 0's.
        self.evaluating = self.closed = self.left_out = False
        self.place = FIRST_PLACE
        self.heard = self.last_change = -math.inf
        self.takes_part: dict[str, bool] = {}  # By the label of an evaluation.
        self.keys: list[int] = []  # Our id for each of its own.
        self.marks: Counter[tuple[int, str]] = Counter()


class Merger:
    """A step is complete on a rank once that rank has finished a later one. For a checkpoint, it
    is enough that it has ended the same evaluations and epochs at that step as the others.

    Args:
        fixed_step: The step of an evaluation outside a fit, which only rank 0 knows.
        on_late: Is told of the ranks that are left out, and from which step.
    """

    def __init__(
        self, replicas: Replicas, fixed_step: int | None, on_late: Callable[[list[int], int], None]
    ) -> None:
        self.released = -1
        self._replicas, world_size = replicas, replicas.layout.devices
        self._ranks = [_Rank() for _ in range(world_size)]
        self._fixed_step = fixed_step
        self._on_late = on_late
        self._own = NO_POINTS
        self._others: dict[Axes, Points] = {}  # By place in a replica.
        self._own_keys: set[int] = set()  # Of all that was released.
        self._others_keys: set[int] = set()
        self._groups: dict[tuple[int, str, int], int] = {}
        self._waits: deque[tuple[float, int]] = deque()  # Since when each step has been held.
        self._key_table = np.empty(0, np.int32)
        self._key_offsets = np.zeros(world_size, np.intp)
        self._stamp = (0, 0.0)  # The epoch and the time, for keys that rank 0 lacks.

    @property
    def still_open(self) -> list[int]:
        return [n for n, r in enumerate(self._ranks) if n and not (r.closed or r.left_out)]

    @property
    def behind(self) -> list[int]:
        return [n for n in self.still_open if self._ranks[n].through < self._ranks[0].through]

    def shift(self, rank: int, steps: int) -> None:
        self._ranks[rank].shift = steps

    def place(self, rank: int, place: Axes) -> None:
        self._ranks[rank].place = place

    def add_own(
        self, points: Points, through: int, marks: Sequence[Mark], evaluating: bool, now: float
    ) -> Points:
        """Returns the points that need no merging: those that a monitor posted."""
        own = self._ranks[0]
        own.through, own.evaluating = through, evaluating
        shared = self._shared_groups(own, marks)
        groups = points["group"]
        merged, posted = split(points, (groups < FIRST_EVALUATION) | np.isin(groups, list(shared)))
        if len(merged):
            merged = merged.copy()
            for group, (_, common) in shared.items():
                merged["group"][merged["group"] == group] = common
            self._own = join(self._own, merged)
            self._stamp = (int(merged["epoch"][-1]), float(merged["time"][-1]))
            self._waits.append((now, int(merged["step"].max())))
        return posted

    def add(self, reports: Sequence[RankReport], now: float) -> None:
        by_place: dict[Axes, list[RankReport]] = {}
        for report in reports:
            by_place.setdefault(self._ranks[report.rank].place, []).append(report)
        for place, theirs in by_place.items():
            if len(points := self._read(theirs, now)):
                self._others[place] = merge_groups(join(self._others.get(place, NO_POINTS), points))
                self._waits.append((now, int(self._others[place]["step"].max())))

    def has_heard_all(self, step: int, asked_at: float) -> bool:
        """For a checkpoint. A rank whose answer shows no sign of an evaluation sits it out."""
        wanted, missing = self._marks_at(step), self._ranks_missing_a_mark(step)
        for rank in missing:
            if rank.evaluating and not self._ranks[0].evaluating:  # It has gone on with no save.
                rank.marks[step, CHECKPOINT] = wanted[step, CHECKPOINT]
            known = [rank.takes_part.get(label) for _, label in wanted - rank.marks]
            is_idle = rank.heard - rank.last_change >= _SECONDS_TO_BEGIN or None not in known
            if rank.heard > asked_at and is_idle and not (rank.evaluating or any(known)):
                rank.takes_part |= {label: False for _, label in wanted - rank.marks}
                rank.marks |= wanted
        is_through = all(rank.through >= step for rank in self._awaited())
        # Rank 0's own thread is the one that waits.
        return is_through and all(r is self._ranks[0] for r in self._ranks_missing_a_mark(step))

    def release_so_far(self, step: int, may_be_ahead: bool) -> Points:
        """For a checkpoint: the step's training values, and the evaluations that all have ended.

        A rank that `may_be_ahead` may have logged what rank 0 will log after its checkpoint. So
        a key that rank 0 lacks there is held, unless earlier steps show that it is not rank 0's.
        """
        step = min(step, *(rank.through for rank in self._awaited()))
        here = [rank for rank in self._awaited() if rank.through == step]
        epochs = self._ranks[0].marks[step, "epoch"]
        if any(rank.marks[step, "epoch"] < epochs for rank in here):
            return NO_POINTS
        ended = [
            group
            for (at, label, count), group in self._groups.items()
            if at == step and all(rank.marks[at, label] >= count for rank in here)
        ]
        own = self._own["key"][self._own["group"] == step].tolist()
        keys = [*own, *(self._others_keys - self._own_keys)]

        def is_due(points: Points) -> NDArray[np.bool_]:
            is_training = points["group"] == step
            if may_be_ahead:
                is_training &= np.isin(points["key"], keys)
            return np.asarray(
                (points["step"] < step) | is_training | np.isin(points["group"], ended)
            )

        self.released = max(self.released, step)
        return self._take(is_due)

    def drop_cut_evaluations(self, cut: Collection[int], heard_since: float) -> None:
        """At the end: those that the ranks in `cut`, dead ones or slow ones have not ended.

        The others' part is no result, and a resumed fit may evaluate again.
        """
        ranks = [
            rank
            for number, rank in enumerate(self._ranks)
            if number in cut
            or (
                number in self.still_open
                and (rank.evaluating or -math.inf < rank.heard < heard_since)
            )
        ]
        groups = [
            group
            for (step, label, count), group in self._groups.items()
            for rank in ranks
            if rank.takes_part.get(label, True) and rank.marks[step, label] < count
            if rank.through <= step
        ]
        self._take(lambda points: np.isin(points["group"], groups))

    def release(self, now: float, everything: bool = False, at_once: bool = True) -> Points:
        """With `everything`, no rank is waited for.

        Unless `at_once`, the newest step is held: a rank may still log at it, as at a fit's end.
        """
        if everything:
            step = max([self._ranks[0].through, *(step for _, step in self._waits)])
        else:
            step = max(self._complete_step(at_once), self._overdue_step(now))
        while self._waits and self._waits[0][1] <= step:
            self._waits.popleft()
        self.released = max(self.released, step)
        self._forget_marks()
        return self._take(lambda points: points["step"] <= step)

    def _take(self, is_due: Callable[[Points], NDArray[np.bool_]]) -> Points:
        due = {}
        for place, points in self._others.items():
            due[place], self._others[place] = split(points, is_due(points))
        own, self._own = split(self._own, is_due(self._own))
        self._own_keys.update(np.unique(own["key"]).tolist())
        for points in due.values():
            self._others_keys.update(np.unique(points["key"]).tolist())
        # Rank 0's come last, so that they give the time, the epoch and any "last" value.
        place = self._ranks[0].place
        due[place] = merge_groups(join(due.pop(place, NO_POINTS), own))
        return in_step_order(self._replicas.joined(due))

    def _read(self, reports: Sequence[RankReport], now: float) -> Points:
        shared, floors = [], []
        for report in reports:
            rank = self._ranks[report.rank]
            # What comes after its step was written would be a second point.
            floors.append(self.released + rank.left_out)
            through = report.through + rank.shift
            if through != rank.through or report.evaluating or "marks" in report.extras:
                rank.last_change = now
            rank.through = through if self._fixed_step is None else self._fixed_step
            rank.evaluating, rank.closed, rank.heard = report.evaluating, report.closed, now
            rank.left_out &= rank.through <= self.released
            if report.extras:
                rank.keys += [KEYS.id_of(*key) for key in report.extras.get("keys", ())]
                shared.append((len(floors) - 1, report.extras.get("marks", ())))
        if any("keys" in reports[index].extras for index, _ in shared):
            self._key_offsets = np.cumsum([0, *(len(rank.keys) for rank in self._ranks)])
            self._key_table = np.array([k for rank in self._ranks for k in rank.keys], np.int32)
        return self._points(reports, shared, floors)

    def _points(
        self, reports: Sequence[RankReport], marks: list[tuple[int, Any]], floors: list[int]
    ) -> Points:
        wire = np.frombuffer(bytearray().join([report.points for report in reports]), WIRE)
        sizes = np.array([len(report.points) for report in reports]) // WIRE.itemsize
        ranks = [self._ranks[report.rank] for report in reports]
        offsets = self._key_offsets[[report.rank for report in reports]]
        keys = self._key_table[wire["key"] + offsets.repeat(sizes)]
        groups = wire["group"].copy()
        if self._fixed_step is not None:
            groups[groups < FIRST_EVALUATION] = self._fixed_step
        elif any(shifts := [rank.shift for rank in ranks]):
            groups += np.repeat(shifts, sizes) * (groups < FIRST_EVALUATION)
        steps, ends = groups.copy(), sizes.cumsum()
        for index, given in marks:
            part = slice(ends[index] - sizes[index], ends[index])
            for group, (step, common) in self._shared_groups(ranks[index], given).items():
                chosen = wire["group"][part] == group
                groups[part][chosen], steps[part][chosen] = common, step
        # A step beyond all others is that of a monitor's post, which is rank 0's job alone.
        is_kept = (steps >= np.repeat(floors, sizes)) & (steps < FIRST_EVALUATION)
        if not is_kept.all():
            wire, keys, groups, steps = (column[is_kept] for column in (wire, keys, groups, steps))
        points = as_points(*folded(wire, keys, groups, steps))
        points["epoch"], points["time"] = self._stamp
        return points

    def _shared_groups(self, rank: _Rank, marks: Sequence[Any]) -> dict[int, tuple[int, int]]:
        """For each of the rank's own evaluations: its step, and the group that all ranks share."""
        shared = {}
        for given_step, label, group in marks:
            step = given_step + rank.shift if self._fixed_step is None else self._fixed_step
            rank.marks[step, label] += 1
            rank.takes_part[label] = True
            if group is not None:
                name = (step, label, rank.marks[step, label])
                if name not in self._groups:
                    self._groups[name] = new_group()
                shared[group] = (step, self._groups[name])
        return shared

    def _awaited(self) -> list[_Rank]:
        return [rank for rank in self._ranks if not (rank.closed or rank.left_out)]

    def _complete_step(self, at_once: bool = True) -> int:
        step = min(rank.through for rank in self._awaited())
        return step - bool(not at_once or self._ranks_missing_a_mark(step))

    def _marks_at(self, step: int) -> Counter[tuple[int, str]]:
        ended: Counter[tuple[int, str]] = Counter()
        for rank in self._ranks:
            if rank.marks:
                ended |= rank.marks
        return Counter({mark: count for mark, count in ended.items() if mark[0] == step})

    def _ranks_missing_a_mark(self, step: int) -> list[_Rank]:
        wanted = self._marks_at(step)
        return [
            rank
            for rank in (self._awaited() if wanted else ())
            if rank.through == step and any(rank.marks[m] < count for m, count in wanted.items())
        ]

    def _overdue_step(self, now: float) -> int:
        overdue = [step for since, step in self._waits if now - since >= LATE_SECONDS]
        own, uneven = self._ranks[0], self._ranks_missing_a_mark(step := max(overdue, default=-1))
        if not overdue or own.through < step or (own in uneven and own.evaluating):
            return -1
        # A rank that merely has no part in an evaluation is not late.
        late = [
            number
            for number, rank in enumerate(self._ranks)
            if number
            and not (rank.closed or rank.left_out)
            and (
                rank.through < step
                or (rank in uneven and (rank.evaluating or now - rank.heard > LATE_SECONDS / 2))
            )
        ]
        self.leave_out(late)
        return max(step, self._complete_step())

    def leave_out(self, numbers: list[int]) -> None:
        if numbers:
            self._on_late(numbers, max(min(self._ranks[n].through for n in numbers), 0))
            for number in numbers:
                self._ranks[number].left_out = True

    def _forget_marks(self) -> None:
        for rank in self._ranks:
            if rank.marks:
                rank.marks = Counter({m: n for m, n in rank.marks.items() if m[0] >= self.released})
        self._groups = {name: g for name, g in self._groups.items() if name[0] >= self.released}
