"""What a backend's writer is told of the run that it writes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..._utils.modes import Mode
from ..._utils.problems import Reporter
from ...runs.lock import RunLock
from ...runs.presence import Presence
from ...runs.run import Run
from ...runs.store import RunStore, write_record
from ...values.scalars.points import Points
from ...values.scalars.totals import Total, with_points
from ...values.scalars.unfinished import UnfinishedWindows
from ..progress import Progress, SharedFacts

_NO_WINDOWS = UnfinishedWindows({}, -1)


@dataclass
class RunContext:
    """What a writer knows of the run that it writes. Only its methods change it.

    Attributes:
        first_step: The step from which training starts, or None for any other use of the run.
        keeps_through: The last step of earlier attempts that stays. Later ones are trained again.
            It is `first_step`, or an earlier one.
        totals: Each key's last, lowest and highest value, for a writer that `wants_totals`.
        carries_totals: Whether `totals` began with those of a checkpoint.
        unfinished: The windows that were open at that checkpoint.
    """

    run: Run
    progress: Progress
    shared: SharedFacts
    mode: Mode
    close_timeout: float
    first_step: int | None
    keeps_through: int | None
    reporter: Reporter
    _store: RunStore | None
    _lock: RunLock
    _expects_its_name: bool
    _record: Path | None = None
    _presence: Presence = field(default_factory=Presence)
    totals: dict[str, Total] = field(default_factory=dict)
    carries_totals: bool = False
    unfinished: UnfinishedWindows = _NO_WINDOWS
    _attempts: Sequence[tuple[int, float]] = ()

    def warn_once(self, topic: Hashable, message: str, cause: BaseException | None = None) -> None:
        """One `LoggingWarning` for each topic, or with `strict=True` an error."""
        self.reporter.report(topic, message, cause)

    def claim_folder(self) -> Path:
        """Takes the run's name, atomically. A name that is taken gets a suffix."""
        if self._store is None:
            raise TypeError("This backend keeps no folders. Give it a folder_of(name, mode).")
        wanted = self.run.name
        folder = self._store.claim(self.run, self._lock, self.first_step is not None)
        self._record = self._store.path_of(self.run.name)
        self._presence.begin(folder)
        self.shared.folders.add(folder)
        if self._expects_its_name and self.run.name != wanted:
            self.warn_once(
                "renamed",
                f"{self._store.folder_of(wanted)} holds another run, so this one is written to "
                f"{folder}. Give each job its own name=.",
            )
        return folder

    @property
    def log_folders(self) -> list[Path]:
        """Where the run's logs are: in its own folder, and in those of the fit's other loggers."""
        own = [] if self._record is None else [self._record.parent]
        return [*own, *sorted(self.shared.folders.difference(own), key=str)]

    def save_record(self, run: Run | None = None) -> None:
        """Keeps the run, with its `notes`, in the folder that was claimed."""
        if self._record is not None:
            write_record(self._record, run or self.run)

    def unlock(self) -> None:
        self._presence.end()
        self._lock.release()

    def follow(self, progress: Progress, shared: SharedFacts) -> None:
        """An open run may serve several fits, one after another."""
        self.progress, self.shared = progress, shared

    def go_on_from(
        self,
        totals: dict[str, Total] | None,
        attempts: Sequence[tuple[int, float]],
        unfinished: UnfinishedWindows,
    ) -> None:
        """Takes what a checkpoint has carried."""
        self._attempts, self.unfinished = attempts, unfinished
        if self.first_step is not None and self.first_step < unfinished.last_step:
            self.keeps_through = unfinished.last_step  # The run has stayed open since earlier fits.
        if totals is not None:
            self.totals, self.carries_totals = totals, True

    def attempt_of(self, step: int, time: float) -> int:
        """The one that logged a row, which a later one may deliver."""
        if step <= self.unfinished.last_step:
            for attempt, until in self._attempts:
                if time <= until:
                    return attempt
        return self.run.attempt or 1

    def add_to_totals(self, points: Points) -> None:
        self.totals = with_points(self.totals, points)
