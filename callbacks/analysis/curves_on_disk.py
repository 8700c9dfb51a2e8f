"""A run's curves in a temporary file, to be read back in the order of their steps."""

import contextlib
import io
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._utils.growing_files import Rewound
from ..reading import columns
from ..reading.key_meanings import axis_of
from ..reading.reader import Reader

POINTS_A_WINDOW = 2**18


class Points(NamedTuple):
    """With one value at each step, in order."""

    steps: NDArray[np.int64]
    values: NDArray[np.float64]


class _Piece(NamedTuple):
    """Its steps follow its values in the file, unless they are evenly spaced."""

    first: int
    last: int
    size: int
    offset: int
    stride: int | None


class CurveOnDisk:
    def __init__(self, key: str, axis: str, file: IO[bytes]) -> None:
        self.key, self.axis, self._file = key, axis, file
        self.pieces: list[_Piece] = []
        self.count = 0

    def add(self, steps: NDArray[np.int64], values: NDArray[np.float64]) -> None:
        strides = np.diff(steps)
        is_even = len(strides) and strides[0] > 0 and (strides == strides[0]).all()
        offset = self._file.seek(0, io.SEEK_END)
        self._file.write(values.tobytes() + (b"" if is_even else steps.tobytes()))
        stride = int(strides[0]) if is_even else None
        self.pieces.append(_Piece(int(steps.min()), int(steps.max()), len(steps), offset, stride))
        self.count += len(steps)

    def between(self, first: int, last: int) -> Points:
        """Of two values at a step, the later stands."""
        found = [_NO_POINTS]
        for piece in (one for one in self.pieces if one.first <= last and one.last >= first):
            self._file.seek(piece.offset)
            values = np.frombuffer(self._file.read(8 * piece.size), np.float64)
            if piece.stride is None:
                steps = np.frombuffer(self._file.read(8 * piece.size), np.int64)
            else:
                steps = piece.first + piece.stride * np.arange(piece.size, dtype=np.int64)
            is_inside = (first <= steps) & (steps <= last)
            found.append(Points(steps[is_inside], values[is_inside]))
        steps, values = map(np.concatenate, zip(*found, strict=True))
        steps, latest = np.unique(steps[::-1], return_index=True)
        return Points(steps, values[::-1][latest])


_NO_POINTS = Points(np.zeros(0, np.int64), np.zeros(0))


def curves_on_disk(reader: Reader, file: IO[bytes]) -> dict[str, CurveOnDisk]:
    while True:
        curves: dict[str, CurveOnDisk] = {}
        file.truncate(0)
        with contextlib.suppress(Rewound):
            for batch in columns.gathered(reader.read()):
                steps, values = batch["step"].to_numpy(), batch["value"].to_numpy()
                epochs = columns.epochs_of(batch)
                for key, rows in columns.rows_by_key(batch):
                    if key not in curves:
                        curves[key] = CurveOnDisk(key, axis_of(key, int(epochs[rows[0]])), file)
                    curves[key].add(steps[rows], values[rows])
            return curves


def in_windows(a: CurveOnDisk | None, b: CurveOnDisk | None) -> Iterator[tuple[Points, Points]]:
    """The points of both over one range of steps after another."""
    pieces = sorted(piece[:3] for curve in (a, b) if curve for piece in curve.pieces)
    starts, size = [pieces[0][0]], 0
    for first, _, count in pieces:
        if size >= POINTS_A_WINDOW and first > starts[-1]:
            starts.append(first)
            size = 0
        size += count
    lasts = [*(start - 1 for start in starts[1:]), max(last for _, last, _ in pieces)]
    for window in zip(starts, lasts, strict=True):
        yield (a.between(*window) if a else _NO_POINTS, b.between(*window) if b else _NO_POINTS)
