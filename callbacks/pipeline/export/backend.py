"""What a backend has to provide. It knows nothing of threads, windows or retries."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from ..._utils.config import Config
from ..._utils.modes import Mode
from ..._utils.problems import Reporter
from ..._utils.triggers import StepTrigger, Trigger
from ...runs.run import Ledger, Run
from ...values.notices import Upload
from ...values.scalars.rows import Rows
from ...values.scalars.totals import Total
from ..progress import Location, Progress
from ..recording.captures import Item


@dataclass
class Context:
    """What a writer knows of the run that it writes."""

    run: Run
    progress: Progress
    mode: Mode
    close_timeout: float
    reporter: Reporter
    # The step from which training (re)starts, or None for a run opened for anything else.
    first_step: int | None
    # The last step of earlier attempts that stays. It is `first_step`, or an earlier one.
    keeps_through: int | None
    totals: dict[str, Total] = field(default_factory=dict)
    # Whether `totals` began with those of a checkpoint.
    carries_totals: bool = False


class Writer(ABC):
    """Writes one run. After `prepare`, each method is called on one background thread.

    A method that raises is called again with the same arguments, and must not write twice.
    """

    wants_totals = False
    # Whether a resumed run should get the rows that a crash kept from it.
    keeps_rows = True
    # What `replay --to` calls this backend.
    replay_target: str | None = None
    # Seconds between calls of `refresh`.
    refresh_interval: float | None = None

    def __init__(self, context: Context) -> None:
        self.context = context
        self.location: Location | None = None
        self.files_folder: str | None = None  # Where the run's files are, for messages.

    def prepare(self) -> None:  # noqa: B027
        """Runs on the caller's thread, for what needs the user, such as a login."""

    def default_trigger(self) -> Trigger:
        return StepTrigger(1)

    @abstractmethod
    def open(self) -> None: ...

    def write_config(self, config: Config) -> None:  # noqa: B027
        """Gets all of the run's hyperparameters, whenever they change."""

    @abstractmethod
    def write(self, rows: Rows) -> None: ...

    def takes(self, kind: str) -> bool:
        """Whether it wants typed values of this kind. The others cost it nothing."""
        return kind != Upload.kind

    def held_from(self, step: int) -> dict[tuple[int, str], float]:
        """The values of earlier attempts, by step and key, so that none is written twice."""
        return {}

    def all_totals(self) -> dict[str, Total]:
        """Those of earlier fits of the run, too."""
        return self.context.totals

    @abstractmethod
    def write_item(self, item: Item) -> None:
        """One of `PERMANENT_ERRORS` gives the value up."""

    def save_record(self) -> None:  # noqa: B027
        """Called when the run's notes have changed."""

    def refresh(self) -> None:  # noqa: B027
        """Also called when a fit ends while the run stays open."""

    @abstractmethod
    def close(self, error: BaseException | None) -> None: ...


class Backend(ABC):
    """A destination's own arguments. It can be pickled, and imports its library only to write."""

    label: str
    name: str | None = None
    # Its closing words tell of the other destinations, so it closes after them.
    closes_last = False
    # Whether a name means one run everywhere, and not only inside one folder.
    has_global_names = True
    # Whether it has nothing to write to when offline.
    needs_network = False

    def mode(self) -> Mode:
        """The mode that the backend's own environment variable asks for."""
        return "online"

    def ledger(self, mode: Mode) -> Ledger | None:
        return None

    @abstractmethod
    def writer(self, context: Context) -> Writer: ...
