"""`read_run`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._utils.config import Config
from .._utils.keys import KeyFilter
from .._utils.problems import warn
from .._utils.storage import as_folder
from ..values.item import Item
from .run import Run
from .store import TABLES_RECORD, DamagedRecordError, read_record
from .tables import format

_RUNS_LISTED = 5


class StoredRun:
    """A run's datatables. Each call reads what is on disk at that moment.

    Attributes:
        path: The run's folder.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def name(self) -> str:
        return self._record().name

    @property
    def config(self) -> Config:
        """The hyperparameters, flattened with `/`."""
        return self._record().config

    @property
    def status(self) -> str:
        """`"finished"`, `"failed"`, `"preempted"`, or `"open"`: still training, or killed."""
        record = self._record()
        if record.preempted:
            return "preempted"
        return "failed" if record.failed else "finished" if record.notes.get("closed") else "open"

    @property
    def status_text(self) -> str:
        """The status for a reader, which also says if the last loss was NaN or inf."""
        return self.status + self._record().loss_remark

    def scalars(self, *, integers: bool = False) -> Any:
        """An Arrow table with the columns `step`, `epoch`, `time`, `key` and `value`.

        `value` is a float64, which is exact up to 2**53. `integers=True` adds the column `integer`,
        with the exact value of each integer and null elsewhere.
        """
        from .tables.batches import SCALARS_SCHEMA

        table = self._table(format.SCALARS, SCALARS_SCHEMA).unify_dictionaries()
        return table if integers else table.drop_columns("integer")

    def arrays(self) -> Any:
        """An Arrow table with a row for each typed value, as it is stored. See also `items`."""
        from .tables.batches import ARRAYS_SCHEMA

        return self._table(format.ARRAYS, ARRAYS_SCHEMA)

    def items(self, keys: str | list[str] | None = None) -> Iterator[Item]:
        """Yields the typed values one at a time, with NumPy arrays. `keys` are glob patterns."""
        from .tables.batches import items_in
        from .tables.reading import batches_of

        wanted = KeyFilter(keys, None)
        for batch in batches_of(self.path, format.ARRAYS):
            for index, key in enumerate(batch["key"].to_pylist()):
                if wanted.passes(key):
                    yield from items_in(batch.slice(index, 1))

    def __repr__(self) -> str:
        return f"<StoredRun {self.path}>"

    def _table(self, table: str, schema: Any) -> Any:
        import pyarrow as pa

        from .tables.reading import batches_of

        return pa.Table.from_batches(batches_of(self.path, table), schema)

    def _record(self) -> Run:
        try:
            record = read_record(self.path / TABLES_RECORD)
        except (DamagedRecordError, OSError):
            record = None
        if record is None:
            warn(
                f"{self.path / TABLES_RECORD} is missing, damaged or from a newer release, so the "
                "run's name, status and hyperparameters are not known. Its tables are not affected."
            )
        return record or Run("", self.path.resolve().name)


def read_run(path: str | os.PathLike[str]) -> StoredRun:
    """Opens the datatables that `DatatableCallback` or `MetricWriter` wrote, or is writing.

    Args:
        path: The run's folder, or a folder that holds exactly one run.

    Example:
        read_run("runs/baseline").scalars().to_pandas()
    """
    folder = as_folder(path)
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder. Pass a run's, such as runs/<name>.")
    if (folder / TABLES_RECORD).exists() or format.table_files(folder):
        return StoredRun(folder)
    inside = sorted(record.parent for record in folder.glob(f"*/{TABLES_RECORD}"))
    if len(inside) == 1:
        return StoredRun(inside[0])
    if inside:
        names = ", ".join(map(str, inside[-_RUNS_LISTED:]))
        raise ValueError(f"{folder} holds {len(inside)} runs. Pass one of them, such as: {names}")
    raise FileNotFoundError(
        f"{folder} holds no datatables. Add callbacks.DatatableCallback() to a fit to write them."
    )
