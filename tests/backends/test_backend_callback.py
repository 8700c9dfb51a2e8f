import copy
import pickle
import re
import threading
from pathlib import Path

import numpy as np
import pytest

import callbacks
from callbacks.metrics.export import messages
from callbacks.testing import FakeClock, MemoryCallback
from tests.support.loops import Memory, eventually, fit_with_logs


class Texts(callbacks.BackendCallback):
    def __init__(self):  # With no call of super().
        self.texts = []

    def write_text(self, item):
        self.texts.append((item.step, item.key, item.value.text))


def test_a_backend_gets_only_the_kinds_that_it_handles_and_the_others_cost_nothing():
    backend = pickle.loads(pickle.dumps(Texts()))
    flawed = callbacks.Image(np.full((2, 2), 99.0))  # Normalising it would give a warning.
    fit_with_logs([{"loss": 1, "a": callbacks.Text("b"), "c": flawed}], backend)
    assert backend.texts == [(1, "train/a", "b")]


def test_a_backend_hears_of_its_run_and_its_end():
    memory, error = MemoryCallback(continue_run="job", mode="offline"), KeyError()
    hooks = callbacks.CallbackList(memory, step=3)
    hooks.on_train_begin()
    hooks.on_failure(error)
    assert [(run.name, run.step, run.offline) for run in memory.runs] == [("job", 3, True)]
    assert memory.error is error


def test_the_fake_clock_drives_times_and_windows():
    memory = MemoryCallback(every="30s")
    with FakeClock(1000) as clock, callbacks.CallbackList(memory) as hooks:
        for step in range(1, 9):
            hooks.on_train_batch_end(step, {"loss": step})
            clock.advance(10 * (step < 8))
    assert [(row.step, row.time, row.values["train/loss"]) for row in memory.rows] == [
        *[(4, 1030, 2.5), (7, 1060, 6), (8, 1070, 8)]
    ]


def test_a_typed_value_is_retried_but_one_that_is_refused_blocks_no_other(warned):
    faults = [OSError("busy")]

    def write(item):
        if item.step == 1 and faults:
            raise faults.pop()
        if item.step == 2:
            raise ValueError("too long")

    memory = Memory(write)
    fit_with_logs([{"x": callbacks.Text("a")}] * 3, memory)
    assert [item.step for item in memory.items] == [1, 3]
    busy, refused, saved = warned()
    assert "busy" in busy
    assert "failed on 'train/x' at step 2" in refused
    assert "Steps 2 to 2 were not delivered. They are saved" in saved


def test_typed_values_that_were_never_taken_are_saved(warned):
    memory = Memory(lambda item: Path("missing").read_text(), close_timeout=1)
    fit_with_logs([{"x": callbacks.Text("a")}] * 3, memory)
    saved = callbacks.read_run(re.search(r"callbacks show (\S+)", warned()[-1])[1])
    assert [(item.step, item.value.text) for item in saved.items()] == [(n, "a") for n in (1, 2, 3)]


def test_under_a_backlog_the_oldest_media_go_and_that_is_reported(warned, monkeypatch):
    monkeypatch.setattr(messages, "MAX_BACKLOG_BYTES", 3_500_000)
    release, heard = threading.Event(), []
    memory = Memory(lambda item: release.wait())
    with callbacks.CallbackList(memory) as hooks:
        for step in range(1, 21):
            hooks.on_train_batch_end(step, {"x": callbacks.Array(np.zeros(10**6, np.uint8))})
        eventually(lambda: heard.extend(warned()) or heard)
        release.set()
    assert [item.step for item in memory.items][-3:] == [18, 19, 20]
    assert "oldest ones waiting are dropped" in heard[0]
    assert f"is missing {20 - len(memory.items)} media or array values" in warned()[0]


def test_a_row_that_can_never_be_written_does_not_hold_up_the_others(warned):
    memory = Memory(lambda row: row.values["train/loss"])
    fit_with_logs([{"other": 1}, {"loss": 2}, {"other": 3}, {"loss": 4}], memory)
    assert memory.curves == {"train/loss": [(2, 2), (4, 4)]}
    message, end = warned()
    assert re.search(r"step 1, at .*test_backend_callback.py:\d+ \(KeyError", message)
    assert "Steps 1 to 3 were not delivered. They are saved" in end


def test_a_misspelt_method_is_refused():
    with pytest.raises(TypeError, match="Name it write_image"):
        type("Mine", (callbacks.BackendCallback,), {"write_images": print})


def test_one_that_needs_the_network_is_off_when_offline():
    remote = type("Remote", (Memory,), {"needs_network": True})
    suite = [remote(mode="offline"), Memory(mode="offline"), remote()]
    fit_with_logs([{"x": 1}], suite)
    assert [len(memory.rows) for memory in suite] == [0, 1, 1]


class Lines(callbacks.BackendCallback):
    def open(self, run):
        self.file = open("lines.txt", "a")  # noqa: SIM115

    def write_array(self, item):
        print(item.value.data.flags.writeable, file=self.file)

    def flush(self):
        self.file.flush()


def test_it_is_flushed_gets_read_only_arrays_and_can_be_copied_while_open():
    with callbacks.MetricWriter("work", backends=(lines := Lines())) as writer:
        writer.write_summaries(0, {"x": [1, 2]})
        writer.flush()
        assert Path("lines.txt").read_text() == "False\n"
        assert not hasattr(copy.deepcopy(lines), "file")


def test_a_copy_has_none_where_open_has_filled_an_attribute():
    lines = Lines()
    lines.file = None
    with callbacks.CallbackList(lines):
        assert (copy.deepcopy(lines).file, lines.file.closed) == (None, False)
