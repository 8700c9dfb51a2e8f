import json
import logging
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.plugins.text import metadata as text_plugin
from torch.utils.tensorboard import SummaryWriter

import callbacks
from callbacks import MetricWriter
from tests.support import media
from tests.support.datatables import table_curves
from tests.support.loops import Memory, run_script
from tests.support.reads import counting_reads
from tests.support.tensorboard_files import read_hparams, read_scalars, read_tensors
from tests.support.wandb_files import wandb_run


def stored(key):
    (item,) = callbacks.read_run("runs").items(key)
    return item.value


def test_keys_and_steps_are_written_as_given_to_all_three(caplog):
    caplog.set_level(logging.INFO, "callbacks")
    with MetricWriter("runs", "eval") as writer, counting_reads() as reads:
        writer.write_scalars(10, {"val_loss": torch.tensor(0.5), "batch_size": 8})
        writer.write_scalars(0, {"other": {"clock": 3}})
        writer.write_texts(10, {"note": "hello"})
        writer.write_hparams({"lr": 0.5})
    expected = {"val_loss": [(10, 0.5)], "batch_size": [(10, 8)], "other/clock": [(0, 3)]}
    assert read_scalars("runs/eval") == table_curves("runs/eval") == expected
    assert read_hparams() == callbacks.read_run("runs").config == {"lr": 0.5}
    assert reads == []
    for line in ("step 0 | other/clock=3", "step 10 | note: hello", "config | lr=0.5"):
        assert f"[eval] {line}" in caplog.messages


def test_each_method_reads_its_arrays_in_the_documented_layout():
    rng, config = np.random.default_rng(0), {"camera": {"fov": 75}}
    images, videos = (rng.integers(0, 256, s, np.uint8) for s in [(2, 3, 3, 3), (1, 2, 3, 3, 3)])
    with MetricWriter("runs") as writer:
        writer.write_images(1, {"images": images})
        writer.write_videos(1, {"videos": videos})
        writer.write_audios(1, {"audios": np.zeros((3, 2, 4))}, sample_rate=8000)
        writer.write_histograms(1, {"few": np.arange(9), "usual": np.arange(9)}, {"few": 3})
        writer.write_summaries(1, {"any": images}, {"any": {"unit": "m"}})
        shown = text_plugin.create_summary_metadata("shown", "")
        writer.write_summaries(1, {"shown": np.array("words")}, {"shown": shown})
        points = {"cloud": np.ones((4, 3))}
        writer.write_pointcloud(1, points, point_colors=points, configs={"cloud": config})
    assert np.array_equal(stored("images").data, images)
    assert np.array_equal(media.TensorBoard().video("videos"), videos)
    assert (stored("audios").data.shape, stored("audios").sample_rate) == ((3, 2, 4), 8000)
    assert (stored("few").counts.tolist(), len(stored("usual").counts)) == ([3, 3, 3], 64)
    assert stored("any").metadata == {"unit": "m"}
    assert read_tensors("shown", plugin="text") == [(1, b"words")]
    assert (stored("cloud").colors.min(), stored("cloud").config) == (255, config)


@pytest.mark.parametrize("add_artifacts", [True, False])
def test_a_run_describes_itself(add_artifacts):
    net = torch.nn.Linear(3, 2)
    optimizer = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9)
    batch = {"image": torch.zeros(4, 3), "name": ["a"] * 4}
    net(batch["image"]).sum().backward()
    optimizer.step()
    wandb = callbacks.WandbCallback(mode="offline")
    with MetricWriter("runs", add_artifacts=add_artifacts, backends=[wandb]) as writer:
        writer.write_config({"model": {"width": 2}})
        writer.write_param_overview(0, net.named_parameters())
        writer.write_element_spec(0, batch)
        writer.write_context_structure(0, {"batch": batch, "params": net, "optimizer": optimizer})

    assert media.TensorBoard().table("param_overview") == [
        ["name", "shape", "dtype", "count"],
        ["weight", "(2, 3)", "float32", "6"],
        ["bias", "(2,)", "float32", "2"],
        ["total", "", "", "8"],
    ]
    assert stored("element_spec").rows == [
        ["image", "(4, 3)", "float32", 12],
        ["name", "(4,)", "list", 4],
    ]
    assert [row[0] for row in stored("context_structure").rows][2:] == [
        *[
            "params/weight",
            "params/bias",
            "optimizer/0/momentum_buffer",
            "optimizer/1/momentum_buffer",
        ]
    ]
    assert json.loads(stored("config").text) == wandb_run().config == {"model/width": 2}

    files = {
        path.stem: json.loads(path.read_text()) for path in Path("runs/train").glob("artifacts/*")
    }
    assert len(files) == 5 * add_artifacts
    assert (wandb_run().paths[0].parent / "files/config.json").exists() == add_artifacts
    if add_artifacts:
        assert files["element_spec"][0] == {
            "name": "image",
            "shape": [4, 3],
            "dtype": "float32",
            "count": 12,
        }
        assert files["locations"].keys() == {"workdir", "TensorBoard", "Datatables", "W&B"}


def test_flush_delivers_and_a_later_writer_adds_to_the_same_folder():
    with SummaryWriter("runs/train") as theirs:
        theirs.add_scalar("loss", 9, 0)
    writer = MetricWriter("runs")
    writer.write_scalars(1, {"loss": 1})
    writer.flush()
    assert table_curves() == {"loss": [(1, 1)]}
    copy = pickle.loads(pickle.dumps(writer))
    writer.close()
    for step, each in [(2, writer), (3, copy), (4, MetricWriter("runs"))]:
        with each:
            each.write_scalars(step, {"loss": step})
    assert table_curves() == {"loss": [(n, n) for n in (1, 2, 3, 4)]}
    assert read_scalars() == {"loss": [(0, 9), *table_curves()["loss"]]}


def test_added_backends_get_every_step_or_their_own_windows():
    every_step, windowed = Memory(), Memory(every=1000)
    with MetricWriter("runs", backends=[every_step, windowed]) as writer:
        for step in range(1, 1501):
            writer.write_scalars(step, {"loss": step})
    assert len(every_step.rows) == 1500
    assert windowed.curves["loss"] == [(1000, 500.5), (1500, 1250.5)]


def test_keys_that_wandb_uses_itself_leave_its_axis_alone():
    with MetricWriter("runs", backends=callbacks.WandbCallback(mode="offline")) as writer:
        writer.write_scalars(5, {"step": 1, "_step": 2, "epoch": 3, "loss": 4})
    (row,) = wandb_run().history
    assert {"step": 5, "logged/step": 1, "logged/_step": 2, "epoch": 3}.items() <= row.items()
    assert ("loss", "step") in [(m.name, m.step_metric) for m in wandb_run().metrics]


def test_it_works_beside_a_fit_and_from_several_threads():
    memory, writer = Memory(), MetricWriter("runs")

    def write(key):
        for step in range(300):
            writer.write_scalars(step, {key: step})

    threads = [threading.Thread(target=write, args=key) for key in "abc"]
    with writer, callbacks.CallbackList(memory) as hooks:
        for thread in threads:
            thread.start()
        callbacks.log({"x": 1})
        hooks.on_train_batch_end(0)
        for thread in threads:
            thread.join()
    assert memory.curves == {"train/x": [(1, 1)]}
    assert table_curves() == {key: [(n, n) for n in range(300)] for key in "abc"}


def test_an_exit_with_no_close_delivers():
    run_script("import callbacks; callbacks.MetricWriter('runs').write_scalars(1, {'a': 2})")
    assert read_scalars() == table_curves() == {"a": [(1, 2)]}


@pytest.mark.parametrize("variable", [("CALLBACKS_MODE", "disabled"), ("RANK", "1")])
def test_disabled_or_off_rank_0_it_writes_nothing(variable, monkeypatch):
    monkeypatch.setenv(*variable)
    with MetricWriter("runs") as writer:
        writer.write_config({"a": 1})
        writer.flush()
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: MetricWriter("runs", "../up"), "inside workdir"),
        (lambda: MetricWriter("runs", backends=["wandb"]), "not a logging destination"),
        (lambda: MetricWriter("runs").write_scalars({"a": 1}, 1), "step first"),
        (lambda: MetricWriter("runs").write_scalars(-1, {}), "step=-1"),
        (lambda: MetricWriter("runs").write_images(1, np.zeros(3)), "takes a dict"),
    ],
)
def test_a_wrong_call_names_the_cause(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()


def test_strict_raises_a_bad_value():
    with (
        pytest.raises(callbacks.LoggingError, match="7 channels"),
        MetricWriter("runs", strict=True) as writer,
    ):
        writer.write_images(1, {"x": np.zeros((1, 3, 5, 7))})


def test_writers_of_other_folders_are_other_runs_in_added_backends():
    memory = Memory()
    for folder in ("a", "b", "a"):
        with callbacks.MetricWriter(folder, backends=memory) as writer:
            writer.write_scalars(1, {"loss": 1})
    first, second, again = (run.id for run in memory.runs)
    assert first == again != second


def test_a_backend_may_be_shared_by_two_writers_and_a_fit():
    memory = Memory()
    train, evaluation = (callbacks.MetricWriter("w", name, backends=memory) for name in "ab")
    train.write_scalars(1, {"a": 1})
    with callbacks.CallbackList(memory) as hooks:
        evaluation.write_scalars(1, {"b": 2})
        train.close()
        hooks.on_train_batch_end(0, {"loss": 3})
    evaluation.write_scalars(2, {"b": 4})
    evaluation.close()
    assert memory.curves == {"a": [(1, 1)], "b": [(1, 2), (2, 4)], "train/loss": [(1, 3)]}
    assert len(memory.runs) == 1


def test_the_mode_holds_for_added_backends():
    memory = Memory()
    for mode in ("disabled", "offline"):
        with callbacks.MetricWriter("w", backends=memory, mode=mode) as writer:
            writer.write_scalars(1, {"a": 1})
    assert [run.offline for run in memory.runs] == [True]


def test_a_later_writer_mends_the_status_and_configs_add_up():
    with pytest.raises(ZeroDivisionError), callbacks.MetricWriter("w") as writer:
        writer.write_scalars(1, {"a": 1})
        raise ZeroDivisionError
    assert callbacks.read_run("w").status == "failed"
    with callbacks.MetricWriter("w") as writer:
        writer.write_config({"a": 1})
        writer.write_config({"b": 2})
    assert callbacks.read_run("w").status == "finished"
    assert json.loads(Path("w/train/artifacts/config.json").read_text()) == {"a": 1, "b": 2}
