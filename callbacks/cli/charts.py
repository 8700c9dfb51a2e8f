"""Curves drawn with characters. A column covers all its steps, so no spike is lost."""

import numpy as np
from numpy.typing import NDArray

from .common import Curve, number


def trend(curve: Curve, width: int, ascii_only: bool) -> str:
    """One line, of each column's mean."""
    levels = "_.-=*#" if ascii_only else "▁▂▃▄▅▆▇█"
    starts = np.unique(np.linspace(0, len(curve.values), width, endpoint=False).astype(int))
    sizes = np.diff(starts, append=len(curve.values))
    with np.errstate(all="ignore"):
        means = np.add.reduceat(curve.values / sizes.repeat(sizes), starts)
    heights = _scaled(means, *_range(means), len(levels))
    return "".join(
        levels[h] if np.isfinite(mean) else "!" for h, mean in zip(heights, means, strict=True)
    )


def chart(curve: Curve, width: int, height: int, ascii_only: bool) -> list[str]:
    """Each column is a bar from its lowest value to its highest. `!` marks NaN or inf."""
    low, high = _range(np.concatenate([curve.lows, curve.highs]))
    labels = [number(high), *[""] * (height - 2), number(low)]
    margin = max(map(len, labels))
    width = max(width - margin - 2, 10)
    columns = _scaled(curve.steps.astype(float), curve.steps[0], curve.steps[-1], width)
    starts = np.flatnonzero(np.diff(columns, prepend=-1))
    lows, highs = np.minimum.reduceat(curve.lows, starts), np.maximum.reduceat(curve.highs, starts)
    bottoms, tops = (_scaled(ends, low, high, 2 * height) for ends in (lows, highs))

    # Two halves to a character. A column's mark says which of them its bar covers.
    marks = " .'|" if ascii_only else " ▄▀█"
    cells = [[" "] * width for _ in range(height)]
    for at, column in enumerate(columns[starts]):
        for row in range(height):
            lower, upper = (bottoms[at] <= half <= tops[at] for half in (2 * row, 2 * row + 1))
            is_finite = np.isfinite(lows[at]) and np.isfinite(highs[at])
            cells[height - 1 - row][column] = (
                marks[int(lower) + 2 * int(upper)] if is_finite else "!"
            )
    axis = "|" if ascii_only else "│"
    lines = [
        f"{label:>{margin}} {axis}{''.join(row)}" for label, row in zip(labels, cells, strict=True)
    ]
    first, last = f"step {curve.steps[0]}", f"{curve.steps[-1]}"
    return [*lines, f"{' ' * (margin + 2)}{first} {last:>{max(width - len(first) - 1, 0)}}"]


def _range(values: NDArray[np.float64]) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)


def _scaled(values: NDArray[np.float64], low: float, high: float, count: int) -> NDArray[np.intp]:
    share = (values / 2 - low / 2) / ((high / 2 - low / 2) or 1)  # Halves cannot overflow.
    return np.asarray(np.rint(np.nan_to_num(share).clip(0, 1) * (count - 1)), np.intp)
