"""Files that a release wrote open whole, and their runs go on."""

import itertools
import json
import shutil
from pathlib import Path

import pytest

import callbacks
from tests.release import programs
from tests.support.datatables import table_curves
from tests.support.tensorboard_files import read_hparams, read_scalars, read_status

RELEASES = sorted(folder.name for folder in Path(__file__).parent.glob("[0-9]*"))
since_the_second = pytest.mark.parametrize("stored_files", RELEASES[1:], indirect=True)
# The window of steps 11 to 20 has the spike of step 13, from before the checkpoint.
WHOLE = [(10, 5.5), (20, pytest.approx(114.2)), (30, 25.5)]


@pytest.fixture(autouse=True, params=RELEASES)
def stored_files(request, isolated):
    shutil.copytree(Path(__file__).with_name(request.param) / "stored", ".", dirs_exist_ok=True)


def names():
    return sorted(path.name for path in Path("runs").iterdir())


def test_the_datatables_open_whole():
    run, curves = callbacks.read_run("runs/loop"), table_curves("runs/loop")
    assert (run.name, run.status, run.config) == ("loop", "failed", {"lr": 0.5})
    assert curves["train/loss"] == [*WHOLE[:2], (23, 22)]
    assert curves["max/train/loss"] == [(10, 10), (20, 1000), (23, 23)]
    assert [(item.step, item.value.text) for item in run.items()] == [(1, "seen"), (13, "seen")]


def test_a_run_goes_on_from_saved_state_with_an_open_window():
    programs.hand_written("saved/model.ckpt-15")
    assert names() == ["lightning", "loop"]
    for curves in (read_scalars("runs/loop"), table_curves("runs/loop")):
        assert curves["train/loss"] == WHOLE
        assert curves["max/train/loss"] == [(10, 10), (20, 1000), (30, 30)]
        assert curves["throughput/total_samples"] == [(10, 20), (20, 40), (30, 60)]
    assert (read_status("runs/loop"), read_hparams("runs/loop")) == ("success", {"lr": 0.5})
    assert callbacks.read_run("runs/loop").status == "finished"


def test_the_checkpoint_index_still_knows_its_own_files():
    programs.hand_written("saved/model.ckpt-15")
    index = json.loads(Path("saved/model.ckpt.index.json").read_text())
    assert [entry["step"] for entry in index["checkpoints"]] == [15, 30]
    assert not Path("saved/model.ckpt-0").exists()


def test_a_run_goes_on_from_a_lightning_checkpoint():
    programs.in_lightning("lightning.ckpt")
    assert names() == ["lightning", "loop"]
    assert table_curves("runs/lightning")["train/loss"] == WHOLE


def test_a_record_alone_names_the_run_to_continue():
    board = callbacks.TensorBoardCallback(continue_run="loop")
    with callbacks.CallbackList(board, step=23) as hooks:
        hooks.on_train_batch_end(0, {"loss": 7})
    assert read_scalars("runs/loop")["train/loss"] == [*WHOLE[:2], (23, 22), (24, 7)]


def test_a_pipeline_goes_on_from_its_state():
    stored, pipeline = json.loads(Path("pipeline.json").read_text()), programs.pipeline()
    pipeline.load_state_dict(stored["state"])
    assert [batch.tolist() for batch in pipeline] == stored["rest"] != []


@since_the_second
def test_a_mix_goes_on_from_its_state():
    stored, mix = json.loads(Path("mix.json").read_text()), programs.mix()
    mix.load_state_dict(stored["state"])
    assert [batch.tolist() for batch in itertools.islice(mix, 20)] == stored["rest"] != []


@since_the_second
def test_the_monitors_go_on_from_their_state():
    programs.with_monitors("monitors.pt")
    curves = table_curves("watched/monitors")
    assert curves["train/loss"] == [(step, pytest.approx(1 / step)) for step in range(1, 31)]
    assert curves["throughput/total_samples"][-1] == (30, 60)
    assert curves["episode/return"] == [(episode, 2) for episode in range(1, 7)]
