"""Each private name of Trackio is taken away from the real library."""

from pathlib import Path

import trackio  # noqa: F401

import callbacks
from tests.support.declarations import check_fallback, each_declared_name
from tests.support.loops import fit_with_logs
from tests.support.trackio_store import trackio_curves


@each_declared_name("trackio")
def test_without_a_name_typed_values_are_kept_as_files(declared, warned):
    def program(name):
        logs = [{"loss": 3, "note": callbacks.Text("hello")}, {"loss": 1}]
        fit_with_logs(logs, callbacks.TrackioCallback(name=name))
        curves = trackio_curves(name)
        notes.append(curves.pop("train/note"))
        return curves

    notes = []
    expected, found = check_fallback(declared, program, warned)
    assert found == expected == {"train/loss": [(1, 3), (2, 1)]}
    [(_, entry)], [(step, file_name)] = notes
    assert entry["_type"] == "trackio.markdown"
    (path,) = Path("trackio").rglob(file_name)
    assert (step, path.read_text()) == (1, "hello")
