"""`compare` and `report`. Arrow and the rest load only once one is called."""

import html
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from .._utils.storage import as_folder, replace_file
from ..reading.stored_run import Location, StoredRun, runs_at
from ..values.keys import as_patterns

if TYPE_CHECKING:
    from .comparison import Question

Runs = Location | StoredRun | Iterable[Location | StoredRun]
Names = str | Iterable[str]


class Report:
    """A page that needs no network. It shows as the result of a notebook's cell.

    Attributes:
        html: The whole page.
    """

    def __init__(self, html: str) -> None:
        self.html = html

    def save(self, path: str | os.PathLike[str]) -> None:
        replace_file(as_folder(path), self.html.encode())

    def _repr_html_(self) -> str:
        return (
            '<iframe title="Report" sandbox="allow-scripts" width="100%" height="800"'
            f' style="border:0" srcdoc="{html.escape(self.html)}"></iframe>'
        )


def compare(
    runs: Runs,
    best: str | None = None,
    *,
    direction: Literal["min", "max"] | None = None,
    where: Names = (),
    over: Names = (),
    keys: Names | None = None,
) -> Any:
    """An Arrow table with a row for each run, best first.

    Its columns are `run`, `status`, the `step` at which `best` was best, every metric at that step,
    and the settings that differ.

    Args:
        runs: What `read_runs` takes, or what it returns.
        best: The key to rank by. With none, the rows have each metric's last value.
        direction: Which end is best. By default the key's name decides, and an unknown one raises.
        where: Conditions on settings, metrics or the status, such as `"lr<0.1"`.
        over: Merges the runs that differ only in this setting, such as `"seed"`. Each metric then
            has its mean, `<key>_std` its deviation, and `count` says over how many runs.
        keys: Glob patterns for the other metrics to show.

    Example:
        compare("runs", best="val_loss", over="seed").to_pandas()
    """
    from .comparison import compare_runs

    return compare_runs(runs_at(runs), _question(best, direction, where, over, keys)).to_arrow()


def report(
    runs: Runs,
    best: str | None = None,
    *,
    direction: Literal["min", "max"] | None = None,
    where: Names = (),
    over: Names = (),
    keys: Names | None = None,
) -> Report:
    """A page with the table of `compare`, a chart for each key, media, alerts and failures.

    It takes the arguments of `compare`.

    Example:
        report("runs", best="val_loss").save("report.html")
    """
    from .page.document import page_of

    return Report(page_of(runs_at(runs), _question(best, direction, where, over, keys)))


def _question(
    best: str | None, direction: str | None, where: Names, over: Names, keys: Names | None
) -> "Question":
    from .comparison import Question

    if direction is not None and best is None:
        raise ValueError(f"direction={direction!r} needs a key to rank by. Pass best= too.")
    chosen = None if keys is None else as_patterns("keys", keys)
    return Question(best, direction, as_patterns("where", where), as_patterns("over", over), chosen)
