"""`diff`, `export` and `replay` go through a run a part at a time."""

import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from callbacks.analysis import curves_on_disk
from callbacks.cli import replay
from callbacks.cli.main import main
from callbacks.reading import columns
from callbacks.reading.formats.tables import reader
from callbacks.runs.tables.reading import TableCursor
from tests.support.datatables import table_curves
from tests.support.stored_runs import store

PIECES = st.lists(st.lists(st.integers(-3, 20), min_size=1, max_size=5), min_size=1, max_size=6)


@given(PIECES, PIECES, st.integers(1, 8))
def test_windows_hold_each_steps_last_value_once_in_any_order(a, b, size):
    with tempfile.TemporaryFile() as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr(curves_on_disk, "POINTS_A_WINDOW", size)
        curves, expected, values = [], [], iter(np.arange(100.0))
        for pieces in (a, b):
            curves.append(curves_on_disk.CurveOnDisk("x", "step", file))
            points = [[(step, next(values)) for step in steps] for steps in pieces]
            for piece in points:
                curves[-1].add(*map(np.array, zip(*piece, strict=True)))
            expected.append(sorted(dict(point for piece in points for point in piece).items()))
        sides = zip(*curves_on_disk.in_windows(*curves), strict=True)
        assert [[p for one in side for p in zip(*one, strict=True)] for side in sides] == expected


@pytest.mark.parametrize(
    "command", ["diff {0} {0}", "export {0} -o {0}.parquet", "replay {0} --to tensorboard --dir to"]
)
def test_memory_does_not_grow_with_the_run(command, monkeypatch):
    monkeypatch.setattr(columns, "VALUES_AT_ONCE", 2000)
    monkeypatch.setattr(curves_on_disk, "POINTS_A_WINDOW", 2000)
    monkeypatch.setattr(replay, "_send", lambda copy, rows: next(iter(rows), None))
    held, read = [], TableCursor.read

    def watched(cursor):
        for part in read(cursor):
            held.append(pa.total_allocated_bytes() + tracemalloc.get_traced_memory()[0])
            yield part

    folder = store("long", {f"key{n}": np.arange(2000) for n in range(200)})
    assert main(command.format(store("first", {"x": [1]})).split()) == 0  # It does the imports.
    monkeypatch.setattr(TableCursor, "read", watched)
    tracemalloc.start()
    try:
        assert main(command.format(folder).split()) == 0
    finally:
        tracemalloc.stop()
    # The steps and values alone are 6.4 MB.
    assert max(held) - min(held) < 3e6 and len(held) >= 200


def test_what_a_late_restart_replaces_is_never_written(monkeypatch):
    monkeypatch.setattr(reader, "BYTES_AT_ONCE", 20)
    monkeypatch.setattr(columns, "VALUES_AT_ONCE", 1)
    Path("a.csv").write_text("step,x\n" + "".join(f"{n},{n}\n" for n in range(50)) + "2,-1\n")
    assert main(["export", "a.csv", "-o", "a.parquet"]) == 0
    assert pyarrow.parquet.read_table("a.parquet")["value"].to_pylist() == [0, 1, -1]
    assert main(["replay", "a.csv", "--to", "tensorboard"]) == 0
    assert table_curves("runs") == {"x": [(0, 0), (1, 1), (2, -1)]}
    assert main(["diff", "a.csv", "runs"]) == 0
