"""What each file of the tables holds, as the run's record says it."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..store import TABLES_RECORD, DamagedRecordError, read_record

NOTE = "contents"


class Contents(NamedTuple):
    rows: int
    first_step: int | None
    last_step: int | None

    @classmethod
    def of(cls, batch: Any) -> "Contents":
        steps = _numbers(batch["step"])[_numbers(batch["epoch"]) >= 0]  # Or it is no step.
        if not len(steps):
            return cls(len(batch), None, None)
        return cls(len(batch), int(steps.min()), int(steps.max()))

    def then(self, later: "Contents") -> "Contents":
        steps = [step for step in (*self[1:], *later[1:]) if step is not None]
        return Contents(self.rows + later.rows, min(steps, default=None), max(steps, default=None))


NOTHING = Contents(0, None, None)


def _numbers(column: Any) -> NDArray[np.signedinteger[Any]]:
    """`to_numpy` would import pandas in the middle of a fit."""
    size = column.type.bit_width // 8
    return np.frombuffer(column.buffers()[1] or b"", f"i{size}", len(column), column.offset * size)


def recorded_contents(folder: Path) -> dict[str, Contents]:
    """By file name. A file may have grown since."""
    try:
        record = read_record(folder / TABLES_RECORD)
        noted = record.notes.get(NOTE, {}) if record else {}
        return {name: Contents(int(rows), *steps) for name, (rows, *steps) in noted.items()}
    except (DamagedRecordError, OSError, TypeError, ValueError, AttributeError):
        return {}
