import math
import random
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import callbacks
import callbacks.testing
from tests.support.datatables import table_curves
from tests.support.loops import eventually, fit_with_logs, fit_with_losses, script
from tests.support.media import Datatables, assert_content, one_of_each
from tests.support.tensorboard_files import read_scalars

VERSION_1 = Path(__file__).parent / "version_1"


def tables(**options):
    return callbacks.DatatableCallback(name="one", **options)


def write_in_three_batches():
    """As a kill leaves it."""
    with callbacks.MetricWriter("live", "one", add_artifacts=False) as writer:
        for step in (1, 2, 3):
            writer.write_scalars(step, {f"key{step}": step})
            writer.flush()
        shutil.copytree("live", "runs")
    return Path("runs/one/scalars-000001.arrows")


def test_scalars_have_their_columns_and_hyperparameters_a_file_of_their_own():
    with (
        callbacks.testing.FakeClock(50),
        callbacks.CallbackList(tables(config={"lr": 0.5})) as hooks,
    ):
        hooks.on_epoch_begin(2)
        hooks.on_train_batch_end(0, {"loss": math.inf, "n": 2**60 + 1, "text": callbacks.Text("a")})
    run = callbacks.read_run("runs/one")
    assert run.scalars().to_pylist() == [
        {"step": 1, "epoch": 2, "time": 50, "key": key, "value": value}
        for key, value in [("train/loss", math.inf), ("train/n", 2.0**60)]
    ]
    assert run.scalars(integers=True)["integer"].to_pylist() == [None, 2**60 + 1]
    assert run.arrays().select(["step", "key", "kind"]).to_pylist() == [
        {"step": 1, "key": "train/text", "kind": "text"}
    ]
    assert (run.name, run.config, run.status) == ("one", {"lr": 0.5}, "finished")
    assert not any(b"lr" in path.read_bytes() for path in run.path.glob("arrays*"))


def test_reading_scalars_never_touches_media():
    fit_with_logs([{"loss": 1, "x": callbacks.Array(np.zeros(9))}], tables())
    next(Path("runs/one").glob("arrays-*")).write_bytes(b"\xff" * 4 + b"nonsense" * 100)
    assert table_curves() == {"train/loss": [(1, 1)]}


def test_a_run_with_no_values_has_empty_tables():
    fit_with_logs([], tables())
    run = callbacks.read_run("runs")
    assert (len(run.scalars()), len(run.arrays()), list(run.items())) == (0, 0, [])


def test_the_tables_share_a_folder_with_tensorboard_but_never_with_another_run():
    fit_with_losses([1], callbacks.TensorBoardCallback(name="one"))
    for loss in (2, 3):
        fit_with_losses([loss], [tables(), callbacks.TensorBoardCallback(name="one")])
    for loss in (2, 3):
        folder = f"runs/one-{loss}"
        assert table_curves(folder) == read_scalars(folder) == {"train/loss": [(1, loss)]}
    with pytest.raises(ValueError, match=r"holds 3 runs.*runs/one-3"):
        callbacks.read_run("runs")


def test_a_resumed_run_has_each_step_once_in_both_tables():
    def logs(attempt, steps):
        for _ in range(steps):
            yield {"loss": attempt, **({"old": callbacks.Text("a")} if attempt == 1 else {})}
        raise MemoryError

    for attempt, first, steps in [(1, 0, 5), (2, 3, 3), (3, 2, 2)]:
        with pytest.raises(MemoryError):
            fit_with_logs(logs(attempt, steps), tables(continue_run="one"), step=first)
    assert table_curves() == {"train/loss": [(1, 1), (2, 1), (3, 3), (4, 3)]}
    assert [item.step for item in callbacks.read_run("runs").items()] == [1, 2]
    assert callbacks.read_run("runs").status == "failed"


def test_a_file_cut_at_any_byte_gives_its_whole_batches():
    path = write_in_three_batches()
    data, lengths = path.read_bytes(), []
    for size in range(len(data) + 1):
        path.write_bytes(data[:size])
        steps = callbacks.read_run("runs").scalars()["step"].to_pylist()
        assert steps == [1, 2, 3][: len(steps)]
        lengths.append(len(steps))
    assert lengths == sorted(lengths)
    assert set(lengths) == {0, 1, 2, 3}


def test_damage_inside_a_file_is_reported(warned):
    path = write_in_three_batches()
    data = path.read_bytes()
    at = data.index(b"\xff\xff\xff\xff", len(data) // 2) + 8
    path.write_bytes(data[:at] + b"\x7f" * 64 + data[at + 64 :])
    assert 0 < len(callbacks.read_run("runs").scalars()) < 3
    assert ["is cut short or damaged" in message for message in warned()] == [True]


def test_a_missing_record_costs_no_values(warned):
    fit_with_losses([1], tables())
    Path("runs/one/tables.json").write_text("{")
    assert (table_curves("runs/one"), callbacks.read_run("runs/one").config) == (
        {"train/loss": [(1, 1)]},
        {},
    )
    assert "tables.json is missing, damaged" in warned()[0]


@pytest.mark.parametrize("seed", range(3))
def test_after_a_kill_the_tables_hold_all_that_could_be_read_before(seed):
    command = script(
        """
        import itertools, time, numpy, callbacks

        with callbacks.CallbackList(callbacks.DatatableCallback(name="one")) as hooks:
            for step in itertools.count(1):
                array = callbacks.Array(numpy.full(9, step))
                hooks.on_train_batch_end(step, {"loss": step, "x": array})
                time.sleep(0.002)
        """
    )
    with subprocess.Popen(command) as process:
        try:
            eventually(lambda: Path("runs/one/tables.json").exists() and table_curves())
            time.sleep(random.Random(seed).random())
            seen = len(table_curves()["train/loss"])
        finally:
            process.kill()
    curve, run = table_curves()["train/loss"], callbacks.read_run("runs")
    assert curve == [(step, step) for step in range(1, len(curve) + 1)]
    assert len(curve) >= seen
    assert [item.value.data[0] for item in run.items()] == list(range(1, len(run.arrays()) + 1))
    assert run.status == "open"


def test_writing_goes_on_when_the_folder_is_deleted(warned):
    with callbacks.CallbackList(tables(config={"lr": 1})) as hooks:
        hooks.on_train_batch_end(0, {"loss": 1})
        eventually(table_curves)
        shutil.rmtree("runs")
        hooks.on_train_batch_end(1, {"loss": 2})
    assert (table_curves(), callbacks.read_run("runs").config) == (
        {"train/loss": [(2, 2)]},
        {"lr": 1},
    )
    assert ["was deleted" in message for message in warned()] == [True]


def test_a_folder_that_is_no_run_is_named():
    with pytest.raises(FileNotFoundError, match="nowhere is not a folder"):
        callbacks.read_run("nowhere")
    with pytest.raises(FileNotFoundError, match="DatatableCallback"):
        callbacks.read_run(".")


def test_a_newer_format_is_refused():
    Path("runs/one").mkdir(parents=True)
    schema = pa.schema([("step", pa.int64())], {"fit_callbacks.version": "2"})
    pa.ipc.new_stream("runs/one/scalars-000001.arrows", schema).close()
    with pytest.raises(ValueError, match=r"format version 2.*Upgrade"):
        callbacks.read_run("runs/one").scalars()


def test_a_stored_run_of_format_version_1_keeps_opening():
    shutil.copytree(VERSION_1, "runs/one")
    assert table_curves() == {"train/loss": [(1, 0.5), (2, 0.25), (3, 0.125)]}
    assert callbacks.read_run("runs").config == {"lr": 0.1}
    for kind, (_, expected) in one_of_each().items():
        assert_content(getattr(Datatables(), kind)(f"train/{kind}"), expected)
