"""The table's cells as text, for a reader."""

from typing import Any

from ..backends.stdout import text
from .comparison import Column


def number(value: Any) -> str:
    return text.number(int(value) if abs(value) < 2**53 and value == int(value) else float(value))


def cell_texts(column: Column) -> list[str]:
    """A merged metric has its deviation."""
    show = number if column.role != "setting" and is_numeric(column) else _setting
    deviations = column.deviations or [None] * len(column.cells)
    return [
        ""
        if cell is None
        else show(cell) + ("" if spread is None or spread != spread else f" ± {spread:.2g}")
        for cell, spread in zip(column.cells, deviations, strict=True)
    ]


def _setting(value: Any) -> str:
    """A search draws its values with all their digits."""
    return f"{value:.6g}" if isinstance(value, float) and len(str(value)) > 12 else str(value)


def is_numeric(column: Column) -> bool:
    return all(type(cell) in (int, float) for cell in column.cells if cell is not None)
