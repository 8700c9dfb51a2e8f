"""`SummaryWriter` beside torch's own, call by call."""

import inspect
import io
import os
from pathlib import Path

import matplotlib.figure
import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from torch.utils.tensorboard import SummaryWriter as TorchWriter

import callbacks
from tests.support.loops import Memory, eventually, run_script
from tests.support.reads import counting_reads
from tests.support.tensorboard_files import read_scalars
from tests.support.wandb_files import wandb_run

torch.manual_seed(0)
PICTURES, VALUES, SCORES = torch.rand(3, 3, 8, 6), torch.randn(50), torch.rand(20)
COUNTS = [torch.tensor([4.0, 2, 0])] * 4


def figure():
    drawn = matplotlib.figure.Figure((1, 1))
    drawn.subplots().plot([0, 1])
    return drawn


CALLS = {
    "add_scalar": [
        ("a/b", 1.5, 3),
        ("a/b", torch.tensor([2.5], requires_grad=True), torch.tensor(3)),
        ("a/b", np.float16(1), 1, 12.5),
        ("no step", 7),
        ("back", True, -2),
        ("new", 0.1, 2**40, None, True, True),
    ],
    "add_scalars": [("run/loss", {"x": 1, "y": torch.tensor(2.0)}, step) for step in (4, 5)],
    "add_hparams": [({"lr": 0.1, "kind": "a", "on": True}, {"best": VALUES[0]}, None, "trial", 2)],
    "add_tensor": [("tensor", torch.arange(6).reshape(2, 3), 1)],
    "add_histogram": [
        ("h", VALUES, 1),
        ("h", VALUES.numpy(), 2, "auto", None, 4),
        ("n", VALUES, 3, 5),
    ],
    "add_histogram_raw": [("raw", 0, 2, 3, 4.0, 6.0, [1, 2], [1, 2], 1)],
    "add_image": [("i", PICTURES[0], 1), ("i", (PICTURES[0, 0] * 255).byte(), 2, None, "HW")],
    "add_images": [("grid", PICTURES, 1), ("last", PICTURES.permute(0, 2, 3, 1), 1, None, "NHWC")],
    "add_image_with_boxes": [("boxes", PICTURES[0], torch.tensor([[1.0, 1, 4, 4]]), 1)],
    "add_figure": [("figure", figure(), 1), ("figures", [figure(), figure()], 2, False)],
    "add_audio": [("sound", SCORES[None], 1, 8000)],
    "add_text": [("text", "|a|b|\n|-|-|", 1)],
    "add_graph": [(torch.nn.Linear(2, 1), torch.ones(1, 2))],
    "add_embedding": [
        (PICTURES.flatten(1), ["a", "b", "c"], PICTURES[..., :6, :], n) for n in (1, 2)
    ],
    "add_pr_curve": [("pr", SCORES > 0.4, SCORES, 1)],
    "add_pr_curve_raw": [("pr", *COUNTS, SCORES[:3], SCORES[:3], 1, 3)],
    "add_custom_scalars": [({"a": {"b": ["Multiline", ["x", "y"]]}},)],
    "add_custom_scalars_multilinechart": [(["x", "y"],)],
    "add_custom_scalars_marginchart": [(["x", "y", "z"],)],
    "add_mesh": [("mesh", PICTURES[:1, 0, :, :3], None, torch.tensor([[[0, 1, 2]]]), {"a": 1}, 1)],
}


def contents(folder):
    """Each folder's events, with no time that the call has not given, and every other file."""
    found = {}
    for path in sorted(path for path in Path(folder).rglob("*") if path.is_file()):
        place = path.relative_to(folder)
        if "tfevents" not in path.name:
            found[str(place)] = path.read_bytes()
            continue
        events = [e for e in LegacyEventFileLoader(str(path)).Load() if not e.file_version]
        for event in events:
            event.wall_time = event.wall_time if event.wall_time < 100 else 0
        found.setdefault(str(place.parent), []).extend(events)
    return found


def written_by_both(calls, **options):
    for kind, folder in ((TorchWriter, "theirs"), (callbacks.SummaryWriter, "ours")):
        with kind(folder, **options) as writer:
            for method, arguments in calls:
                getattr(writer, method)(*arguments)
    return contents("ours"), contents("theirs")


def test_it_has_every_method_with_the_same_arguments():
    for name, theirs in inspect.getmembers(TorchWriter, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            wanted = [(p.name, p.default) for p in inspect.signature(theirs).parameters.values()]
            ours = inspect.signature(getattr(callbacks.SummaryWriter, name)).parameters.values()
            assert [(p.name, p.default) for p in ours if p.kind != p.KEYWORD_ONLY] == wanted
    untested = {name for name in dir(TorchWriter) if name.startswith("add_")} - CALLS.keys()
    assert untested == {"add_video", "add_onnx_graph"}  # torch's need further packages.


@pytest.mark.parametrize("method", CALLS)
def test_the_folder_holds_what_torchs_own_writes(method):
    ours, theirs = written_by_both([(method, arguments) for arguments in CALLS[method]])
    if method == "add_graph":  # The tracer numbers its nodes and classes anew each time.
        ours, theirs = ([e.WhichOneof("what") for e in found["."]] for found in (ours, theirs))
    assert ours == theirs


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["a", "é/b"]),
            st.floats(width=32, allow_nan=False),
            st.integers(0, 2**21),
        ),
        max_size=8,
    )
)
def test_steps_may_repeat_and_go_back(tmp_path_factory, scalars):
    os.chdir(tmp_path_factory.mktemp("both"))
    calls = [("add_scalar", scalar) for scalar in scalars * 9]
    ours, theirs = written_by_both([*calls, ("add_text", ("t", "x")), *calls], purge_step=5)
    assert ours == theirs


def test_a_video_is_a_gif_with_no_further_package():
    with callbacks.SummaryWriter("out") as writer:
        writer.add_video("clip", PICTURES[None], 7)
    (event,) = contents("out")["."]
    gif = PIL.Image.open(io.BytesIO(event.summary.value[0].tensor.string_val[2]))
    assert (event.step, gif.n_frames, gif.size) == (7, 3, (6, 8))


def test_no_tensor_is_read_on_the_callers_thread_and_later_changes_do_not_show():
    loss = torch.tensor(1.0)
    with callbacks.SummaryWriter("out", backends=[Memory()]) as writer, counting_reads() as reads:
        for method in CALLS.keys() - {"add_graph"}:
            for arguments in CALLS[method]:
                if "back" not in arguments[:1] and "new" not in arguments[:1]:
                    getattr(writer, method)(*arguments)
        writer.add_scalar("loss", loss, 1)
        loss += 1
    assert (reads, read_scalars("out")["loss"]) == ([], [(1, 1)])


def test_backends_get_the_same_tags_steps_and_values():
    backends = [callbacks.WandbCallback(mode="offline"), memory := Memory()]
    with callbacks.SummaryWriter(comment="_ppo", backends=backends) as writer:
        for step in (5, 5, 2):
            writer.add_scalar("charts/return", step * 1.5, step)
            writer.add_scalar("losses/value", torch.tensor(step), step)
        for method in CALLS.keys() - {"add_scalar"}:
            getattr(writer, method)(*CALLS[method][0])
    assert Path(writer.log_dir).is_dir() and writer.log_dir.endswith("_ppo")
    for curves in (memory.curves, wandb_run().curves):
        assert sorted(curves["charts/return"]) == [(2, 3), (5, 7.5), (5, 7.5)]
        assert curves["run/loss/y"] == [(4, 2)]
    assert memory.config == {"lr": 0.1, "kind": "a", "on": True}
    assert {item.key: item.value.kind for item in memory.items} == {
        **dict.fromkeys(["i", "grid", "boxes", "figure"], "image"),
        "tensor": "array",
        "h": "histogram",
        "raw": "histogram",
        "sound": "audio",
        "text": "text",
        "default": "embedding",
        "pr": "pr_curve",
        "mesh": "point_cloud",
    }
    assert sum(row.values.keys() == {"charts/return", "losses/value"} for row in memory.rows) == 3


def test_a_bad_call_is_a_warning_and_loses_nothing_else(warned):
    with callbacks.SummaryWriter("out") as writer:
        writer.add_scalar("good", 1, 1)
        writer.add_scalar("many", VALUES, 1)
        writer.add_scalar("word", "abc", 1)
        writer.add_scalar("no step", 1.0, float("nan"))
        writer.add_image("flat", VALUES, 1)
        writer.add_scalar("good", 2, 2)
    assert read_scalars("out") == {"good": [(1, 1), (2, 2)]}
    assert sorted(said.split("'")[1] for said in warned()) == ["flat", "many", "no step", "word"]


def test_it_writes_by_itself_outlives_a_fault_of_the_disk_and_reopens(warned):
    writer = callbacks.SummaryWriter("out", flush_secs=0.05)
    writer.add_scalar("x", 1, 1)
    eventually(lambda: read_scalars("out"))
    Path("out/x_y").write_text("in the way")
    writer.add_scalars("x", {"y": 2}, 2)
    writer.flush()
    assert ["tries again" in message for message in warned()] == [True]
    Path("out/x_y").unlink()
    writer.close()
    writer.add_scalar("x", 3, 3)
    writer.close()
    assert (read_scalars("out"), read_scalars("out/x_y")) == (
        {"x": [(1, 1), (3, 3)]},
        {"x": [(2, 2)]},
    )


def test_disabled_it_makes_no_file(monkeypatch):
    monkeypatch.setenv("CALLBACKS_MODE", "disabled")
    with callbacks.SummaryWriter("out") as writer:
        writer.add_scalar("x", 1, 1)
    assert not Path("out").exists()


def test_a_program_that_never_closes_it_and_its_forked_child_lose_nothing():
    run_script("""
        import multiprocessing
        from callbacks import SummaryWriter

        writer = SummaryWriter("out")
        writer.add_scalar("parent", 1, 1)
        multiprocessing.set_start_method("fork")
        child = multiprocessing.Process(target=writer.add_scalar, args=("child", 2, 2))
        child.start()
        child.join()
    """)
    assert read_scalars("out") == {"parent": [(1, 1)], "child": [(2, 2)]}


def test_a_subclass_may_add_summaries_of_its_own():
    for kind, folder in ((TorchWriter, "theirs"), (callbacks.SummaryWriter, "ours")):
        with kind(folder) as writer:
            for summary in torch.utils.tensorboard.summary.hparams({"lr": 0.1}, {"best": 1}):
                writer.file_writer.add_summary(summary)
                writer._get_file_writer().add_summary(summary, 3)
    assert contents("ours") == contents("theirs")
