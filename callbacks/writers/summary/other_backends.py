"""Sends a `SummaryWriter`'s calls to further destinations."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..._utils.config import flatten_config
from ..._utils.problems import Reporter
from ...backends.destination import Destination
from ..direct_run import DirectRun, checked_step
from .as_values import as_values
from .calls import Call, Scalar


class OtherBackends:
    """Scalars that follow each other at one step become one row."""

    def __init__(self, backends: list[Destination], mode: str | None, reporter: Reporter) -> None:
        self.run = DirectRun(backends, is_new=True, mode=mode)
        self._reporter = reporter

    def add_scalars(self, scalars: Iterable[Scalar]) -> None:
        row: dict[str, Any] = {}
        row_step, row_time = 0, 0.0
        for tag, value, step, when in scalars:
            if row and (step != row_step or tag in row):
                self._write(row, row_step, row_time)
                row = {}
            row[tag], row_step, row_time = value, step, when
        self._write(row, row_step, row_time)

    def add(self, call: Call) -> None:
        method, given = call
        if method == "add_hparams":
            self.run.write_config(flatten_config(given["hparam_dict"]))
        step = int(given.get("global_step") or 0)
        self._write(as_values(method, given), step, given.get("walltime"))

    def _write(self, values: Mapping[str, Any], step: int, when: float | None) -> None:
        try:
            if values:
                self.run.write(checked_step(step), self.run.snapshot(values), when=when)
        except ValueError as error:
            key = next(iter(values))
            self._reporter.report(("step", key), f"{key!r} is only in TensorBoard: {error}")
