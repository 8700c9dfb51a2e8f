"""Keeps each key's last, lowest and highest value in a run's summary."""

from collections.abc import Callable, Mapping
from typing import Any

from ...metrics.export.context import RunContext
from ...values.keys import HIGHEST, LOWEST, is_extreme
from ...values.scalars.totals import Total


class RunSummary:
    """From every step. W&B's own min and max would be those of the windows' means.

    Attributes:
        held: What W&B's summary holds now.
    """

    def __init__(self, context: RunContext, name_of: Callable[[str], str]) -> None:
        self.held: dict[str, float] = {}
        self._context, self._name_of = context, name_of
        self._earlier = {k: Total(*v) for k, v in context.run.notes.get("summary", {}).items()}

    def go_on_from(self, summary: Mapping[str, Any]) -> None:
        """For an attempt that died before it could leave notes."""
        self._earlier = self._earlier or _totals_in(summary)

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
