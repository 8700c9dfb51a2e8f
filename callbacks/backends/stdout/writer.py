"""Prints one run: the live view or lines, the results, and the closing summary."""

import math
import sys
import time
from collections import deque
from typing import TextIO

from ..._utils.config import Config
from ..._utils.problems import describe
from ...metrics.export.backend import Writer
from ...metrics.export.context import RunContext
from ...metrics.triggers import Trigger
from ...runs.trial import PRUNED
from ...values.item import Item
from ...values.keys import ON_EPISODE_CLOCK, ON_EVAL_BATCH_CLOCK, is_evaluation_key, keeps_own_step
from ...values.kinds import KINDS
from ...values.scalars.rows import Row, Rows
from . import text
from .pace import FRAME_SECONDS, LONGEST_GAP, ReadableTrigger, ResultPace
from .screens import NotebookScreen, Screen, in_notebook
from .terminal import TerminalScreen, is_terminal
from .view import View

_RATE_SECONDS = 30.0


class StdoutWriter(Writer):
    wants_totals = True
    keeps_rows = False

    def __init__(self, context: RunContext, stream: TextIO | None) -> None:
        super().__init__(context)
        self._stream = stream
        self._screen = Screen(stream)
        self._view = View()
        self._opened = time.monotonic()
        self._last_frame = 0.0
        self._recent: deque[tuple[float, int]] = deque()
        self._printed: object = None
        self._item_times: dict[str, float] = {}
        self._items_passed_over = 0
        self._episode_pace: Trigger | None = None
        self._result_pace: ResultPace | None = None
        self._config = {key: str(value) for key, value in context.run.config.items()}

    def prepare(self) -> None:
        if self._stream in (None, sys.stdout) and in_notebook():
            self._screen = notebook = NotebookScreen()
            notebook.reserve()
        elif is_terminal(self._screen.stream):
            self._screen = TerminalScreen(self._stream)
        if self._screen.is_live:
            self.flush_interval = FRAME_SECONDS

    def default_trigger(self) -> Trigger:
        # No window holds episodes, and an agent may end thousands in a minute.
        self._episode_pace = ReadableTrigger(lambda: False)
        self._result_pace = ResultPace()
        return ReadableTrigger(lambda: self._screen.is_live)

    def write_config(self, config: Config) -> None:
        changed = {key: str(v) for key, v in config.items() if self._config.get(key) != str(v)}
        if changed:
            self._screen.print(text.config_lines(changed))
            self._config |= changed
        self._screen.flush()

    def write(self, rows: Rows) -> None:
        if self._printed is not rows:
            self._screen.print(self._lines(rows))
            self._printed = rows
        self._screen.flush()

    def takes(self, kind: str) -> bool:
        return kind in KINDS

    def write_item(self, item: Item) -> None:
        """One line in its place. A key that is logged at every step must not flood the screen."""
        since = item.time - self._item_times.get(item.key, -math.inf)
        if is_evaluation_key(item.key) or item.value.is_notice or since >= LONGEST_GAP:
            where = text.position(item.step, item.epoch, self.context.progress)
            self._screen.print([f"{where} | {text.item_cell(item)}"])
            self._item_times[item.key] = item.time
        else:
            self._items_passed_over += 1
        self._screen.flush()

    def flush(self) -> None:
        progress, now = self.context.progress, time.monotonic()
        if not (progress.training or progress.evaluating):
            self._screen.hide()
        elif self._screen.is_live and now - self._last_frame > FRAME_SECONDS * 0.8:
            self._last_frame = now
            pace = self._pace(time.time(), progress.step)
            self._screen.show(lambda *room: self._view.lines(progress, pace, *room))

    def close(self, error: BaseException | None) -> None:
        run, shared = self.context.run, self.context.shared
        if run.closing_status == PRUNED:
            verb = "was pruned"
        elif error is not None:
            verb = "was interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            verb = "was pre-empted" if run.preempted else verb
        else:
            verb = "finished" if self.context.first_step is None or run.finished else "ended"
        headline = (
            f"Run {next(iter(shared.locations.values()), run.name)} {verb} at step {run.step}"
        )
        headline += f" after {text.duration(time.monotonic() - self._opened)}"
        if run.attempt > 1 and self.context.first_step is not None:
            headline += f" in attempt {run.attempt}"
        headline += run.loss_remark
        if verb == "failed" and error is not None:
            headline += f" ({describe(error).splitlines()[0][:200]})"
        lines = [text.printable(headline)]
        if run.trained and self.context.first_step is not None:
            lines += text.totals_table(self.context.totals)
        lines += map(text.printable, shared.findings)
        if self._items_passed_over:
            lines.append(f"  and {self._items_passed_over:,} typed values that were not printed")
        try:
            if self._printed is not self:
                self._screen.hide()
                self._screen.print(lines + text.location_lines(list(shared.locations)))
                self._printed = self
            self._screen.flush()
        finally:
            self._screen.close()

    def _lines(self, rows: Rows) -> list[str]:
        progress, lines = self.context.progress, []
        # A line for each evaluation batch would bury the results.
        for row in (row for row in rows if row.epoch != ON_EVAL_BATCH_CLOCK):
            results = {key: v for key, v in row.values.items() if is_evaluation_key(key)}
            is_due = bool(results) and self._shows_result(next(iter(results)), row)
            if self._screen.is_live:
                self._view.add(row)
                if is_due:
                    lines.append(text.row_line(row._replace(values=results), progress))
            elif len(results) == len(row.values) and not is_due:
                continue
            elif row.epoch != ON_EPISODE_CLOCK or self._shows_episode(row.step, row.time):
                is_result = row.epoch < 0 or all(map(keeps_own_step, row.values))
                pace = "" if is_result else self._pace(row.time, row.step)
                lines.append(text.row_line(row, progress, pace))
        return lines

    def _shows_result(self, key: str, row: Row) -> bool:
        return self._result_pace is None or self._result_pace.shows(key, row.step, row.time)

    def _shows_episode(self, number: int, when: float) -> bool:
        return self._episode_pace is None or self._episode_pace.fires(number, when)

    def _pace(self, now: float, step: int) -> str:
        """The rate over the last half minute, or over the last two steps if they took longer."""
        recent = self._recent
        if recent and step < recent[-1][1]:
            recent.clear()
        if not recent or step > recent[-1][1]:
            recent.append((now, step))
        while len(recent) > 2 and now - recent[1][0] > _RATE_SECONDS:
            recent.popleft()
        (first_time, first_step), (last_time, last_step) = recent[0], recent[-1]
        rate = (
            (last_step - first_step) / (last_time - first_time) if last_time > first_time else None
        )
        return text.speed(rate, step, self.context.progress.total_steps)
