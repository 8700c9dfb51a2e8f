"""Lets users write a backend as one callback class, which gets a row at a time."""

import difflib
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

from typing_extensions import Unpack

from .._utils.config import Config
from ..metrics.export.backend import Backend, RowWriter, Writer
from ..metrics.export.context import RunContext
from ..values.item import Item
from ..values.kinds import KINDS
from ..values.scalars.rows import Row
from .destination import Destination, Options, handle_of

_Self = TypeVar("_Self", bound="BackendCallback")


class BackendRun(NamedTuple):
    """The run that a backend is to open. One that is continued has the same id and name again."""

    id: str
    name: str
    step: int
    offline: bool


class BackendCallback(Destination):
    """Override the methods for what you want to write. Other kinds of value pass it by.

    All methods are called on one background thread, with values that are on the CPU. Windows and
    filters are applied before, and a disabled one is never called. A method that raises is called
    again with the same arguments. A row or a value that keeps failing with an error such as a
    `KeyError`, while later ones get through, is given up and saved, with a warning.

    Each kind has a method that you may define: `write_image`, `write_histogram`, `write_video`,
    `write_audio`, `write_text`, `write_point_cloud`, `write_table`, `write_pr_curve`,
    `write_embedding` and `write_array`. It takes an `Item`. `write_item` gets all the others.

    It takes the keywords of every destination: see docs/destinations.md.

    Example:
        class Slack(BackendCallback):
            needs_network = True

            def write_text(self, item):
                post(f"step {item.step}: {item.value.text}")
    """

    # If True, it is off in offline mode. Otherwise `open` is told the mode, and must keep to it.
    needs_network: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        known = [f"write_{kind}" for kind in (*KINDS, "scalars", "config", "item")]
        for name in vars(cls).keys() - known:
            if close := difflib.get_close_matches(name, known, n=1, cutoff=0.9):
                raise TypeError(f"{cls.__name__}.{name} would never be called. Name it {close[0]}.")

    def __getstate__(self) -> dict[str, Any]:
        """A copy has nothing open, so it lacks what `open` has added."""
        state = super().__getstate__()
        opened = cast(_UsersBackend, handle_of(self).backend).opened_attributes
        kept = {name: value for name, value in state.items() if name not in opened}
        return kept | dict.fromkeys(name for name, was_there in opened.items() if was_there)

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

    def flush(self) -> None:
        """After each round of writes, about once a second, and on `MetricWriter.flush`."""

    def close(self, error: BaseException | None) -> None:
        """After a run's last value. `error` is the exception that ended the fit, if any."""


class _UsersBackend(Backend):
    def __init__(self, callback: BackendCallback) -> None:
        self.label = type(callback).__name__
        self.callback = callback
        self.needs_network = callback.needs_network
        # Those that `open` has set, and whether each was there before, as None.
        self.opened_attributes: dict[str, bool] = {}

    def writer(self, context: RunContext) -> Writer:
        return _UsersWriter(context, self)


class _UsersWriter(RowWriter):
    def __init__(self, context: RunContext, backend: _UsersBackend) -> None:
        super().__init__(context)
        self._backend, self._callback = backend, backend.callback
        self._first_step = context.progress.step
        self.wants_rows = self._overrides("write_scalars")

    def open(self) -> None:
        run, before = self.context.run, dict(vars(self._callback))
        self._callback.open(
            BackendRun(run.id, run.name, self._first_step, self.context.mode == "offline")
        )
        for name, value in list(vars(self._callback).items()):
            if before.get(name) is None and value is not None:
                self._backend.opened_attributes.setdefault(name, name in before)

    def write_config(self, config: Config) -> None:
        self._callback.write_config(dict(config))

    def write_row(self, row: Row) -> None:
        self._callback.write_scalars(row)

    def flush(self) -> None:
        self._callback.flush()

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
