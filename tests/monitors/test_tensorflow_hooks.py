"""The arguments that users of TensorFlow's hooks pass."""

import io
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import PIL.Image
import pytest
import safetensors.torch
import tensorboardX
import torch
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils import tensorboard as torchs

import callbacks
from callbacks import CheckpointSaver, EpisodeSummarySaver, SummarySaver, SummaryWriterCache
from tests.support.loops import Memory, fit_with_logs, fit_with_losses
from tests.support.ranks import run_ranks
from tests.support.reads import counting_reads
from tests.support.tensorboard_files import read_scalars, read_tensors
from tests.support.wandb_files import records, wandb_run


@pytest.fixture(autouse=True)
def empty_cache():
    yield
    SummaryWriterCache.clear()


def one():
    return {"one": torch.ones(())}


def steps_of(curve):
    return [step for step, _ in curve]


def test_hooks_that_name_one_folder_share_its_writer_and_need_no_destination():
    suite = [
        callbacks.StepCounter(2, output_dir="out"),
        SummarySaver(summary_op=one, save_steps=3, output_dir=Path("out")),
        callbacks.WeightSummary(4, working_dir="./out/"),
    ]
    with counting_reads() as reads:
        fit_with_logs([{"batch_size": 8}] * 4, suite, model=torch.nn.Linear(2, 1, bias=False))
    curves = read_scalars("out")
    assert (curves["one"], reads) == ([(1, 1), (4, 1)], [])
    assert steps_of(curves["global_step/sec"]) == [2, 4]
    assert curves["throughput/total_samples"] == [(1, 8), (2, 16), (3, 24), (4, 32)]
    assert steps_of(curves["weight_norm/all"]) == [4]
    assert steps_of(read_tensors("weights/weight", "histograms", "out")) == [4]
    assert len(list(Path("out").glob("events.*[!s]"))) == 1 and os.listdir() == ["out"]


class FileWriter:
    """TensorFlow's kind."""

    def __init__(self, folder):
        self._inner = torchs.FileWriter(folder)
        self.add_summary, self.flush = self._inner.add_summary, self._inner.flush
        self.close = self._inner.close


@pytest.mark.parametrize(
    "kind",
    [
        SummaryWriterCache.get,
        callbacks.SummaryWriter,
        torchs.SummaryWriter,
        tensorboardX.SummaryWriter,
        FileWriter,
    ],
)
def test_a_given_writer_wins_and_the_destinations_get_the_values_too(kind):
    def values():
        return {"one": torch.ones(()), "note": callbacks.Text("hello")}

    writer, memory = kind("given"), Memory()
    saver = SummarySaver(values, 2, output_dir="other", summary_writer=writer)
    fit_with_losses(range(3), [saver, memory])
    if kind is tensorboardX.SummaryWriter:  # Its flush does not wait for its queue.
        writer.close()
    assert read_scalars("given") == {"one": [(1, 1), (3, 1)]}
    assert steps_of(read_tensors("note", "text", "given")) == [1, 3]
    assert (memory.curves["train/one"], os.path.exists("other")) == ([(1, 1), (3, 1)], False)
    writer.close()


def test_episodes_are_the_steps_of_its_own_folder():
    saver = EpisodeSummarySaver(summary_op=one, save_steps=2, output_dir="out")
    with callbacks.CallbackList(saver):
        for _ in range(5):
            saver.end_episode()
    assert read_scalars("out") == {"one": [(1, 1), (3, 1), (5, 1)]}


def test_disabled_it_writes_nothing_and_calls_nothing(monkeypatch):
    monkeypatch.setenv("CALLBACKS_MODE", "disabled")
    fit_with_losses(range(3), [SummarySaver(pytest.fail, output_dir="out"), Memory()])
    assert os.listdir() == []


def test_each_feature_has_a_folder():
    hook = callbacks.FeatureImportance(lambda: (["a", "../b"], [1, 3], [2, 2]), 2, model_dir="m")
    fit_with_losses(range(2), hook)
    expected = {"usage_counts": 1, "usage_fraction": 0.25, "gains": 2, "gains_fraction": 0.5}
    assert read_scalars("m/a") == {f"feature_importance/{k}": [(2, v)] for k, v in expected.items()}
    folders = {path.parent for path in Path().rglob("events.*")} - {Path("m"), Path("m/a")}
    assert [read_scalars(folder)["feature_importance/usage_counts"] for folder in folders] == [
        [(2, 3)]
    ]
    assert os.listdir() == ["m"]


def test_a_scaffolds_functions_are_saved_every_100_steps_from_the_first():
    scaffold = SimpleNamespace(summary_op=None)
    saver, memory = SummarySaver(scaffold=scaffold), Memory()
    scaffold.summary_op = [one, lambda: None, lambda: {"two": 2}]
    fit_with_losses(range(201), [saver, memory])
    assert steps_of(memory.curves["train/one"]) == [1, 101, 201]
    assert memory.curves["train/two"][0] == (1, 2)


def summary_of_each_kind():
    make, pixels = torchs.summary, np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    parts = [
        make.scalar("old", 1.5),
        make.scalar("new", 2.5, new_style=True),
        make.histogram("spread", np.array([1.0, 2, 2, 9]), np.array([0, 5, 10])),
        make.image("picture", pixels, dataformats="HWC"),
        make.text("words", "hello"),
        make.audio("sound", np.zeros(8), 8000),
    ]
    return Summary(value=[value for part in parts for value in part.value]), pixels


@pytest.mark.parametrize("form", ["proto", "bytes", "tensorboardX's", "add_summary"])
def test_a_summary_arrives_whole(form):
    summary, pixels = summary_of_each_kind()
    if form == "add_summary":
        SummaryWriterCache.get("out").add_summary(summary, global_step=1)
        SummaryWriterCache.clear()
    else:
        data = summary.SerializeToString()
        theirs = tensorboardX.proto.summary_pb2.Summary.FromString(data)
        result = {"proto": summary, "bytes": data}.get(form, theirs)
        fit_with_losses([0], [SummarySaver(lambda: result, output_dir="out"), memory := Memory()])
        assert memory.curves["train/old"] == [(1, 1.5)]
        assert sorted(item.value.kind for item in memory.items) == ["histogram", "image", "text"]

    def only(key):
        ((step, content),) = read_tensors(key, folder="out")
        assert step == 1
        return content

    assert read_scalars("out") == {"old": [(1, 1.5)], "new": [(1, 2.5)]}
    assert only("spread")[-2:].tolist() == [[1, 5, 3], [5, 9, 1]]
    assert (np.asarray(PIL.Image.open(io.BytesIO(only("picture")[2]))) == pixels).all()
    assert b"hello" in only("words/text_summary").item() and only("sound")[0][:4] == b"RIFF"


def test_bytes_that_are_no_summary_are_a_warning(warned):
    fit_with_losses([0], [SummarySaver(lambda: b"\xff"), Memory()])
    assert ["not a Summary" in message for message in warned()] == [True]


class Safetensors:
    def __init__(self, ending=""):
        self.calls, self._ending = [], ending

    def save(self, path, step):
        self.calls.append((path, step))
        safetensors.torch.save_file({"step": torch.tensor(step)}, path + self._ending)


def saved():
    return sorted(name for name in os.listdir("saved") if not name.endswith("index.json"))


@pytest.mark.parametrize("argument", ["saver", "scaffold"])
def test_a_saver_gets_the_full_name_and_listeners_keeping_and_uploads_work(argument):
    saver, heard = Safetensors(".safetensors"), []
    options = {argument: saver if argument == "saver" else SimpleNamespace(saver=saver)}
    options |= {"keep_best": "train/loss", "listeners": [SimpleNamespace(after_save=heard.append)]}
    hook = CheckpointSaver("saved", save_steps=1, upload=True, **options)
    fit_with_losses([0.5] + [1] * 10, [hook, callbacks.WandbCallback(mode="offline")])
    assert saver.calls == [(os.path.abspath(f"saved/model.ckpt-{n}"), n) for n in range(12)]
    assert saved() == ["model.ckpt-1.safetensors", "model.ckpt-11.safetensors"]
    assert (heard, safetensors.torch.load_file(hook.best_path)["step"]) == ([*range(12)], 1)
    assert sum(record.HasField("artifact") for record in records(wandb_run().paths[0])) == 12


def test_a_saver_replaces_no_other_fits_file_and_leaves_no_half(warned):
    class FailsOnce(Safetensors):
        def save(self, path, step):
            super().save(path, step)
            if step == 1:
                raise OSError("the disk is full")

    fit_with_losses([], CheckpointSaver("saved", save_steps=1, saver=Safetensors()))
    fit_with_losses([1, 2], CheckpointSaver("saved", save_steps=1, saver=FailsOnce()))
    assert saved() == ["model.ckpt-0", "model.ckpt-0-v1", "model.ckpt-2"]
    assert ["the disk is full" in message for message in warned()] == [True]


def test_a_saver_in_the_background_is_waited_for_and_a_librarys_error_is_a_warning(warned):
    def save(path, step):
        Safetensors().save(path if step != 1 else "no/such/folder", step)

    with ThreadPoolExecutor() as pool:
        saver = SimpleNamespace(save=lambda *arguments: pool.submit(save, *arguments))
        fit_with_losses([1, 2], CheckpointSaver("saved", save_steps=1, keep_last=1, saver=saver))
    assert saved() == ["model.ckpt-2"]
    assert ["SafetensorError" in message for message in warned()] == [True]


def test_a_saver_that_writes_elsewhere_cannot_be_pruned(warned):
    nowhere = SimpleNamespace(save=lambda path, step: None)
    fit_with_losses([1], CheckpointSaver("saved", save_steps=1, keep_last=1, saver=nowhere))
    assert ["found nothing at" in message for message in warned()] == [True]


def test_every_rank_saves_its_part_under_one_name():
    Path("saved/model.ckpt-2").mkdir(parents=True)
    run_ranks(
        """
        import torch.distributed.checkpoint as dcp

        class Saver:
            def save(self, path, step):
                dcp.save({f"rank{RANK}": torch.tensor(step)}, checkpoint_id=path)

        saver = callbacks.CheckpointSaver("saved", save_steps=1, keep_last=1, saver=Saver())
        counter = callbacks.StepCounter(2, output_dir="out")
        with callbacks.CallbackList([saver, counter]) as hooks:
            for index in range(2):
                hooks.on_train_batch_end(index, {"batch_size": 3})
        """
    )
    assert saved() == ["model.ckpt-2", "model.ckpt-2-v1"]
    index = json.loads(Path("saved/model.ckpt.index.json").read_text())
    assert [entry["files"] for entry in index["checkpoints"]] == [["model.ckpt-2-v1"]]
    assert len(list(Path("saved/model.ckpt-2-v1").glob("*.distcp"))) == 2
    assert read_scalars("out")["throughput/total_samples"] == [(1, 6), (2, 12)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (SummarySaver, "exactly one of summary_fn, summary_op and scaffold"),
        (lambda: SummarySaver(one, summary_op=one), "exactly one of"),
        (lambda: SummarySaver(summary_op=[one, 1]), "summary_op=1 is not a function"),
        (lambda: SummarySaver(scaffold=1), "has no summary_op"),
        (lambda: SummarySaver(one, summary_writer="out"), "a folder as output_dir="),
        (lambda: CheckpointSaver("s", 1, saver=Safetensors(), scaffold=1), "Both saver and scaff"),
        (lambda: CheckpointSaver("s", 1, saver=print), r"has no save\(path, step\)"),
        (lambda: CheckpointSaver("s", 1, saver=Safetensors(), extra={"a": 1}), "extra= cannot"),
    ],
)
def test_bad_arguments_are_refused_by_name(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
