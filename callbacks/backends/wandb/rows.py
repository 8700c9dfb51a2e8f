"""Gives a run's rows their axes, and moves the keys that would collide with W&B's own."""

from collections.abc import Iterator
from typing import Any

from ...metrics.export.context import RunContext
from ...values.keys import OWN_AXES
from ...values.scalars.rows import Row, Rows


def named_rows(context: RunContext, rows: Rows) -> Iterator[Row]:
    if not any(_is_reserved(context, key) for key in rows.keys):
        return iter(rows)
    return (
        row._replace(values={name_of(context, key): value for key, value in row.values.items()})
        for row in rows
    )


def with_axes(
    context: RunContext, step: int, epoch: int, time: float, values: dict[str, Any]
) -> dict[str, Any]:
    # W&B cannot take rows back, so those that a resumed fit repeats are told apart by this.
    attempt = context.attempt_of(0 if epoch in OWN_AXES else step, time)
    row = {**values, "attempt": attempt, "_timestamp": time}
    if epoch in OWN_AXES:
        row[OWN_AXES[epoch]] = step
    else:
        row["step"] = step
        if context.progress.has_epochs and epoch >= 0:
            row["epoch"] = epoch
    return row


def name_of(context: RunContext, key: str) -> str:
    return f"logged/{key}" if _is_reserved(context, key) else key


def _is_reserved(context: RunContext, key: str) -> bool:
    """Only keys written as given can be: the others start with their phase."""
    is_axis = key in ("step", "attempt") or (key == "epoch" and context.progress.has_epochs)
    return is_axis or not key or (key.startswith("_") and "/" not in key)
