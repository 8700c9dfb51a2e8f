"""Keeps what a quick rank logs after its checkpoint from being merged before rank 0 has saved."""

from collections.abc import Iterable, Sequence

from ..recording.recorder import CHECKPOINT, Mark
from .reports import RankReport


class SavingRanks:
    """A checkpoint is a point in each rank's reports. Those after it wait for rank 0's."""

    def __init__(self) -> None:
        self._saves: dict[int, tuple[int, int]] = {}  # Each rank's last step, and its saves there.
        self._own = self._done = (-1, 0)
        self._waiting: list[RankReport] = []

    def note_own(self, marks: Sequence[Mark], through: int) -> None:
        self._own = _counted(self._own, marks)
        self._done = max(self._done, (through, 0))

    def end_own(self) -> None:
        """Rank 0 has taken all that its checkpoint needs."""
        self._done = max(self._done, self._own)

    def due(self, reports: Iterable[RankReport], everything: bool) -> list[RankReport]:
        due, waiting = [], []
        for report in (*self._waiting, *reports):
            saves = self._saves.get(report.rank, (-1, 0))
            if saves > self._done and not everything:
                waiting.append(report)
                continue
            due.append(report)
            if marks := report.extras.get("marks"):
                self._saves[report.rank] = _counted(saves, marks)
        self._waiting = waiting
        return due

    def have_saved(self, step: int) -> int:
        """How many other ranks' reports end at rank 0's checkpoint of this step."""
        is_saving = self._own > self._done and self._own[0] == step
        return sum(saves == self._own for saves in self._saves.values()) if is_saving else 0


def _counted(saves: tuple[int, int], marks: Iterable[Mark]) -> tuple[int, int]:
    for step, label, _ in marks:
        if label == CHECKPOINT:
            saves = (step, saves[1] + 1 if saves[0] == step else 1)
    return saves
