"""`FailureReport`."""

import os
import time
import traceback
from collections import deque
from pathlib import Path

import numpy as np

from .._utils.modules import loaded
from .._utils.preemption import Preempted
from .._utils.problems import describe, warn
from .._utils.storage import replace_file
from ..backends.destination import checked_folder
from ..hooks.hooks import Driver
from ..pipeline.aggregation.observer import IS_PRIVATE, Watcher
from ..values.notices import RunFile
from ..values.scalars.points import Points, join, select
from ..values.scalars.rows import Rows
from .alert_rules import Finding, non_finite
from .monitor import Monitor, checked_steps

_GIB = 2**30


class FailureReport(Monitor):
    """Writes `failure.txt` among the run's files, on an exception or at the first NaN or inf.

    It holds the traceback, the first key that went bad, the last steps' values and the state of the
    memory. Another rank's is `failure-rank<rank>.txt`. A warning says where it is.

    Args:
        steps: How many steps' values it holds.
        dir: Where it goes if no destination keeps files, and where other ranks keep a copy.
    """

    _works_alone = True
    _of_the_fit = ("_watch",)

    def __init__(self, steps: int = 20, dir: str | os.PathLike[str] = "runs") -> None:
        self._steps = checked_steps("steps", steps)
        self._folder = Path(checked_folder("dir", dir))
        self._watch: _Watch | None = None

    def _watcher(self, training: bool) -> Watcher | None:
        self._watch = _Watch(self._steps, self._folder, self._running)
        return self._watch

    def on_failure(self, error: BaseException) -> None:
        session = self._running.session
        is_asked_for = isinstance(error, KeyboardInterrupt | Preempted) or (
            isinstance(error, SystemExit) and not error.code
        )
        if self._watch is not None and session is not None and not is_asked_for:
            session.settle(timeout=5)  # The device may be what has failed.
            self._watch.write(error)


class _Watch(Watcher):
    def __init__(self, steps: int, folder: Path, driver: Driver) -> None:
        self._steps, self._folder = steps, folder
        self._rank, self._progress = driver.loop.rank, driver.progress
        self._recent: deque[Points] = deque()
        self._first_bad: Finding | None = None
        self._before_the_bad = ""
        self._began = time.strftime("%Y%m%d-%H%M%S")

    def see_own(self, points: Points) -> None:
        if not len(points := select(points, ~IS_PRIVATE[points["key"]])):
            return
        self._recent.append(points)
        if self._first_bad is None and (bad := next(non_finite(points), None)) is not None:
            self._first_bad, self._before_the_bad = bad, self._values(bad.step)
            self.write(None)
        while self._recent[0]["step"].max() <= self._recent[-1]["step"].min() - self._steps:
            self._recent.popleft()

    def write(self, error: BaseException | None) -> None:
        step, bad = self._progress.step, self._first_bad
        cause = bad.text if bad and error is None else f"{describe(error or Exception())}"
        where = f"Rank {self._rank}" if self._rank else "The fit"
        sections = {"": f"{cause}." if error is None else f"{where} failed after step {step}."}
        if error is not None:
            sections["Traceback"] = "".join(traceback.format_exception(error)).rstrip()
        sections["First value that went bad"] = bad.text if bad else "None did."
        if bad is not None:
            sections[f"Values up to step {bad.step}"] = self._before_the_bad
        if error is not None and (bad is None or bad.step < step):
            sections["Values of the last steps"] = self._values(step)
        sections["Memory"] = _memory()
        parts = (f"== {title} ==\n{text}" if title else text for title, text in sections.items())
        self._save("\n\n".join(parts) + "\n", cause.partition("\n")[0][:200])

    def _save(self, text: str, cause: str) -> None:
        name = f"failure-rank{self._rank}.txt" if self._rank else "failure.txt"
        file = RunFile(text)
        self.recorder.post({name: file})
        if (folder := self.files_folder()) is not None:
            place = f"{folder}/{name}"
        else:
            place = str(path := self._folder / f"{self._began}-{os.getpid()}-{name}")
            try:
                replace_file(path, file.text.encode())
            except OSError as error:
                place = f"this warning, as {path} failed ({describe(error)}):\n{text}"
        warn(f"{cause}. A report is in {place}")

    def _values(self, last_step: int) -> str:
        points = join(*list(self._recent))
        points = select(points, np.isin(points["step"], range(last_step, -1, -1)[: self._steps]))
        lines = [
            f"step {row.step}: " + "  ".join(f"{key}={v:.6g}" for key, v in row.values.items())
            for row in (Rows(points) if len(points) else ())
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
