"""What the readers of all formats share."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from .._utils.config import Config
from .._utils.growing_files import Rewound
from .._utils.problems import warn
from .._utils.storage import names_in
from ..runs.presence import is_being_written
from ..runs.run import Run, remark_on
from ..runs.tables.format import ARTIFACTS
from ..values.value import Value, counted
from . import columns
from .goodput import GoodputReport
from .key_meanings import is_training_loss
from .restarts import Restarts

Wanted = Callable[[str], bool]
_State = TypeVar("_State")
# The statuses of a run that has not ended, by whether its process is alive.
OPEN_STATUSES = {True: "running", False: "killed", None: "open"}


@dataclass
class About:
    """A run apart from its values.

    Attributes:
        status: `finished`, `failed`, `preempted`, `pruned`, `unknown`, or one of `OPEN_STATUSES`.
        facts: Its versions and its commit.
        record: What our own destinations note beside the values.
        steps_logged_again: Those to which its training loss went back.
        epoch_marks: Steps with the epochs that were done by then, where the log has fractions.
        fits: How many were appended to its table, each counting from the same first step.
    """

    name: str
    status: str = "unknown"
    config: Config = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    last_loss: float | None = None
    points_replaced: int = 0
    fits: int = 1
    goodput: GoodputReport | None = None
    record: Run | None = None
    steps_logged_again: list[int] = field(default_factory=list)
    epoch_marks: list[tuple[int, float]] = field(default_factory=list)

    @property
    def status_text(self) -> str:
        return self.status + remark_on(self.last_loss)

    @property
    def restart_note(self) -> str | None:
        count = counted(self.points_replaced, "point")
        again = f"{self.name} logged some steps again, which replaced {count}, as in TensorBoard."
        appended = (
            f"{self.name} begins {self.fits} times at its first step. That is read as "
            f"{self.fits} fits in a row, and the steps count on."
        )
        return " ".join([appended] * (self.fits > 1) + [again] * (self.points_replaced > 0)) or None


class Entry(NamedTuple):
    """A typed value that is not decoded yet. `load` is None for a kind that cannot be."""

    step: int
    epoch: int
    time: float
    key: str
    kind: str
    load: Callable[[], Value] | None


class Reader(ABC):
    """Goes through one run. Each `read` gives what has come since the last.

    Args:
        scalars: Chooses the keys whose scalars it gives. None for none.
        entries: The same for typed values.
    """

    # Values of one step whose times are this close were logged together.
    seconds_a_row: ClassVar[float] = 0
    # Whether a step that is logged again replaces that key's steps from there on.
    steps_may_repeat: ClassVar[bool] = False

    def __init__(self, path: Path, scalars: Wanted | None, entries: Wanted | None) -> None:
        self.path, self.wants_scalar, self.wants_entry = path, scalars, entries

    @abstractmethod
    def read(self) -> Iterator[Any]:
        """Yields entries, and Arrow batches of scalars. It may raise `Rewound`."""

    @abstractmethod
    def about(self) -> About:
        """As of the last `read`."""

    @abstractmethod
    def rewind(self) -> None:
        """Makes the next `read` give all again, less what a restart is known to have replaced."""

    def check(self) -> None:
        """Raises for a fault that only a read of the values would meet."""
        return

    def fold(self, new: Callable[[], _State], add: Callable[[_State, Any], object]) -> _State:
        """Adds all that has come to `new()`, and begins again if that turns out to be stale."""
        while True:
            state = new()
            try:
                for part in self.read():
                    add(state, part)
            except Rewound:
                continue
            return state

    def files(self) -> dict[str, Path]:
        """The text files that monitors have left, such as `failure.txt`."""
        return text_files(self.path / ARTIFACTS)

    def facts(self) -> dict[str, Any]:
        if (path := self.files().get("run_info.json")) is not None:
            try:
                return dict(json.loads(path.read_bytes()))
            except (ValueError, TypeError):
                warn(f"{path} is damaged, so the run's versions and commit are not known.")
        return {}


class LogReader(Reader):
    """For a log to which a restart only appends."""

    steps_may_repeat = True

    def __init__(self, path: Path, scalars: Wanted | None, entries: Wanted | None) -> None:
        super().__init__(path, scalars, entries)
        self._restarts = Restarts()
        self.begin()

    def begin(self) -> None:
        """Forgets how far it has read."""
        self.found = About(self.path.resolve().name)
        self._loss_key: str | None = None

    @abstractmethod
    def read_as_written(self) -> Iterator[Any]:
        """Raises `Rewound` if a file was replaced."""

    def about(self) -> About:
        self.found.facts |= self.facts()
        self.found.points_replaced = self._restarts.replaced
        self.found.steps_logged_again = sorted(self._restarts.steps)
        return self.found

    def rewind(self) -> None:
        self._restarts.begin_again()
        self.begin()

    def read(self) -> Iterator[Any]:
        try:
            for part in self.read_as_written():
                if isinstance(part, Entry):
                    if self.wants_entry is not None and self.wants_entry(part.key):
                        yield part
                    continue
                self._note_status(part)
                if self.wants_scalar is not None:
                    batch = self._restarts.shown(columns.with_keys(part, self.wants_scalar))
                    if not self._restarts.is_stale:
                        yield batch
        except Rewound:
            self._restarts = Restarts()
            self.begin()
            raise
        if self._restarts.is_stale:
            self.rewind()
            raise Rewound

    def _note_status(self, batch: Any) -> None:
        keys = columns.keys_of(batch)
        if any(key.endswith("train_runtime") for key in keys) and self.found.status == "unknown":
            self.found.status = "finished"  # transformers logs it at the end.
        self._loss_key = self._loss_key or next(filter(is_training_loss, keys), None)
        if self._loss_key in keys:
            is_loss = batch["key"].indices.to_numpy() == keys.index(self._loss_key)
            if len(losses := batch["value"].to_numpy()[is_loss]):
                self.found.last_loss = float(losses[-1])


class UnreadableReader(LogReader):
    """For a log that could not even be opened, so that it is named like any other bad run."""

    def __init__(
        self, path: Path, scalars: Wanted | None, entries: Wanted | None, error: Exception
    ) -> None:
        super().__init__(path, scalars, entries)
        self._error = error

    def read_as_written(self) -> Iterator[Any]:
        raise self._error


def literal(text: str) -> Any:
    """A setting that its format keeps as text."""
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


def open_status(folder: Path) -> str:
    """That of a run with no end, whose record is in this folder."""
    return OPEN_STATUSES[is_being_written(folder)]


def text_files(folder: Path) -> dict[str, Path]:
    return {name: folder / name for name in names_in(folder) if name.endswith((".json", ".txt"))}


def is_step(value: Any) -> bool:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return is_number and math.isfinite(value) and value == int(value) and abs(value) < 2**63
