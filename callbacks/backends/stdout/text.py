"""Numbers, rows and the closing summary as plain text."""

import math
from collections.abc import Iterable

from ..._utils.config import Config
from ..._utils.secrets import without_secrets
from ...metrics.progress import Location, Progress
from ...values.item import Item
from ...values.keys import HIGHEST, LOWEST, OWN_AXES, is_evaluation_key, is_extreme
from ...values.scalars.rows import Row
from ...values.scalars.totals import Total

_SUMMARY_KEYS = 40
_LONGEST_SETTING = 60
_CONFIG_WIDTH = 100


def printable(text: str) -> str:
    """Shows control characters, so that a user's text cannot break a line or move the cursor."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def number(value: float) -> str:
    if isinstance(value, int):
        return str(value)
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return (
        f"{hours}h{minutes:02d}m" if hours else f"{minutes}m{rest:02d}s" if minutes else f"{rest}s"
    )


def position(step: int, epoch: int, progress: Progress) -> str:
    if epoch < 0:
        return f"{OWN_AXES.get(epoch, 'step')} {step}"
    text = f"step {step}/{progress.total_steps}" if progress.total_steps else f"step {step}"
    return f"{text}  epoch {epoch}" if progress.has_epochs else text


def speed(rate: float | None, step: int, total: int | None) -> str:
    if not rate or not math.isfinite(rate):
        return ""
    if rate < 1:
        text = f"{1 / rate:.3g} s/step"
    else:
        text = f"{rate:.0f} steps/s" if rate >= 100 else f"{rate:.3g} steps/s"
    return f"{text}  {duration((total - step) / rate)} left" if total and step < total else text


def losses_first(keys: Iterable[str]) -> list[str]:
    return sorted(keys, key=lambda key: (is_evaluation_key(key), not key.endswith("/loss")))


def with_ranges(values: dict[str, float]) -> dict[str, tuple[float, float | None, float | None]]:
    """Puts each window's min and max with its mean."""
    return {
        key: (values[key], values.get(LOWEST + key), values.get(HIGHEST + key))
        for key in losses_first(values)
        if not is_extreme(key, values)
    }


def cells(values: dict[str, float]) -> str:
    found = []
    for key, (value, low, high) in with_ranges(values).items():
        cell = f"{printable(key)}={number(value)}"
        if (low, high) not in ((None, None), (value, value)):
            ends = ("" if end is None else number(end) for end in (low, high))
            cell += f" [{', '.join(ends)}]"
        found.append(cell)
    return "  ".join(found)


def item_cell(item: Item) -> str:
    return printable(f"{item.key}: {item.value.describe()}")


def row_line(row: Row, progress: Progress, pace: str = "") -> str:
    parts = (position(row.step, row.epoch, progress), cells(row.values), pace)
    return " | ".join(part for part in parts if part)


def config_line(config: Config) -> str:
    return f"config | {'  '.join(_settings(config))}"


def config_lines(config: Config) -> list[str]:
    lines: list[str] = []
    for cell in _settings(config):
        if lines and len(longer := f"{lines[-1]}  {cell}") <= _CONFIG_WIDTH:
            lines[-1] = longer
        else:
            lines.append(f"config | {cell}")
    return lines


def _settings(config: Config) -> list[str]:
    cells = [printable(f"{key}={_shortened(str(value))}") for key, value in config.items()]
    if len(cells) > _SUMMARY_KEYS:
        cells[_SUMMARY_KEYS:] = [f"and {len(cells) - _SUMMARY_KEYS} more"]
    return cells


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_SETTING else f"{text[:_LONGEST_SETTING]}..."


def totals_table(totals: dict[str, Total]) -> list[str]:
    if not totals:
        return []
    # Results come first, so that a long list cannot crowd them out.
    keys = sorted(losses_first(totals), key=lambda key: not is_evaluation_key(key))[:_SUMMARY_KEYS]
    cells = [("", "last", "min", "max")]
    cells += [(printable(key), *map(number, totals[key])) for key in losses_first(keys)]  # type: ignore[misc]
    widths = [max(len(row[column]) for row in cells) for column in range(4)]
    lines = [
        "  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
        for row in cells
    ]
    if len(totals) > len(keys):
        lines.append(f"  and {len(totals) - len(keys)} more keys")
    return lines


def location_lines(locations: list[Location]) -> list[str]:
    lines = []
    for label, where, command in locations:
        lines.append(printable(f"{label}: {where}"))
        if command:
            lines.append(printable(f"  {command}"))
    return without_secrets(lines)
