"""The tables that `DatatableCallback` and `MetricWriter` write."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..._utils.growing_files import Rewound
from ..._utils.problems import warn
from ...runs.run import Run
from ...runs.store import TABLES_RECORD, DamagedRecordError, read_record
from ...runs.tables.batches import items_in
from ...runs.tables.format import ARRAYS, SCALARS
from ...runs.tables.reading import TableCursor, check_versions
from ...values.value import Value
from .. import columns
from ..goodput import goodput_in
from ..reader import About, Entry, Reader, Wanted, open_status


class DatatableReader(Reader):
    def __init__(self, path: Path, scalars: Wanted | None, entries: Wanted | None) -> None:
        super().__init__(path, scalars, entries)
        self.rewind()

    def read(self) -> Iterator[Any]:
        # First, so that "finished" never stands over half of the values.
        self._record = record_in(self.path / TABLES_RECORD)
        try:
            if self.wants_scalar is not None:
                for batch, _ in self._scalars.read():
                    yield columns.with_keys(batch, self.wants_scalar)
            if self.wants_entry is not None:
                yield from self._entries(self.wants_entry)
        except Rewound:
            self.rewind()
            raise

    def about(self) -> About:
        if (record := self._record) is None:
            warn(
                f"{self.path / TABLES_RECORD} is missing, damaged or from a newer release, so the "
                "run's name, status and hyperparameters are not known. Its tables are not affected."
            )
            return About(self.path.resolve().name, open_status(self.path))
        status = status_of(record, self.path, is_closed=bool(record.notes.get("closed")))
        about = About(record.name, status, record.config, self.facts(), record.non_finite_loss)
        about.goodput, about.record = goodput_in(record), record
        return about

    def check(self) -> None:
        check_versions(self.path)

    def rewind(self) -> None:
        self._scalars = TableCursor(self.path, SCALARS)
        self._arrays = TableCursor(self.path, ARRAYS, columns=["time", "key", "kind"])

    def _entries(self, wanted: Wanted) -> Iterator[Entry]:
        for batch, whole in self._arrays.read():
            rows = batch.select(["step", "epoch", "time", "key", "kind"]).to_pylist()
            for index, row in enumerate(rows):
                if wanted(row["key"]):
                    yield Entry(**row, load=functools.partial(_value_in, whole, index))


def record_in(path: Path) -> Run | None:
    try:
        return read_record(path)
    except (DamagedRecordError, OSError):
        return None


def status_of(record: Run, folder: Path, is_closed: bool) -> str:
    has_ended = is_closed or record.failed or record.pruned
    return record.closing_status if has_ended else open_status(folder)


def _value_in(whole: Callable[[], Any], index: int) -> Value:
    return next(items_in(whole().slice(index, 1))).value
