"""A run's rows: those still to send, and the axes of their keys."""

import re
from collections import deque
from collections.abc import Iterable
from typing import Any

from ..._utils.gil import sharing_the_gil
from ...values.keys import OWN_AXES
from .bulk import Bulk

AXES = {"step", "epoch", "attempt", "_timestamp", *OWN_AXES.values()}


class RunHistory:
    """No row has `step=`, since W&B drops one that goes back."""

    def __init__(self, x_axis: str) -> None:
        self.unsent: deque[dict[str, Any]] = deque()
        self.last_timestamp: float | None = None
        self.x_axis = x_axis

    def begin(self, run: Any, bulk: Bulk) -> None:
        self._run, self._bulk = run, bulk
        self.unsent.clear()
        self.last_timestamp = None
        self._sections: set[str] = set()
        self._declared: set[str] = set()
        run.define_metric("step")
        for name in ("epoch", "attempt"):
            run.define_metric(name, step_metric="step")

    def send_unsent(self) -> None:
        if rows := list(self.unsent):
            for row in sharing_the_gil(rows):
                self._declare(row)
            self._bulk.log(rows, self._note_sent)

    def send_media(self, row: dict[str, Any]) -> None:
        self._declare(row)
        self._run.log(dict(row))
        self.last_timestamp = row["_timestamp"]

    def _note_sent(self) -> None:
        self.last_timestamp = self.unsent.popleft()["_timestamp"]

    def _declare(self, row: dict[str, Any]) -> None:
        if not self._declared.issuperset(row):
            self._declare_axis(row.keys() - self._declared - AXES, row)
            self._declared.update(row)

    def _declare_axis(self, keys: Iterable[str], row: dict[str, Any]) -> None:
        if "step" not in row:
            axis = next(name for name in OWN_AXES.values() if name in row)
            for key in keys:
                self._run.define_metric(key.partition("*")[0], step_metric=axis)
            return
        # W&B's only glob is a trailing `*`.
        for pattern in {re.sub(r"(?s)(?:(/)|\*).*", r"\1*", key) for key in keys} - self._sections:
            self._run.define_metric(pattern, step_metric=self.x_axis)
            self._sections.add(pattern)
