"""The live view: progress, and each key's latest value with a small trend line."""

import math

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from ...metrics.progress import Progress
from ...values.keys import keeps_own_step
from ...values.scalars.rows import Row
from . import text

_TREND_CELLS = 32
_BAR_CELLS = 24
_LONGEST_KEY = 40


class Trend:
    """A key's whole history in a few cells. Neighbours merge as the run grows."""

    def __init__(self) -> None:
        self.latest = math.nan
        self._cells: list[list[float]] = []  # A sum and a count.
        self._per_cell = 1

    def add(self, value: float) -> None:
        self.latest = value
        cells = self._cells
        if len(cells) == _TREND_CELLS and cells[-1][1] == self._per_cell:
            pairs = zip(cells[::2], cells[1::2], strict=True)
            cells[:] = [[a[0] + b[0], a[1] + b[1]] for a, b in pairs]
            self._per_cell *= 2
        if not cells or cells[-1][1] == self._per_cell:
            cells.append([0.0, 0])
        cells[-1][0] += value
        cells[-1][1] += 1

    def line(self, levels: str) -> str:
        means = [total / count for total, count in self._cells]
        # Halves, so that the span cannot overflow.
        finite = [mean / 2 for mean in means if math.isfinite(mean)] or [0.0]
        low, span = min(finite), max(finite) - min(finite) or 1.0
        return "".join(
            levels[round((mean / 2 - low) / span * (len(levels) - 1))]
            if math.isfinite(mean)
            else "!"
            for mean in means
        )


class View:
    def __init__(self) -> None:
        self._trends: dict[str, Trend] = {}

    def add(self, row: Row) -> None:
        for key, (value, _, _) in text.with_ranges(row.values).items():
            if key not in self._trends:
                self._trends[key] = Trend()
            self._trends[key].add(value)

    def lines(self, progress: Progress, pace: str, height: int, ascii_only: bool) -> list[Text]:
        keys = list(self._trends)
        if len(keys) >= height:
            # The first few keys, then the results, then whatever still fits.
            ranked = [*keys[:3], *filter(keeps_own_step, keys[3:]), *keys[3:]]
            kept = set(list(dict.fromkeys(ranked))[: max(height - 2, 0)])
            keys = [key for key in keys if key in kept]
        labels = [text.printable(key) for key in keys]
        width = min(max(map(cell_len, labels), default=0), _LONGEST_KEY)
        levels = "_.-=*#" if ascii_only else "▁▂▃▄▅▆▇█"
        lines = [_headline(progress, pace, ascii_only)]
        for key, label in zip(keys, labels, strict=True):
            trend = self._trends[key]
            lines.append(
                Text.assemble(
                    f"  {set_cell_size(label, width)} ",
                    (
                        text.number(trend.latest).rjust(10),
                        "bold" if math.isfinite(trend.latest) else "red",
                    ),
                    (f"  {trend.line(levels)}", "magenta" if keeps_own_step(key) else "cyan"),
                )
            )
        if len(keys) < len(self._trends):
            lines.append(Text(f"  and {len(self._trends) - len(keys)} more keys", "dim"))
        return lines


def _headline(progress: Progress, pace: str, ascii_only: bool) -> Text:
    step, total = progress.step, progress.total_steps
    line = Text()
    if total and progress.training:
        share = min(step / total, 1.0)
        done, rest = ("#", "-") if ascii_only else ("━", "─")
        filled = int(share * _BAR_CELLS)
        line.append(done * filled, "green").append(rest * (_BAR_CELLS - filled), "dim")
        line.append(f" {int(share * 100):3d}%  ")
    line.append(text.position(step, progress.epoch, progress), "bold")
    return line.append(f"  {'evaluating' if progress.evaluating else pace}")
