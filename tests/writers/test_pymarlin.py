"""The calls that users of PyMarlin's stats make."""

import io
import os
from unittest import mock

import numpy as np
import PIL.Image
import pytest
import torch
from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import callbacks
from callbacks import StatInitArguments, WriterInitArguments, build_writer, global_stats
from tests.support.loops import Memory
from tests.support.reads import counting_reads
from tests.support.tensorboard_files import read_scalars, read_tensors

RUN = "logs/run"


@pytest.fixture(autouse=True)
def switched_off():
    yield
    global_stats.rebuild(args=None, writers=[])


def rebuild(*others, stats=None, **options):
    args = WriterInitArguments(name="run", **options)
    writers = [build_writer(name, args) for name in ("stdout", "tensorboard")]
    global_stats.rebuild(args=stats or StatInitArguments(), writers=[*writers, *others])


class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(2, 1)
        self.weight.data, self.weight.grad = torch.tensor([[3.0, 4]]), torch.tensor([[60.0, 80]])

    def get_sample_input(self):
        return torch.ones(1, 2)


def test_what_is_held_can_be_read_and_reset():
    rebuild()
    for value in (1, 3):
        global_stats.update("loss", torch.tensor(value), frequent=True)
    global_stats.update(k="epochs", v=1)
    global_stats.update_multi("losses", {"train": 0.5, "val": 0.25})
    assert (global_stats.scalars_short, global_stats.scalars_long) == ({"loss": 2}, {"epochs": 1})
    assert global_stats.multi_long == {"losses": {"train": 0.5, "val": 0.25}}
    global_stats.log_long_stats(1)
    assert (global_stats.scalars_long, global_stats.multi_long) == ({}, {})
    global_stats.reset()
    global_stats.finish()
    assert read_scalars(RUN).keys() == {"epochs", "losses/train", "losses/val"}


def test_rebuild_with_nothing_switches_it_off():
    rebuild()
    global_stats.update("before", 1)
    global_stats.rebuild(args=None, writers=[])
    global_stats.update("after", 1)
    global_stats.log_model(0, Net())
    assert (global_stats.scalars_long, read_scalars(RUN)) == ({}, {"before": [(0, 1)]})


def test_each_kind_of_update_reaches_tensorboard_with_no_read():
    rebuild(tb_log_hist_steps=1)
    values = torch.tensor([1.0, 2])
    with counting_reads() as reads:
        global_stats.update_image("grey", torch.ones(2, 3))
        global_stats.update_image("colour", torch.ones(3, 3, 5), "CHW")
        global_stats.update_pr("pr", torch.tensor([0.9, 0.2]), torch.tensor([1, 0]))
        global_stats.update_embedding("points", torch.eye(2), ["a", "b"])
        global_stats.update_histogram("joined", torch.zeros(9))
        for extend in (False, True):
            global_stats.update_histogram("joined", values, extend=extend)
            values += 2
        global_stats.log_model(0, Net())
    global_stats.update_matplotlib_figure(Figure((2, 1), dpi=10), "figure")
    global_stats.log_long_stats(7)
    global_stats.finish()

    def only(key):
        ((step, content),) = read_tensors(key, folder=RUN)
        assert step == 7
        return content

    sizes = [PIL.Image.open(io.BytesIO(only(key)[2])).size for key in ("grey", "colour", "figure")]
    assert (sizes, reads) == ([(3, 2), (5, 3), (20, 10)], [])
    joined = only("joined")
    assert (joined[0, 0], joined[-1, 1], joined[:, 2].sum()) == (1, 4, 4)
    assert only("pr")[:2, 50].tolist() == [1, 0]
    assert "points" in open(f"{RUN}/projector_config.pbtxt").read()  # noqa: SIM115


def test_tensorboard_alone_gets_histograms_at_its_own_steps(warned):
    rebuild(memory := Memory(), tb_log_hist_steps=2)
    for step in range(1, 5):
        global_stats.update("x", step)
        global_stats.update_histogram("each" if step > 1 else "never", np.arange(3))
        global_stats.log_long_stats(step)
    global_stats.finish()
    assert [step for step, _ in read_tensors("each", folder=RUN)] == [2, 4]
    assert sorted(item.step for item in memory.items) == [1, 2, 3, 4]
    assert memory.curves["x"] == read_scalars(RUN)["x"] == [(n, n) for n in range(1, 5)]
    assert ["no histogram of 'never':" in message for message in warned()] == [True]


@pytest.mark.parametrize("level", ["INFO", "DEBUG"])
def test_log_model(level, capsys):
    rebuild(stats=StatInitArguments(log_model_steps=2), model_log_level=level, tb_log_hist_steps=4)
    for step in range(1, 5):
        global_stats.log_model(step, Net(), force=step == 1, grad_scale=10)
    global_stats.finish()
    assert read_scalars(RUN) == {
        "weight_norm/weight": [(1, 5), (2, 5), (4, 5)],
        "grad_norm/weight": [(1, 10), (2, 10), (4, 10)],
    }
    ((step, buckets),) = read_tensors("grads/weight", folder=RUN)
    assert (step, buckets[0, 0], buckets[-1, 1]) == (4, 6, 8)
    assert ("weight_norm/weight" in capsys.readouterr().out) == (level == "DEBUG")


def test_exclude_list_is_a_regular_expression(warned):
    rebuild(stats=StatInitArguments(exclude_list="^wei"))
    global_stats.log_model(1000, Net())
    global_stats.finish()
    assert read_scalars(RUN).keys() == {"weight_norm/bias"}
    assert ["no histogram of 'weights/*'" in message for message in warned()] == [True]


def test_log_graph(capsys, warned):
    rebuild()
    global_stats.log_graph(Net(), device="cpu")
    global_stats.log_graph(torch.nn.ReLU(), "cpu")
    global_stats.finish()
    assert EventAccumulator(RUN).Reload().Graph().node
    assert "Net(in_features=2" in capsys.readouterr().out
    assert ["get_sample_input" in message for message in warned()] == [True]


def test_system_stats_go_out_with_each_write():
    rebuild(stats=StatInitArguments(log_steps=2, update_system_stats=True))
    for step in range(1, 4):
        global_stats.log_stats(step)
    global_stats.finish()
    curves = read_scalars(RUN)
    assert {"system/CPU/pct", "system/RAM/memory_used_pct"} < curves.keys()
    ((step, share),) = curves["system/RAM/memory_elr_pct"]
    assert step == 2 and 0 < share < 100


def test_tb_log_multi_makes_the_folders_of_add_scalars():
    rebuild(memory := Memory(), tb_log_multi=True)
    global_stats.update_multi("a/loss", {"train": 1, "val": 2})
    global_stats.log_long_stats(3)
    global_stats.finish()
    with torch.utils.tensorboard.SummaryWriter("theirs") as writer:
        writer.add_scalars("a/loss", {"train": 1, "val": 2}, 3)
    for folder in ("a_loss_train", "a_loss_val"):
        assert read_scalars(f"{RUN}/{folder}") == read_scalars(f"theirs/{folder}") != {}
    assert (read_scalars(RUN), memory.curves["a/loss/val"]) == ({}, [(3, 2)])


@pytest.mark.parametrize("is_set", [False, True])
def test_the_folder_may_be_inside_that_of_a_variable(is_set, monkeypatch):
    if is_set:
        monkeypatch.setenv("OUTPUTS", "mounted")
    rebuild(tb_logpath_parent_env="OUTPUTS")
    global_stats.finish()
    assert os.path.isdir(f"mounted/{RUN}" if is_set else RUN)


def test_a_writer_in_pymarlins_style_gets_pymarlins_calls():
    writer, net, picture = mock.Mock(), Net(), np.ones((2, 2))
    global_stats.rebuild(StatInitArguments(), [writer])
    global_stats.update("loss", torch.tensor(2.0), frequent=True)
    global_stats.log_stats(1)
    writer.log_scalar.assert_called_once_with("loss", 2.0, 1)
    global_stats.update_multi("pair", {"a": 1})
    global_stats.update_image("picture", picture)
    global_stats.update_pr("pr", [0.5], [1])
    global_stats.update_embedding("points", picture, ["a", "b"])
    global_stats.update_histogram("spread", [3])
    global_stats.log_long_stats(2)
    global_stats.log_args({"lr": 1})
    global_stats.log_graph(net, "cpu")
    global_stats.finish()
    assert writer.mock_calls[1:] == [
        mock.call.log_multi("pair", {"a": 1}, 2),
        mock.call.log_histogram("spread", torch.tensor([3]), 2),
        mock.call.log_image("picture", picture, 2, dataformats="HW"),
        mock.call.log_pr_curve("pr", preds=[0.5], labels=[1], step=2),
        mock.call.log_embedding(tag="points", mat=picture, labels=["a", "b"], step=2),
        mock.call.log_args({"lr": 1}),
        mock.call.log_graph(net, device="cpu"),
        mock.call.finish(),
    ]


def test_a_small_writer_gets_every_scalar_and_its_failure_is_a_warning(warned):
    class Small:
        def log_scalar(self, k, v, step):
            heard.append((k, v, step))

        def log_model(self, flat_weights, flat_grads, step):
            heard.append((flat_weights["weight"].tolist(), flat_grads["weight"].tolist(), step))
            raise OSError("down")

    heard = []
    rebuild(Small())
    global_stats.log_model(0, Net(), grad_scale=20)
    global_stats.update_multi("pair", {"a": 1})
    global_stats.finish()
    assert heard == [([3, 4], [3, 4], 0), ("pair/a", 1, 0)]
    assert ["Small.log_model failed" in message for message in warned()] == [True]


def test_a_bad_value_is_a_warning_and_a_bad_argument_an_error(warned):
    rebuild()
    global_stats.update_histogram("words", ["a"])
    global_stats.update_image("picture", np.ones((2, 2)), "XY")
    assert [message.split()[0] for message in warned()] == ["words", "picture"]
    for kind, bad in (
        (StatInitArguments, {"exclude_list": "(", "log_model_steps": 0, "update_system_stats": 1}),
        (WriterInitArguments, {"model_log_level": "LOUD", "tb_log_hist_steps": 0}),
    ):
        for name, value in bad.items():
            with pytest.raises((TypeError, ValueError), match=name):
                kind(**{name: value})
    assert StatInitArguments is callbacks.StatInitArgs
