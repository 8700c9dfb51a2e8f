"""All that the commands show of one run, from one pass in bounded memory."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from .._utils.growing_files import Rewound
from ..backends.stdout.text import losses_first
from ..reading import columns
from ..reading.key_choice import KeyChoice, usual_key
from ..reading.key_meanings import axis_of, is_of_the_machine
from ..reading.reader import Entry
from ..reading.stored_run import StoredRun, reader_of
from ..values.keys import HIGHEST, LOWEST, is_extreme
from .curve import Stretches, ThinnedCurve

MOST_STRETCHES = 2048


@dataclass
class Typed:
    """One key's typed values of one kind."""

    count: int
    latest: Entry


@dataclass
class _Values:
    curves: dict[str, ThinnedCurve] = field(default_factory=dict)
    typed: dict[tuple[str, str], Typed] = field(default_factory=dict)
    waiting: list[Any] = field(default_factory=list)
    waiting_size: int = 0


class Digest:
    """A run's curves, settings and latest typed values. `update` reads only what is new."""

    def __init__(self, run: StoredRun, choice: KeyChoice, with_typed: bool = False) -> None:
        self.run, self._choice = run, choice
        entries = choice.may_mean if with_typed else None
        self._reader = reader_of(run, choice.may_mean_or_bound, entries)
        self._values = _Values()
        self.update()

    def update(self) -> None:
        while not self._has_read_on():
            self._values = _Values()
        self._take_waiting()
        self.about, self.files = self._reader.about(), self._reader.files()
        found = self._values.curves
        keys = self._choice.among([key for key in found if not is_extreme(key, found)])
        self.curves = {key: found[key] for key in in_reading_order(keys)}
        for key, curve in self.curves.items():
            curve.bounds = [found[name] for name in (LOWEST + key, HIGHEST + key) if name in found]
        self.typed = self._values.typed

    def _has_read_on(self) -> bool:
        values = self._values
        with contextlib.suppress(Rewound):
            for part in self._reader.read():
                if isinstance(part, Entry):
                    self._add_entry(part)
                elif len(part):  # A slow fit's batches are small.
                    values.waiting.append(part)
                    values.waiting_size += len(part) + 100
                    if values.waiting_size >= columns.VALUES_AT_ONCE:
                        self._take_waiting()
            return True
        return False

    def _add_entry(self, entry: Entry) -> None:
        values = self._values
        earlier = values.typed.get((entry.key, entry.kind))
        values.typed[entry.key, entry.kind] = Typed(earlier.count + 1 if earlier else 1, entry)

    def _take_waiting(self) -> None:
        values = self._values
        if not values.waiting:
            return
        batch, values.waiting, values.waiting_size = columns.joined(values.waiting), [], 0
        steps, numbers = batch["step"].to_numpy(), batch["value"].to_numpy()
        times, epochs = columns.times_of(batch), columns.epochs_of(batch)
        for key, rows in columns.rows_by_key(batch):
            own = numbers[rows]
            points = Stretches.of_points(steps[rows], own, times[rows], epochs[rows])
            if key in values.curves:
                values.curves[key].add(points, own)
            else:
                values.curves[key] = ThinnedCurve(
                    points, own, MOST_STRETCHES, axis_of(key, int(points.epochs[0]))
                )


def in_reading_order(keys: Iterable[str]) -> list[str]:
    """Training before evaluation, the loss first in each, and the machine's figures last."""
    spellings: dict[str, list[str]] = {}
    for key in keys:
        spellings.setdefault(usual_key(key), []).append(key)
    ordered = (key for usual in losses_first(spellings) for key in spellings[usual])
    return sorted(ordered, key=is_of_the_machine)
