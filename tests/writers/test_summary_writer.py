"""`SummaryWriter` beside torch's own, call by call."""

import inspect
import io
import itertools
import os
import threading
import types
from pathlib import Path

import fsspec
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
from callbacks._utils.append_file import AppendFile
from callbacks.metrics.export import messages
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


def test_file_writer_is_none_while_it_is_closed():
    for kind in (TorchWriter, callbacks.SummaryWriter):
        writer = kind("out")
        assert writer.file_writer is not None
        writer.close()
        assert writer.file_writer is None
        writer.add_scalar("x", 1, 1)
        with writer:
            assert writer.file_writer is not None
        assert writer.file_writer is None


def test_each_file_has_the_suffix_and_only_the_first_purges():
    for kind, folder in ((TorchWriter, "theirs"), (callbacks.SummaryWriter, "ours")):
        writer = kind(folder, purge_step=3, filename_suffix=".mine")
        for step in (3, 4):
            writer.add_scalar("x", 1, step)
            writer.add_scalars("y", {"z": 2}, step)
            writer.close()
        assert {path.suffix for path in Path(folder).rglob("*tfevents*")} == {".mine"}
    assert contents("ours") == contents("theirs")


@pytest.fixture
def hung_disk(monkeypatch):
    """Each write to an event file waits until `answers` is set."""
    disk = types.SimpleNamespace(hangs=threading.Event(), answers=threading.Event())
    append = AppendFile.append

    def hang(file, data):
        if "tfevents" in file.path.name:
            disk.hangs.set()
            disk.answers.wait()
        append(file, data)

    monkeypatch.setattr(AppendFile, "append", hang)
    yield disk
    disk.answers.set()


def test_a_hung_disk_delays_neither_wandb_nor_another_backend(hung_disk):
    backends = [board := callbacks.WandbCallback(mode="offline"), memory := Memory()]
    with callbacks.SummaryWriter("out", flush_secs=0.05, backends=backends) as writer:
        try:
            assert hung_disk.hangs.wait(60)
            writer.add_scalar("x", torch.tensor(1.5), 1)
            writer.add_text("said", "hello", 1)
            writer.add_scalar("x", 2.5, 2)
            eventually(lambda: len(memory.rows) == 2 and memory.items)
            eventually(lambda: board.run.summary.get("x") == 2.5)
            assert read_scalars("out") == {}
        finally:
            hung_disk.answers.set()
    assert read_scalars("out")["x"] == memory.curves["x"] == [(1, 1.5), (2, 2.5)]


def test_a_hung_backend_does_not_delay_the_folder():
    answers = threading.Event()
    memory = Memory(before_write=lambda row: answers.wait())
    with callbacks.SummaryWriter("out", flush_secs=0.05, backends=[memory]) as writer:
        try:
            for step in (1, 2):
                writer.add_scalar("x", step, step)
                eventually(lambda: (step, step) in read_scalars("out").get("x", ()))  # noqa: B023
        finally:
            answers.set()


def test_what_a_hung_disk_never_took_is_reported_and_the_backends_finish(hung_disk, warned):
    with callbacks.SummaryWriter("out", backends=[memory := Memory()], close_timeout=0.2) as writer:
        writer.flush()
        writer.add_scalar("x", 1, 7)
    at_the_flush, at_the_end = warned()
    assert "close_timeout" in at_the_flush and "did not finish" in at_the_end
    assert "are lost" in at_the_end and "saved" not in at_the_end
    assert memory.curves == {"x": [(7, 1)]}


def test_a_backlog_beyond_the_limit_is_dropped_with_a_warning(hung_disk, monkeypatch, warned):
    monkeypatch.setattr(messages, "MAX_BACKLOG_BYTES", 20_000)
    with callbacks.SummaryWriter("out", flush_secs=0.01, backends=[memory := Memory()]) as writer:
        assert hung_disk.hangs.wait(60)
        for step in range(3):
            for _ in range(150):
                writer.add_scalar("x", 1, step)
            eventually(lambda: len(memory.rows) == 150 * (step + 1))  # noqa: B023
        hung_disk.answers.set()
    assert ["batches of calls" in message for message in warned()] == [True, True]
    assert read_scalars("out")["x"][-1] == (2, 1)


def test_a_folder_that_fails_holds_up_no_other(warned):
    with callbacks.SummaryWriter("out") as writer:
        Path("out/x_y").write_text("in the way")
        for step in (1, 2):
            writer.add_scalars("x", {"y": 1, "z": 2}, step)
            writer.add_scalar("x", 3, step)
            writer.flush()
        assert read_scalars("out/x_z") == {"x": [(1, 2), (2, 2)]}
        assert read_scalars("out") == {"x": [(1, 3), (2, 3)]}
        Path("out/x_y").unlink()
    assert read_scalars("out/x_y") == {"x": [(1, 1), (2, 1)]}
    assert len(warned()) == 1


def test_more_calls_than_one_pass_takes_arrive_whole_and_in_order(monkeypatch):
    monkeypatch.setattr("callbacks.writers.summary.calls._FIELDS_AT_ONCE", 7 * 4)
    with callbacks.SummaryWriter("out", backends=[memory := Memory()]) as writer:
        for step in range(100):
            writer.add_scalar("x", torch.tensor(step) if step % 9 else step, step)
    assert read_scalars("out")["x"] == memory.curves["x"] == [(step, step) for step in range(100)]


def test_bad_calls_cost_the_backends_nothing_else(warned):
    with callbacks.SummaryWriter("out", backends=[memory := Memory()]) as writer:
        writer.add_scalar("good", 1, 1)
        writer.add_scalar(["no", "tag"], 1, 1)
        writer.add_scalar("word", "abc", 1)
        writer.add_scalar("no time", 1, 2, "noon")
        writer.add_scalars("no dict", [1], 1)
        writer.add_embedding(VALUES, tag="flat")
        writer.add_scalar("good", "2", 3)
    assert read_scalars("out") == memory.curves == {"good": [(1, 1), (3, 2)]}
    named = {said.split("'")[1] for said in warned()}
    assert named == {"no", "word", "no time", "no dict", "flat"}


def test_every_rank_writes_the_folder_and_rank_zero_the_backends(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    with callbacks.SummaryWriter("out", backends=[memory := Memory()]) as writer:
        writer.add_scalar("x", 1, 1)
    assert (read_scalars("out"), memory.runs) == ({"x": [(1, 1)]}, [])


def test_a_forked_child_says_that_the_backends_are_its_parents():
    done = run_script("""
        import multiprocessing
        import callbacks

        writer = callbacks.SummaryWriter("out", backends=[callbacks.DatatableCallback("t", "run")])
        writer.add_scalar("parent", 1, 1)
        fork = multiprocessing.get_context("fork")
        child = fork.Process(target=writer.add_scalar, args=("child", 2, 2))
        child.start()
        child.join()
    """)
    assert done.stderr.count("reach only SummaryWriter's folder") == 1
    assert read_scalars("out") == {"parent": [(1, 1)], "child": [(2, 2)]}
    assert callbacks.read_run("t/run").scalars()["key"].to_pylist() == ["parent"]


def test_embeddings_reach_an_object_store_and_take_the_keys_of_a_dict():
    labels = dict.fromkeys("abc").keys()
    with TorchWriter("theirs") as theirs, callbacks.SummaryWriter("memory://board") as ours:
        for writer, step in itertools.product((theirs, ours), (1, 2)):
            writer.add_embedding(PICTURES.flatten(1), labels, global_step=step)
    store = fsspec.filesystem("memory")
    store.get("/board", "ours", recursive=True)
    store.rm("/board", recursive=True)
    assert contents("ours") == contents("theirs")
