"""What a monitor keeps in the run's records, where the next attempt finds it even after a kill."""

from collections.abc import Iterable
from typing import Any

from .worker import ExportWorker


class RunNotes:
    """Of all of a fit's destinations. No method waits for a disk."""

    def __init__(self, workers: Iterable[ExportWorker]) -> None:
        self._workers = list(workers)

    @property
    def run_ids(self) -> list[str]:
        return [worker.context.run.id for worker in self._workers]

    @property
    def attempt(self) -> int:
        return max(worker.context.run.attempt for worker in self._workers)

    @property
    def seconds_between_writes(self) -> float:
        """The fewest that suit every destination. An object store takes few writes."""
        return max(worker.writer.rows_interval or 0.0 for worker in self._workers)

    def read(self, name: str) -> list[Any]:
        """From each record that has it."""
        notes = (worker.context.run.notes for worker in self._workers)
        return [found[name] for found in notes if name in found]

    def write(self, name: str, value: Any) -> None:
        """From any thread. `value` is made of JSON's types, and is not changed afterwards."""
        for worker in self._workers:
            worker.context.run.notes[name] = value
            worker.save_record()
