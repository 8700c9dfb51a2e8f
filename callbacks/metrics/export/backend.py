"""What a backend has to provide. It knows nothing of threads, windows or retries."""

from abc import ABC, abstractmethod
from pathlib import Path

from ..._utils.config import Config
from ..._utils.modes import Mode
from ..._utils.problems import describe
from ...runs.store import RUN_RECORD
from ...values.item import Item
from ...values.kinds import KINDS
from ...values.scalars.rows import Row, Rows
from ...values.scalars.totals import Total
from ...values.scalars.unfinished import UnfinishedWindows
from ..progress import Location
from ..triggers import StepTrigger, Trigger
from .context import RunContext


class Writer(ABC):
    """Writes one run. After `prepare`, each method is called on one background thread.

    A method that raises is called again with the same arguments, and must not write twice. After a
    second of errors that may be the value's own fault, such as a `ValueError`, later values are
    tried in between. What keeps failing while they get through is given up, and saved.

    Attributes:
        location: Where the run is kept, for the closing summary and for warnings.
        files_folder: Where the run's files are, for messages.
    """

    # Whether `context.totals` is kept up to date.
    wants_totals = False
    # Whether a resumed run should get the rows that a crash kept from it.
    keeps_rows = True
    # Whether rows may still be written after later ones have gone ahead of them.
    takes_late_rows = True
    # What `replay --to` calls this backend.
    replay_target: str | None = None
    # Seconds after which `flush` is called though nothing was written.
    flush_interval: float | None = None
    # The fewest seconds between two blocks of rows, unless somebody waits for them.
    rows_interval: float | None = None
    # How many of the last values that it took a kill may still lose. A checkpoint carries them.
    values_at_risk = 0
    # Whether its notes are worth saving at each checkpoint.
    has_growing_notes = False
    # What warnings call its items.
    items_noun = "media or array values"
    location: Location | None = None
    files_folder: str | None = None

    def __init__(self, context: RunContext) -> None:
        self.context = context

    def prepare(self) -> None:  # noqa: B027
        """Runs on the caller's thread, for what needs the user, such as a login."""

    def default_trigger(self) -> Trigger:
        """The windows where the user has not passed `every=`."""
        return StepTrigger(1)

    def open(self) -> None:  # noqa: B027
        """Before the run's first value."""

    def write_config(self, config: Config) -> None:  # noqa: B027
        """Gets all of the run's hyperparameters, whenever they change."""

    @abstractmethod
    def write(self, rows: Rows) -> None:
        """Gets the scalars of about a second, as one block."""

    def takes(self, kind: str) -> bool:
        """Whether it wants typed values of this kind. The others cost it nothing."""
        return kind in KINDS and type(self).write_item is not Writer.write_item

    def write_item(self, item: Item) -> None:  # noqa: B027
        """Gets each typed value of a kind that it takes."""

    def held_from(self, step: int) -> dict[tuple[int, str], float]:
        """The values of earlier attempts, by step and key, so that none is written twice."""
        return {}

    def take_back(self, windows: UnfinishedWindows) -> None:  # noqa: B027
        """Before a resumed fit's first rows: removes the points that `windows` include."""

    def unsaved_rows(self) -> list[Rows]:
        """At the end, on another thread: those that it has taken, and has lost since."""
        return []

    def all_totals(self) -> dict[str, Total]:
        """Those of earlier fits of the run, too."""
        return self.context.totals

    def flush(self) -> None:  # noqa: B027
        """After each round of writes, and when a fit ends while the run stays open."""

    def close(self, error: BaseException | None) -> None:  # noqa: B027
        """After the run's last value. `error` is the exception that ended the fit, if any."""


class RowWriter(Writer):
    """Gets one row at a time, so that a retry goes on at the row that failed."""

    wants_rows = True

    @abstractmethod
    def write_row(self, row: Row) -> None: ...

    def write(self, rows: Rows) -> None:
        for row in rows:
            self.write_row(row)


class Backend(ABC):
    """A destination's own arguments. It can be pickled, and imports its library only to write.

    Example:
        model.fit(data, callbacks=callbacks.Destination(MyBackend(), every=10))
    """

    # What messages call it. By default it is the class's name.
    label: str
    # The run's name, if the user has chosen one.
    name: str | None = None
    # Its closing words tell of the other destinations, so it closes after them.
    closes_last = False
    # Whether a name means one run everywhere, and not only inside one folder.
    has_global_names = True
    # Whether it has nothing to write to when offline.
    needs_network = False
    # Whether a writer with no fit loop uses it on other ranks and in forked children too.
    writes_in_every_process = False
    # The name of the run's record, in its folder.
    record_file = RUN_RECORD

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.label = getattr(cls, "label", cls.__name__)

    def mode(self) -> Mode:
        """The mode that the backend's own environment variable asks for."""
        return "online"

    def folder_of(self, name: str, mode: Mode) -> Path | None:
        """Where a run of this name keeps its record, by which a later process continues it."""
        return None

    def holds_logs(self, folder: Path) -> bool:
        """Whether a folder with no record has logs all the same, which makes its name taken."""
        return False

    @abstractmethod
    def writer(self, context: RunContext) -> Writer: ...


class _NoWriter(Writer):
    keeps_rows = False

    def write(self, rows: Rows) -> None:
        pass


def writer_of(backend: Backend, context: RunContext) -> Writer:
    """pip may install versions that cannot work together, which must not end the fit."""
    try:
        return backend.writer(context)
    except ImportError as error:
        message = (
            f"Nothing is written to {backend.label}, because a library cannot be imported "
            f"({describe(error)}). Install a version of it that works with your other packages."
        )
        context.warn_once("import", message, error)
        return _NoWriter(context)
