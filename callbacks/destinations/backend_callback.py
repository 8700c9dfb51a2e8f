"""`BackendCallback`, the base class for a backend of your own."""

from typing import Any, NamedTuple, TypeVar

from typing_extensions import Unpack

from ..engine.items import Item
from ..engine.rows import Row, RowCursor, Rows
from ..engine.writer import Backend, Context, Writer
from ..rules.config import Config
from ..values.kinds import KINDS
from .destination import Destination, Options

_Self = TypeVar("_Self", bound="BackendCallback")


class BackendRun(NamedTuple):
    """The run that a backend is to open. One that is continued has the same id and name again."""

    id: str
    name: str
    step: int
    offline: bool


class BackendCallback(Destination):
    """Override the methods for what you want to write. Other kinds of value pass it by.

    All methods are called on one background thread, with values that are on the CPU. Windows,
    filters and modes are applied before. One that raises is called again with the same arguments;
    only a `ValueError` or a `TypeError` from a typed value's method gives that value up.

    Each kind has a method that you may define: `write_image`, `write_histogram`, `write_video`,
    `write_audio`, `write_text`, `write_point_cloud`, `write_table`, `write_pr_curve`,
    `write_embedding` and `write_array`. It takes an `Item`. `write_item` gets all the others.

    It takes the keywords of every destination: see docs/destinations.md.

    Example:
        class Slack(BackendCallback):
            def write_text(self, item):
                post(f"step {item.step}: {item.value.text}")
    """

    def __new__(cls: type[_Self], *args: Any, **kwargs: Any) -> _Self:
        # So that a subclass which never calls `super().__init__()` still gets its values.
        callback = super().__new__(cls)
        BackendCallback.__init__(callback)
        return callback

    def __init__(self, **options: Unpack[Options]) -> None:
        super().__init__(_UsersBackend(self), **options)

    def open(self, run: BackendRun) -> None:
        """Before a run's first value."""

    def write_config(self, config: dict[str, Any]) -> None:
        """Gets all of the run's hyperparameters, whenever they change."""

    def write_scalars(self, row: Row) -> None:
        """Gets `row.step`, `row.epoch`, `row.time`, and the dict `row.values`."""

    def write_item(self, item: Item) -> None:
        """Gets each typed value whose kind has no method of its own."""

    def close(self, error: BaseException | None) -> None:
        """After a run's last value. `error` is the exception that ended the fit, if any."""


class _UsersBackend(Backend):
    def __init__(self, callback: BackendCallback) -> None:
        self.label = type(callback).__name__
        self.callback = callback

    def writer(self, context: Context) -> Writer:
        return _UsersWriter(context, self.callback)


class _UsersWriter(Writer):
    def __init__(self, context: Context, callback: BackendCallback) -> None:
        super().__init__(context)
        self._callback = callback
        self._first_step = context.progress.step
        self._cursor = RowCursor()

    def open(self) -> None:
        run = self.context.run
        self._callback.open(
            BackendRun(run.id, run.name, self._first_step, self.context.mode == "offline")
        )

    def write_config(self, config: Config) -> None:
        self._callback.write_config(dict(config))

    def write(self, rows: Rows) -> None:
        if self._overrides("write_scalars"):
            self._cursor.send(rows, self._callback.write_scalars)

    def takes(self, kind: str) -> bool:
        return kind in KINDS and (
            hasattr(self._callback, f"write_{kind}") or self._overrides("write_item")
        )

    def write_item(self, item: Item) -> None:
        getattr(self._callback, f"write_{item.value.kind}", self._callback.write_item)(item)

    def close(self, error: BaseException | None) -> None:
        self._callback.close(error)

    def _overrides(self, name: str) -> bool:
        return getattr(type(self._callback), name) is not getattr(BackendCallback, name)
