"""Curves drawn with characters. A column covers all its steps, so no spike is lost."""

import numpy as np
from numpy.typing import NDArray

from ..analysis.cells import number
from ..analysis.curve import Stretches


def trend(curve: Stretches, width: int, ascii_only: bool) -> str:
    """One line, of each column's mean."""
    levels = "_.-=*#" if ascii_only else "▁▂▃▄▅▆▇█"
    values = np.where(curve.is_bad, np.nan, curve.means)
    starts = np.unique(np.linspace(0, len(values), width, endpoint=False).astype(int))
    sizes = np.diff(starts, append=len(values))
    means = np.add.reduceat(values / sizes.repeat(sizes), starts)
    heights = _scaled(means, *_range(means), len(levels))
    return "".join(
        levels[h] if np.isfinite(mean) else "!" for h, mean in zip(heights, means, strict=True)
    )


def chart(
    curve: Stretches, first_step: int, width: int, height: int, ascii_only: bool
) -> list[str]:
    """Each column is a bar from its lowest value to its highest. `!` marks NaN or inf."""
    low, high = _range(np.concatenate([curve.lows, curve.highs]))
    labels = [number(high), *[""] * (height - 2), number(low)]
    margin = max(map(len, labels))
    width = max(width - margin - 2, 10)
    columns = _scaled(curve.steps.astype(float), first_step, curve.steps[-1], width)
    starts = np.flatnonzero(np.diff(columns, prepend=-1))
    lows, highs = np.fmin.reduceat(curve.lows, starts), np.fmax.reduceat(curve.highs, starts)
    is_bad = np.logical_or.reduceat(curve.is_bad, starts)
    bottoms, tops = (_scaled(ends, low, high, 2 * height) for ends in (lows, highs))

    # Two halves to a character. A column's mark says which of them its bar covers.
    marks = " .'|" if ascii_only else " ▄▀█"
    cells = [[" "] * width for _ in range(height)]
    for at, column in enumerate(columns[starts]):
        for row in range(height):
            lower, upper = (bottoms[at] <= half <= tops[at] for half in (2 * row, 2 * row + 1))
            mark = marks[int(lower) + 2 * int(upper)]
            cells[height - 1 - row][column] = "!" if is_bad[at] else mark
    axis = "|" if ascii_only else "│"
    lines = [
        f"{label:>{margin}} {axis}{''.join(row)}" for label, row in zip(labels, cells, strict=True)
    ]
    first, last = f"step {first_step}", f"{curve.steps[-1]}"
    return [*lines, f"{' ' * (margin + 2)}{first} {last:>{max(width - len(first) - 1, 0)}}"]


def _range(values: NDArray[np.float64]) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)


def _scaled(values: NDArray[np.float64], low: float, high: float, count: int) -> NDArray[np.intp]:
    share = (values / 2 - low / 2) / ((high / 2 - low / 2) or 1)  # Halves cannot overflow.
    return np.asarray(np.rint(np.nan_to_num(share).clip(0, 1) * (count - 1)), np.intp)
