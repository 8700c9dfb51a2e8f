"""Keeps what W&B's client has taken last, which goes when its service dies or its disk is full."""

from collections import deque

import numpy as np

from ...values.scalars.rows import Rows
from . import run_folder

# Online, all that the file lacks is sent again, though the server may have it.
_VALUES_KEPT_OFFLINE, _ROWS_KEPT_ONLINE = 200_000, 1_000


class RecentRows:
    """In the order in which they were sent. Of a typed value, only the step is kept."""

    def __init__(self) -> None:
        self._sent: deque[Rows | int] = deque()
        self._size = 0
        self._is_offline = True
        self._forgotten: tuple[int, int, float] | None = None  # Two steps, and the last one's time.

    @property
    def blocks(self) -> list[Rows]:
        return [one for one in self._sent.copy() if isinstance(one, Rows)]

    def begin(self, is_offline: bool) -> list[Rows]:
        """Starts a new file. Returns the rows that the last one lacks."""
        blocks = self.blocks
        self._sent.clear()
        self._size, self._is_offline, self._forgotten = 0, is_offline, None
        return blocks

    def add(self, sent: Rows | int) -> None:
        most = _VALUES_KEPT_OFFLINE if self._is_offline else _ROWS_KEPT_ONLINE
        # Only what came before counts, since the newest block may be of any size.
        while self._sent and self._size - self._size_of(self._sent[0]) >= most:
            self._size -= self._size_of(oldest := self._sent.popleft())
            if isinstance(oldest, Rows):
                first = self._forgotten[0] if self._forgotten else int(oldest.steps[0])
                self._forgotten = (first, int(oldest.steps[-1]), float(oldest.times[-1]))
        self._sent.append(sent)
        self._size += self._size_of(sent)

    def drop_those_in(self, path: str) -> None:
        """Leaves what the `.wandb` file lacks."""
        sent = list(self._sent)
        places = {
            time: (block, row)
            for block, rows in enumerate(sent)
            if isinstance(rows, Rows)
            for row, time in enumerate(rows.times.tolist())
        }
        for step, time in run_folder.last_rows(path):
            if time in places:
                block, row = places[time]
                rows, rest = sent[block], sent[block + 1 :]
                if isinstance(rows, Rows) and row + 1 < len(rows):
                    rest.insert(0, rows.where(np.arange(len(rows.values)) >= rows.starts[row + 1]))
                self._sent, self._forgotten = deque(rest), None
                self._size = sum(map(self._size_of, rest))
                return
            if self._forgotten is not None and time <= self._forgotten[2]:
                first, last, until = self._forgotten
                self._forgotten = None if time == until else (max(first, step), last, until)
                return

    def not_kept(self) -> str | None:
        """What the file lacks, and cannot be sent again."""
        parts = []
        if self._forgotten is not None:
            parts.append(f"steps {self._forgotten[0]} to {self._forgotten[1]}")
        if steps := [one for one in self._sent.copy() if isinstance(one, int)]:
            parts.append(f"the media of steps {min(steps)} to {max(steps)}")
        return " and ".join(parts) or None

    def _size_of(self, sent: Rows | int) -> int:
        if isinstance(sent, int):
            return 1
        return len(sent.values) if self._is_offline else len(sent)
