"""Finds the values of an abandoned attempt that MLflow's table still shows.

That table has each key's value at its highest step, and MLflow can delete no point.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ...values.scalars.rows import Rows

if TYPE_CHECKING:
    from mlflow.entities import Run

TAG = "abandoned values"
_LONGEST_TAG = 5000


class AbandonedValues:
    """For a fit that goes on after `kept_step`, in a run that was found as `run`."""

    def __init__(self, run: "Run", kept_step: int) -> None:
        self._kept_step = kept_step
        shown = run.data.to_proto().metrics
        self._shown_steps = {one.key: one.step for one in shown if one.step > kept_step}
        self._written: dict[str, tuple[int, float]] = {}
        self._on_other_axes: set[str] = set()

    def note(self, rows: Rows, name_of: Callable[[str], str]) -> None:
        if not self._shown_steps:
            return
        row_of = np.repeat(np.arange(len(rows)), np.diff(rows.starts))
        last_places = dict(zip(rows.key_ids.tolist(), range(len(row_of)), strict=True))
        for key, place in last_places.items():
            name, row = name_of(rows.names[key]), row_of[place]
            point = (int(rows.steps[row]), float(rows.values[place]))
            if rows.epochs[row] < 0:
                self._on_other_axes.add(name)
            elif point[0] >= self._written.get(name, point)[0]:
                self._written[name] = point

    def description(self) -> str | None:
        """Each such key, with the value that has taken its place. None if there is none."""
        shown = self._shown_steps
        # A key that goes further than the abandoned training did counts something else than steps.
        reached = max((shown[name] for name in shown.keys() & self._written.keys()), default=-1)
        parts = []
        for name in sorted(shown.keys() - self._on_other_axes, key=_loss_first):
            step, value = self._written.get(name, (self._kept_step, None))
            if step < shown[name] <= reached:
                true = f"was {value:.6g} at" if value is not None else "has no value after"
                parts.append(f"{name} shows step {shown[name]}, and {true} step {step}")
        return "; ".join(parts)[:_LONGEST_TAG] or None


def _loss_first(name: str) -> tuple[bool, str]:
    return name != "train/loss", name
