"""Writes a report on an exception, or at the first value that is not finite."""

import os
import time
import traceback
from collections import deque
from pathlib import Path

import numpy as np

from .._utils.arguments import checked_folder, checked_steps
from .._utils.modules import loaded
from .._utils.problems import describe, warn
from .._utils.storage import replace_file
from ..hooks.fit import RetriedFitError
from ..runs.preemption import Preempted
from ..runs.trial import is_pruning
from ..values.notices import RunFile
from ..values.scalars.rows import Rows
from .alert_rules import Finding, non_finite
from .copies import leads
from .divergence.monitor import findings_so_far, settled_findings
from .monitor import Monitor

_GIB = 2**30


class FailureReport(Monitor):
    """Writes `failure.txt` among the run's files, on an exception or at the first NaN or inf.

    It holds the traceback, the first key that went bad, a `DivergenceMonitor`'s findings, the last
    steps' values and the state of the memory. Another rank's is `failure-rank<rank>.txt`.
    A warning says where it is.

    Args:
        steps: How many steps' values it holds.
        dir: Where it goes if no destination keeps files, and where other ranks keep a copy.
    """

    works_when = "enabled"
    not_copied = ("_recent",)

    def __init__(self, steps: int = 20, dir: str | os.PathLike[str] = "runs") -> None:
        self._steps = checked_steps("steps", steps)
        self._folder = Path(checked_folder("dir", dir))
        self._recent: deque[Rows] = deque()

    @property
    def observes_rows(self) -> bool:
        return leads(self, FailureReport)

    def begin_observing(self) -> None:
        self._recent = deque()
        self._first_bad: Finding | None = None
        self._before_the_bad = ""
        self._began = time.strftime("%Y%m%d-%H%M%S")

    def observe_own_rows(self, rows: Rows) -> None:
        if len(rows):
            self._recent.append(rows)
        if self._first_bad is None and (bad := self._first_bad_in(rows)) is not None:
            self._first_bad, self._before_the_bad = bad, self._values(bad.step)
            self._write(None)
        while len(rows) and self._recent[0].steps.max() <= rows.steps.min() - self._steps:
            self._recent.popleft()

    def on_failure(self, error: BaseException) -> None:
        is_asked_for = isinstance(error, KeyboardInterrupt | Preempted | RetriedFitError) or (
            isinstance(error, SystemExit) and not error.code
        )
        writes = hasattr(self, "running_fit") and leads(self, FailureReport)
        if writes and not (is_asked_for or is_pruning(error)):
            settled_findings(self.running_fit, error)
            self.running_fit.settle(timeout=5)  # The device may be what has failed.
            self._write(error)

    def _first_bad_in(self, rows: Rows) -> Finding | None:
        """A gradient may go bad at a fit's last step, when no value shows it."""
        # A finding may come before its step's values do, and the report should have those.
        last_step = self._recent[-1].steps.max() if self._recent else -1
        found = (
            one
            for one in findings_so_far(self.running_fit)
            if one.kind != "spike" and one.step <= last_step
        )
        traced = (Finding("divergence", "", one.step, one.cause.rstrip(".")) for one in found)
        return next(non_finite(rows), None) or next(traced, None)

    def _write(self, error: BaseException | None) -> None:
        step, bad = self.loop.step, self._first_bad
        cause = bad.text if bad and error is None else f"{describe(error or Exception())}"
        where = f"Rank {self.loop.rank}" if self.loop.rank else "The fit"
        sections = {"": f"{cause}." if error is None else f"{where} failed after step {step}."}
        if error is not None:
            sections["Traceback"] = "".join(traceback.format_exception(error)).rstrip()
        sections["First value that went bad"] = bad.text if bad else "None did."
        if findings := settled_findings(self.running_fit):
            sections["Where it began"] = "\n\n".join(map(str, findings))
        if bad is not None:
            sections[f"Values up to step {bad.step}"] = self._before_the_bad
        if error is not None and (bad is None or bad.step < step):
            sections["Values of the last steps"] = self._values(step)
        sections["Memory"] = _memory()
        parts = (f"== {title} ==\n{text}" if title else text for title, text in sections.items())
        self._save("\n\n".join(parts) + "\n", cause.partition("\n")[0][:200])

    def _save(self, text: str, cause: str) -> None:
        name = f"failure-rank{self.loop.rank}.txt" if self.loop.rank else "failure.txt"
        file = RunFile(text)
        self.log_at(self.loop.step, {name: file})
        if (folder := self.running_fit.files_folder) is not None:
            place = f"{folder}/{name}"
        else:
            place = str(path := self._folder / f"{self._began}-{os.getpid()}-{name}")
            try:
                replace_file(path, file.text.encode())
            except OSError as error:
                place = (
                    f"this warning, because {path} could not be written "
                    f"({describe(error)}):\n{text}"
                )
        warn(f"{cause}. A report is in {place}")

    def _values(self, last_step: int) -> str:
        first_step = last_step - self._steps
        blocks = [
            rows.where((rows.steps > first_step).repeat(np.diff(rows.starts)))
            for rows in list(self._recent)
        ]
        lines = [
            f"step {row.step}: " + "  ".join(f"{key}={v:.6g}" for key, v in row.values.items())
            for rows in blocks
            for row in rows
            if row.step <= last_step
        ]
        return "\n".join(lines) or "None were logged."


def _memory() -> str:
    import psutil

    machine, own = psutil.virtual_memory(), psutil.Process().memory_info().rss
    lines = [
        f"This process holds {own / _GIB:.2f} GiB. The machine has {machine.available / _GIB:.2f} "
        f"of {machine.total / _GIB:.2f} GiB free."
    ]
    torch = loaded("torch")
    if torch is not None and torch.cuda.is_initialized():
        for device in range(torch.cuda.device_count()):
            if torch.cuda.max_memory_reserved(device):
                lines.append(torch.cuda.memory_summary(device, abbreviated=True))
    return "\n".join(lines)
