"""The files of Lightning's and Keras's `CSVLogger`."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..._utils.growing_files import FileVersion, Rewound, version_of
from .. import columns
from ..reader import About, LogReader
from .lightning_hparams import hparams_in

LIGHTNINGS_NAME = "metrics.csv"
BYTES_AT_ONCE = 2**23
_AXES = ("step", "epoch")
_SEPARATOR = re.compile(rb"[,;\t|]")  # Keras lets its user choose.
_KERAS_HEADER = re.compile(rb'(?i)\W*epoch"?' + _SEPARATOR.pattern)
_FIRST_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)?")
_AGAIN = "Use the logger's own file, or save it as CSV UTF-8 with its first line as the header."


def is_csv_log(path: Path) -> bool:
    if path.suffix.lower() not in (".csv", ".tsv", ".log") or not path.exists():  # A dead link.
        return False
    with path.open("rb") as file:
        return path.name == LIGHTNINGS_NAME or bool(_KERAS_HEADER.match(file.read(16)))


class CsvReader(LogReader):
    def begin(self) -> None:
        super().begin()
        self._version: FileVersion | None = None
        self._header, self._offset, self._line = b"", 0, 2
        self._ends_in_a_line = False

    def read_as_written(self) -> Iterator[Any]:
        before, self._version = self._version, version_of(self.path)
        if before == self._version:
            return
        with self.path.open("rb") as file:
            header = _FIRST_LINE.match(file.readline())[0]  # type: ignore[index]
            # Lightning writes the file again when a key is new.
            is_same = self._version.extends(before) and header == self._header
            if self._offset and (self._ends_in_a_line or not is_same):
                raise Rewound
            self._header = header
            self._offset = file.seek(max(self._offset, len(header)))
            while header and (lines := file.read(BYTES_AT_ONCE) + file.readline()):
                self._offset += len(lines)
                self._ends_in_a_line = not lines.endswith((b"\n", b"\r"))
                yield self._scalars(table := self._table(lines))
                self._line += len(table)
            if header and self._line == 2:
                self._table(b"")  # Its header may be wrong.

    def about(self) -> About:
        about, folder = super().about(), self.path.parent
        is_lightnings = self.path.name == LIGHTNINGS_NAME
        about.name = folder.resolve().name if is_lightnings else self.path.stem
        about.config = hparams_in(folder)
        return about

    def _table(self, lines: bytes) -> Any:
        """Every cell as text, so that a wrong one can be named."""

        def on_wrong_row(row: Any) -> str:
            is_cut_off = self._ends_in_a_line and row.actual_columns < row.expected_columns
            is_cut_off &= lines.endswith(row.text.encode())
            return "skip" if is_cut_off or not row.text.strip() else "error"

        separator = match[0].decode() if (match := _SEPARATOR.search(self._header)) else ","
        header = self._header.rstrip(b"\r\n") + b"\n"
        parsing = pyarrow.csv.ParseOptions(delimiter=separator, invalid_row_handler=on_wrong_row)
        try:
            names = pyarrow.csv.read_csv(pa.BufferReader(header), None, parsing).column_names
            keys = [name.strip() for name in names]
            keys = [k.lower() if k.lower() in {*_AXES} - {*keys} else k for k in keys]
            if not {*_AXES} & {*keys}:
                raise ValueError(f"its first line has no column step or epoch: {header[:80]!r}")
            if keys[-5:] == ["step", "epoch", "time", "key", "value"]:
                raise ValueError("it was written by the export command")
            if twice := [key for key, count in Counter(keys).items() if key and count > 1]:
                raise ValueError(f"it has two columns named {twice[0]!r}")
            table = pyarrow.csv.read_csv(
                pa.BufferReader(header + lines),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(header + lines) + 1),
                parsing,
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except ValueError as error:
            raise ValueError(
                f"{self.path} cannot be read as a logger's CSV file: {error}. {_AGAIN}"
            ) from None
        return table.rename_columns(keys)

    def _scalars(self, table: Any) -> Any:
        axis = "step" if "step" in table.column_names else "epoch"
        found = {
            key: numbers
            for key, cells in zip(table.column_names, table.columns, strict=True)
            if key and (numbers := self._numbers(key, cells, key == axis)) is not None
        }
        steps, epochs = found.pop(axis), found.pop("epoch", None)
        epochs = steps if axis == "epoch" else epochs
        shape = (len(found), len(table))
        is_there = np.reshape([np.asarray(c.is_valid()) for c in found.values()], shape).T > 0
        values = np.reshape([np.asarray(c.fill_null(0)) for c in found.values()], shape).T

        steps = np.asarray(steps.fill_null(math.nan))
        is_bad = is_there.any(axis=1) & ~(np.isfinite(steps) & (steps == steps.round()))
        if is_bad.any():
            raise self._wrong_cell(int(is_bad.argmax()), axis, table[axis], "a whole number")
        order = np.flatnonzero(is_there.any(axis=1))
        if self._line == 2 and any(_were_reordered(steps[has_key]) for has_key in is_there.T):
            if self._version and self._offset < self._version.size:
                raise ValueError(
                    f"{self.path} is not in the order of its {axis}s. Sort it by them."
                )
            order = order[steps[order].argsort(kind="stable")]
        places, key_ids = np.nonzero(is_there[order])
        rows = order[places]
        if epochs is None:
            epochs = pa.nulls(len(table), pa.float64())
        epochs = np.asarray(epochs.fill_null(columns.NO_EPOCH))[rows]
        return columns.batch_of(
            steps[rows], epochs, math.nan, list(found), key_ids, values[rows, key_ids]
        )

    def _numbers(self, key: str, cells: Any, is_axis: bool) -> Any:
        """None for a column of words or lists, which Keras writes as they come."""
        cells = pc.utf8_trim_whitespace(cells)
        cells = pc.if_else(pc.is_in(cells, pa.array(["", "NA"])), None, cells)
        try:
            return cells.cast(pa.float64())
        except pa.ArrowInvalid:
            if not (is_axis or pc.any(pc.match_substring_regex(cells, r'^[^\pL\["]*\d')).as_py()):
                return None
        row = next(n for n, cell in enumerate(cells) if not _is_number(cell))
        raise self._wrong_cell(row, key, cells, "a number such as 1234.5")

    def _wrong_cell(self, row: int, key: str, cells: Any, wanted: str) -> ValueError:
        return ValueError(
            f"{self.path} has {cells[row].as_py()!r} for {key} in row {self._line + row}, which is "
            f"not {wanted}. A spreadsheet may have changed it: use the logger's own file, or save "
            "it with decimal points, no thousands separators and no added rows."
        )


def _is_number(cell: Any) -> bool:
    try:
        cell.cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return True


def _were_reordered(steps: Any) -> bool:
    """A restart goes back to a step that is there. A spreadsheet's sorting goes anywhere."""
    first_rows = np.unique(steps, return_index=True)[1]
    return bool(np.isin(np.flatnonzero(np.diff(steps) < 0) + 1, first_rows).any())
