"""Keeps each key's last, lowest and highest value in a run's summary."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...metrics.export.context import RunContext
from ...values.keys import HIGHEST, LOWEST, is_extreme
from ...values.scalars.rows import Rows
from ...values.scalars.totals import Total

# In place of a key's last step, once that has been abandoned.
_GONE = -1


class RunSummary:
    """From every step. W&B's own min and max would be those of the windows' means.

    Attributes:
        held: What W&B's summary holds now.
    """

    def __init__(self, context: RunContext, name_of: Callable[[str], str]) -> None:
        self.held: dict[str, float] = {}
        self._context, self._name_of = context, name_of
        self._earlier = {k: Total(*v) for k, v in context.run.notes.get("summary", {}).items()}
        self._steps: dict[str, list[int]] = context.run.notes.get("summary_steps", {})

    def go_on_from(self, summary: Mapping[str, Any]) -> None:
        """For an attempt that died before it could leave notes."""
        self._earlier = self._earlier or _totals_in(summary)

    def drop_abandoned(self, kept_step: int) -> list[str]:
        """Returns the names in W&B's summary whose values are of later steps than this one."""
        names, steps = [], {}
        for key, (first, last) in self._steps.items():
            name = self._name_of(key)
            if first > kept_step:
                self._earlier.pop(key, None)
                names += [name, LOWEST + name, HIGHEST + name]
            else:
                steps[key] = [first, _GONE if last > kept_step else last]
                names += [name] if last > kept_step else []
        self._steps = self._context.run.notes["summary_steps"] = steps
        return names

    def note_steps(self, rows: Rows) -> None:
        """Each key's first and last. A row on another axis counts as one of step 0."""
        steps = np.where(rows.epochs < 0, 0, rows.steps).repeat(np.diff(rows.starts))
        keys, firsts = np.unique(rows.key_ids, return_index=True)
        lasts = len(steps) - 1 - np.unique(rows.key_ids[::-1], return_index=True)[1]
        known = dict(self._steps)  # A new one, since another thread may be saving the notes.
        columns = (column.tolist() for column in (keys, steps[firsts], steps[lasts]))
        for key, first, last in zip(*columns, strict=True):
            name = rows.names[key]
            known[name] = [known[name][0] if name in known else first, last]
        self._steps = self._context.run.notes["summary_steps"] = known

    def totals(self) -> dict[str, Total]:
        totals = {} if self._context.carries_totals else dict(self._earlier)
        for key, total in self._context.totals.items():
            totals[key] = totals[key].then(total) if key in totals else total
        return totals

    def changes(self, totals: dict[str, Total]) -> dict[str, float]:
        changed: dict[str, float] = {}
        for key in (key for key in totals if not is_extreme(key, totals)):
            total, name = totals[key], self._name_of(key)
            # A replayed run has its windows' extremes as keys of their own.
            for extremes in filter(None, (totals.get(LOWEST + key), totals.get(HIGHEST + key))):
                total = extremes.then(total)
            figures = zip((name, LOWEST + name, HIGHEST + name), total, strict=True)
            changed |= {name: value for name, value in figures if self.held.get(name) != value}
            if key not in self._context.totals and self._steps.get(key, [0, 0])[1] == _GONE:
                changed.pop(name, None)
        return changed


def _totals_in(summary: Mapping[str, Any]) -> dict[str, Total]:
    found = {
        key: [summary.get(prefix + key) for prefix in ("", LOWEST, HIGHEST)] for key in summary
    }
    return {
        key: Total(*values)  # type: ignore[arg-type]
        for key, values in found.items()
        if all(isinstance(value, int | float) for value in values)
    }
