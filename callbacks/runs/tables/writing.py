"""Appends to a run's two tables."""

import io
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..._utils.append_file import AppendFile, RemoteFile, append_file
from ..._utils.storage import make_folder, replace_file
from ...values.item import Item
from ...values.notices import RunFile
from ...values.scalars.rows import Rows
from . import format
from .batches import ARRAYS_SCHEMA, SCALARS_SCHEMA, ScalarBatches, item_batch

_OPTIONS = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


class TableFiles:
    """One attempt's files. It never writes to an earlier attempt's, whose end may be torn.

    Args:
        replaces_from: The step from which on this attempt's values replace earlier ones.
    """

    def __init__(self, folder: Path, replaces_from: int | None) -> None:
        self._folder = folder
        self._replaces_from = replaces_from
        self._streams: dict[str, _Stream] = {}
        self._scalar_batches = ScalarBatches()

    def add_rows(self, rows: Rows) -> None:
        self._add(format.SCALARS, SCALARS_SCHEMA, self._scalar_batches.of(rows))

    def add_item(self, item: Item) -> None:
        if isinstance(item.value, RunFile):
            replace_file(self._folder / format.ARTIFACTS / item.key, item.value.text.encode())
        else:
            self._add(format.ARRAYS, ARRAYS_SCHEMA, item_batch(item))

    def begin(self) -> None:
        """Puts `replaces_from` on disk, also for an attempt that writes nothing."""
        if self._replaces_from is not None and format.table_files(self._folder):
            self._add(
                format.SCALARS, SCALARS_SCHEMA, pa.RecordBatch.from_pylist([], SCALARS_SCHEMA)
            )

    def close(self) -> None:
        while self._streams:
            self._streams.popitem()[1].close()

    def _add(self, table: str, schema: Any, batch: Any) -> None:
        if table not in self._streams or self._streams[table].is_full:
            self._streams[table] = self._begin(table, schema)
        try:
            self._streams[table].write(batch)
        except Exception:
            # The stream takes its schema and its keys as sent, so a retry needs a new one.
            self._streams.pop(table).close()
            raise
        self._replaces_from = None

    def _begin(self, table: str, schema: Any) -> "_Stream":
        metadata = {format.VERSION_KEY: str(format.VERSION)}
        if self._replaces_from is not None:
            metadata[format.REPLACES_KEY] = str(self._replaces_from)
        make_folder(self._folder)
        while True:
            number = 1 + max((found[0] for found in format.table_files(self._folder)), default=0)
            try:
                file = append_file(self._folder / format.file_name(table, number))
            except FileExistsError:  # Another writer of this run was quicker.
                continue
            return _Stream(file, schema.with_metadata(metadata))


class _Stream:
    def __init__(self, file: AppendFile | RemoteFile, schema: Any) -> None:
        self._file = file
        self._buffer = io.BytesIO()
        self._writer = pa.ipc.new_stream(self._buffer, schema, options=_OPTIONS)

    @property
    def is_full(self) -> bool:
        return self._file.closed

    def write(self, batch: Any) -> None:
        self._writer.write_batch(batch)
        data = self._buffer.getvalue()
        self._buffer.seek(0)
        self._buffer.truncate()
        self._file.append(data)

    def close(self) -> None:
        self._file.close()
        # Or each retry on a full disk would leave an empty file.
        if self._file.size == 0 and isinstance(self._file, AppendFile):
            self._file.path.unlink(missing_ok=True)
