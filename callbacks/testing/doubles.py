"""A destination that keeps everything in memory, and a clock that you move."""

from collections import defaultdict
from typing import Any

from typing_extensions import Unpack

from .._utils import clock
from ..backends.backend_callback import BackendCallback, BackendRun
from ..backends.destination import Options
from ..values.item import Item
from ..values.scalars.rows import Row


class MemoryCallback(BackendCallback):
    """Keeps what a backend gets. All of it is there once the fit has ended.

    Attributes:
        rows: Each `Row` of scalars.
        items: Each `Item` with a typed value.
        config: The hyperparameters of the last run.
        runs: A `BackendRun` for each time that a run was opened.
        error: The exception that ended the last run, or None.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        super().__init__(**options)
        self.rows: list[Row] = []
        self.items: list[Item] = []
        self.config: dict[str, Any] = {}
        self.runs: list[BackendRun] = []
        self.error: BaseException | None = None

    @property
    def curves(self) -> dict[str, list[tuple[int, float]]]:
        """The scalars, as `{key: [(step, value), ...]}`."""
        curves = defaultdict(list)
        for row in list(self.rows):
            for key, value in row.values.items():
                curves[key].append((row.step, value))
        return dict(curves)

    def open(self, run: BackendRun) -> None:
        self.runs.append(run)

    def write_config(self, config: dict[str, Any]) -> None:
        self.config = config

    def write_scalars(self, row: Row) -> None:
        self.rows.append(row)

    def write_item(self, item: Item) -> None:
        self.items.append(item)

    def close(self, error: BaseException | None) -> None:
        self.error = error


class FakeClock:
    """Inside its `with` block, points' times and windows such as `every="30s"` go by this clock.

    Timeouts and the rest of your program keep the real one.
    """

    def __init__(self, now: float = 0.0) -> None:
        self.now = now

    def advance(self, seconds: float) -> None:
        self.now += seconds

    def __enter__(self) -> "FakeClock":
        self._replaced, clock.now = clock.now, lambda: self.now
        return self

    def __exit__(self, *error: object) -> None:
        clock.now = self._replaced
