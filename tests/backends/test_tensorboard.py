import dataclasses
import math
import resource
import shlex
import shutil
import signal
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

import callbacks
from callbacks.backends.tensorboard.records import scalar_records
from callbacks.values.scalars.points import KEYS, POINT
from callbacks.values.scalars.rows import Rows
from tests.support.loops import evaluate, eventually, fit_with_logs, fit_with_losses
from tests.support.tensorboard_files import read_hparams, read_scalars, run_folders, serving

row = st.tuples(
    st.integers(0, 2**37) | st.sampled_from([0, 127, 128, 16383, 16384]),
    st.dictionaries(st.sampled_from(["a", "ü/b", "c" * 200]), st.floats(width=32), min_size=1),
)


@given(st.lists(row, min_size=1, max_size=6))
def test_records_hold_what_tensorboards_own_proto_and_checksum_give(rows):
    points, events = [], []
    for group, (step, values) in enumerate(rows):
        events.append(Event(wall_time=1.5e9 + group, step=step))
        for key, value in values.items():
            events[-1].summary.value.add(tag=key, simple_value=value)
            points.append(np.zeros((), POINT))
            fields = ["group", "step", "time", "key", "value"]
            points[-1][fields] = (group, step, 1.5e9 + group, KEYS.id_of(key, "last"), value)

    data = scalar_records(Rows(np.array(points)))
    for event in events:
        (size,) = struct.unpack_from("<Q", data)
        record, data = data[: size + 16], data[size + 16 :]
        assert str(Event.FromString(record[12:-4])) == str(event)
        assert record[8:12] == struct.pack("<I", masked_crc32c(record[:8]))
        assert record[-4:] == struct.pack("<I", masked_crc32c(record[12:-4]))
    assert data == b""


def test_a_steps_values_share_one_event():
    fit_with_logs([{f"m{n}": n for n in range(200)}] * 3, callbacks.TensorBoardCallback())
    events = LegacyEventFileLoader(str(max(run_folders()[0].glob("events.*")))).Load()
    assert [len(event.summary.value) for event in events if event.summary.value] == [200] * 3


@pytest.mark.parametrize("loader", ["rust", "python"])
def test_the_printed_command_shows_every_step_the_hyperparameters_and_a_resume(loader, capsys):
    def suite(name, **config):
        board = callbacks.TensorBoardCallback("my runs", continue_run=name, config=config)
        return [board, callbacks.StdoutCallback()]

    with callbacks.CallbackList(suite("a", lr=0.5, kind="<b>conv</b>")) as hooks:
        for step in range(1, 3001):
            hooks.on_train_batch_end(step, {"loss": step})
        evaluate(hooks, result={"accuracy": 0.75})
        callbacks.log_config({"late": True})
    with pytest.raises(ZeroDivisionError):
        fit_with_losses((1 / n for n in (1, 1, 1, 1, 0)), suite("b", lr=0.25))
    fit_with_losses([2], suite("b"), step=2)
    program, *arguments = shlex.split(capsys.readouterr().out.splitlines()[-1])

    def table():
        return {
            name: (group["hparams"], {m["name"]["tag"]: m["value"] for m in group["metricValues"]})
            for name, group in board.sessions().items()
        }

    ramp, resumed = [(step, step) for step in range(1, 3001)], [(1, 1), (2, 1), (3, 2)]
    sessions = {
        "a": (
            {"lr": 0.5, "kind": "<b>conv</b>", "late": True},
            {"train/loss": 3000, "eval/accuracy": 0.75},
        ),
        "b": ({"lr": 0.25}, {"train/loss": 2}),
    }
    assert program == "tensorboard"
    with serving(arguments, loader) as board:
        assert board.wait_for(lambda: board.curve("a", "train/loss"), ramp) == ramp
        assert board.wait_for(lambda: board.curve("b", "train/loss"), resumed) == resumed
        assert board.wait_for(table, sessions) == sessions


def test_hyperparameters_that_tensorboard_cannot_hold_are_text():
    @dataclasses.dataclass
    class Data:
        path: Path = Path("digits")
        limit: None = None

    config = {"data": Data(), "sizes": [1, "ü"], "clip": math.inf, "amp": False}
    fit_with_losses([1], callbacks.TensorBoardCallback(config=config))
    assert read_hparams() == {
        "data/path": "digits",
        "data/limit": "None",
        "sizes": '[1, "ü"]',
        "clip": "inf",
        "amp": False,
    }


def test_a_change_of_directory_does_not_move_the_run(monkeypatch, tmp_path):
    board = callbacks.TensorBoardCallback(name="group/one")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    fit_with_losses([1], board)
    assert read_scalars(tmp_path / "runs/group/one") == {"train/loss": [(1, 1)]}


def test_writing_goes_on_in_a_new_file_when_the_folder_is_deleted(warned):
    with callbacks.CallbackList(callbacks.TensorBoardCallback(config={"lr": 1})) as hooks:
        hooks.on_train_batch_end(0, {"loss": 1})
        eventually(read_scalars)
        shutil.rmtree("runs")
        hooks.on_train_batch_end(1, {"loss": 2})
    assert (read_scalars(), read_hparams()) == ({"train/loss": [(2, 2)]}, {"lr": 1})
    assert ["was deleted" in message for message in warned()] == [True]


def test_a_write_that_the_disk_cuts_short_is_whole_after_its_retry(warned, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # An import would leave half a file.
    limits, heard = resource.getrlimit(resource.RLIMIT_FSIZE), []
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with callbacks.CallbackList(callbacks.TensorBoardCallback()) as hooks:
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_001, limits[1]))
        try:
            for step in range(1, 1001):
                hooks.on_train_batch_end(step, {"loss": step})
            eventually(lambda: heard.extend(warned()) or heard)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
    assert read_scalars() == {"train/loss": [(step, step) for step in range(1, 1001)]}
    assert ["File too large" in message for message in heard] == [True]


def test_a_resume_does_not_hold_an_earlier_event_file_in_memory():
    def logs():
        yield from ({"text": callbacks.Text(f"{step}" * 500_000)} for step in range(10, 30))
        raise MemoryError

    with pytest.raises(MemoryError):
        fit_with_logs(logs(), callbacks.TensorBoardCallback(continue_run="one"))
    tracemalloc.start()
    fit_with_logs([{"loss": 1}], callbacks.TensorBoardCallback(continue_run="one"), step=10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(Path("runs").glob("*/replaced-steps.*")) and peak < 8 * 2**20
