"""Files by the real writers, beside TensorBoard's own loaders."""

import math
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorboardX
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary import Writer
from torch.utils.tensorboard import SummaryWriter

import callbacks
from callbacks.backends.tensorboard.records import checksum, record
from callbacks.reading.formats.events import framing
from tests.support.datatables import table_curves
from tests.support.loops import evaluate, fit_with_logs
from tests.support.stored_runs import curves_of
from tests.support.tensorboard_files import read_scalars, serving

WRITERS = pytest.mark.parametrize("writer_class", [SummaryWriter, tensorboardX.SummaryWriter])


def write(folder, points, suffix="", **options):
    with SummaryWriter(folder, filename_suffix=suffix) as writer:
        for tag, step, value in points:
            writer.add_scalar(tag, value, step, walltime=100 + step % 1000, **options)


@pytest.mark.parametrize("options", [{}, {"new_style": True}])
def test_torchs_scalars_are_those_of_tensorboards_loader(options):
    tags = ["Loss/train", "é" * 200, "val_loss"]
    steps = [0, 1, 127, 128, 2**14, 2**40]
    write("run", [(tag, step, step / 3) for step in steps for tag in tags], **options)
    run = callbacks.read_run("run")
    assert curves_of(run) == read_scalars(Path("run"))
    assert (run.name, run.status, run.config) == ("run", "unknown", {})
    assert run.scalars("val_loss", 127).to_pylist() == [
        {"step": 127, "epoch": None, "time": 227, "key": "val_loss", "value": np.float32(127 / 3)}
    ]


def test_tensorboards_own_writer_has_its_scalars_in_tensors():
    writer = Writer("run")
    for step in range(3):
        writer.add_scalar("loss", step / 2, step)
    writer.close()
    assert table_curves("run") == {"loss": [(0, 0), (1, 0.5), (2, 1)]}


def test_a_restart_is_read_as_tensorboard_shows_it():
    write("runs/a", [(tag, step, step) for step in range(10) for tag in ("loss", "rare")], ".1")
    (first,) = Path("runs/a").iterdir()
    first.rename("runs/a/events.out.tfevents.1")
    write("runs/a", [("loss", step, -step) for step in (5, 6, 7, 7)])
    curves = table_curves()
    assert curves["loss"] == [(n, n if n < 5 else -n) for n in range(8)]
    assert "replaced 6 points" in callbacks.compare("runs").schema.metadata[b"notes"].decode()
    with serving(["--logdir=runs"], "rust") as board:
        assert board.wait_for(lambda: {t: board.curve("a", t) for t in curves}, curves) == curves


VALUE = st.tuples(st.sampled_from(["a", "b/c", "", "x" * 130]), st.floats(width=32), st.booleans())


@given(
    st.lists(st.tuples(st.integers(-2, 12), st.lists(VALUE, max_size=3)), max_size=25),
    st.sampled_from([30, 200, 10**6]),
)
def test_any_events_give_what_protobuf_and_the_rule_for_restarts_give(events, bytes_at_once):
    content, expected = b"", {}
    for step, values in events:
        event = Event(wall_time=step, step=step)
        for tag, value, has_metadata in values:
            about = {"display_name": "x"} if has_metadata else None
            event.summary.value.add(tag=tag, simple_value=value, metadata=about)
            expected[tag] = [p for p in expected.get(tag, []) if p[0] < step] + [(step, value)]
        content += record(event)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(framing, "BYTES_AT_ONCE", bytes_at_once)
        Path(folder, "events.out.tfevents.1").write_bytes(content)
        np.testing.assert_equal(table_curves(folder), expected)


@pytest.mark.parametrize("shape", [None, {}])
@pytest.mark.parametrize("in_bytes", [False, True])
def test_scalars_in_tensors_also_where_only_the_first_names_its_plugin(shape, in_bytes, warned):
    def event(step, tag, plugin):
        number = (
            {"tensor_content": np.float32(step).tobytes()} if in_bytes else {"float_val": [step]}
        )
        about = plugin and {"plugin_data": {"plugin_name": plugin}, "data_class": 1}
        value = {
            "tag": tag,
            "tensor": {"dtype": 1, "tensor_shape": shape, **number},
            "metadata": about,
        }
        return record(Event(wall_time=1, step=step, summary={"value": [value]}))

    events = [(1, "a", "scalars"), (2, "a", None), (3, "b", "scalarz"), (4, "a", "scalars")]
    Path("events.out.tfevents.1").write_bytes(b"".join(event(*one) for one in events))
    assert table_curves(".") == {"a": [(1, 1), (2, 2), (4, 4)]}


@given(
    st.lists(st.binary(max_size=300), min_size=1, max_size=6), st.integers(0), st.integers(0, 255)
)
def test_the_check_of_many_records_at_once_misses_no_damage(payloads, place, flip):
    def framed(payload):
        length = len(payload).to_bytes(8, "little")
        return length + checksum(length) + payload + checksum(payload)

    records = [framed(b"....." + payload) for payload in payloads]
    edges, content = np.cumsum([0, *map(len, records)]), bytearray(b"".join(records))
    content[place := place % len(content)] ^= flip
    found = framing._sound_start(bytes(content)).tolist()
    assert found == edges[: len(found)].tolist()
    assert found[-1] <= place if flip else len(found) == len(edges)


def test_a_torn_end_is_no_fault_and_damage_is_a_warning(warned):
    write("run", [("loss", step, step) for step in range(1, 6)])
    (path,) = Path("run").iterdir()
    content, size = path.read_bytes(), len(record(Event(wall_time=1, step=1))) + 15
    path.write_bytes(content[:-3])
    assert (len(table_curves("run")["loss"]), warned()) == (4, [])
    for place, steps in ((-2 * size + 20, [1, 2, 3, 5]), (-2 * size + 1, [1, 2, 3])):
        path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        assert [step for step, _ in table_curves("run")["loss"]] == steps
        assert [str(path) in message for message in warned()] == [True]


@WRITERS
def test_the_folders_of_add_scalars_and_add_hparams_belong_to_their_run(writer_class):
    with writer_class("runs/a") as writer:
        writer.add_scalar("lr", 1, 1)
        writer.add_scalars("all/loss", {"train": 2, "val": 3}, 1)
        writer.add_hparams({"depth": 3, "lr": 0.5, "api_key": "abc"}, {"best": 4, "lr": 6})
    write("runs/a/other", [("lr", 1, 5)])
    run, other = callbacks.read_runs("runs")
    values = {key: value for key, ((_, value),) in curves_of(run).items()}
    assert values == {"lr": 1, "all/loss/train": 2, "all/loss/val": 3, "best": 4, "hparams/lr": 6}
    assert (run.config, other.name) == ({"depth": 3, "lr": 0.5, "api_key": "***"}, "other")


def test_kerass_two_folders_are_one_run():
    for name in ("train", "validation"):
        write(f"logs/fit/{name}", [("epoch_loss", 0, len(name))], new_style=True)
    assert table_curves("logs") == {
        "train/epoch_loss": [(0, 5)],
        "validation/epoch_loss": [(0, 10)],
    }


def test_kerass_appended_fits_keep_all_their_values():
    from torch.utils.tensorboard import SummaryWriter

    clock = 1e9
    # The first fit has no validation, and the last resumes the third.
    for fit, epochs in enumerate([(0, 1), (0,), (0, 1, 2), (2,)]):
        with (
            SummaryWriter("logs/train", filename_suffix=".v2") as train,
            SummaryWriter("logs/validation") as validation,
        ):
            for epoch in epochs:
                for writer in (train, validation)[: 1 + bool(fit)]:
                    writer.add_scalar("epoch_accuracy", fit, epoch, clock := clock + 1)
                    writer.add_scalar("epoch_loss", fit, epoch, clock := clock + 1)
                train.add_text("note", str(fit), epoch, clock)
    curves, expected = table_curves("logs"), list(enumerate([0, 0, 1, 2, 2, 3]))
    assert curves["train/epoch_loss"] == curves["train/epoch_accuracy"] == expected
    assert curves["validation/epoch_loss"] == expected[2:]
    assert [
        (one.step, int(one.value.text)) for one in callbacks.read_run("logs").items()
    ] == expected
    assert "3 fits in a row" in callbacks.compare("logs").schema.metadata[b"notes"].decode()


@pytest.mark.parametrize("batches", [[1], [1, 2, 3], [0, 1], [10, 20]])
def test_so_do_their_batches_also_in_files_of_one_second(batches):
    for fit in range(3):
        with SummaryWriter("made") as writer:
            for tag, step in [*(("batch_loss", step) for step in batches), ("epoch_loss", 0)]:
                writer.add_scalar(tag, fit, step, walltime=100 + fit)
        (made,) = Path("made").iterdir()
        Path("logs/train").mkdir(parents=True, exist_ok=True)
        made.rename(f"logs/train/events.out.tfevents.1700000000.host.7.{8 + fit}.v2")
    length = batches[-1] + (batches[0] == 0)
    assert table_curves("logs") == {
        "train/batch_loss": [(fit * length + step, fit) for fit in range(3) for step in batches],
        "train/epoch_loss": [(0, 0), (1, 1), (2, 2)],
    }


def test_kerass_folders_are_one_run_with_their_parent_and_its_keys_are_found():
    for run, loss in (("a", 3), ("b", 2)):
        write(f"logs/{run}", [("learning rate", 0, 0.5)])
        write(f"logs/{run}/metrics", [("own", 0, 7)])
        write(f"logs/{run}/train", [("epoch_loss", 0, 1)])
        write(f"logs/{run}/validation", [("epoch_loss", 0, loss)])
    write("logs/c", [("epoch/val_loss", 0, 1)])
    write("logs/d/train", [("epoch_loss", 0, 1)], suffix=".v2")
    table = callbacks.compare("logs", best="val_loss").to_pydict()
    assert (table["run"], table["eval/loss"]) == (["c", "b", "a", "d"], [1, 2, 3, None])
    assert (table["learning rate"][1], table["own"][1], table["train/epoch_loss"][1]) == (0.5, 7, 1)


def test_media_and_settings_in_text_are_read_and_the_rest_is_named(warned):
    picture = np.arange(24, dtype=np.uint8).reshape(3, 2, 4)
    with SummaryWriter("run") as writer:
        for step in (1, 5, 3):
            writer.add_image("picture", picture + step, step)
        writer.add_histogram("weights", torch.arange(10.0), 1)
        writer.add_audio("sound", torch.full((8,), 0.5), 1, sample_rate=8000)
        writer.add_text(
            "hyperparameters", "|param|value|\n|-|-|\n|seed|1|\n|env|Pong|\n|cuda|True|"
        )
        writer.add_pr_curve("curve", torch.ones(2), torch.ones(2), 1)
    run = callbacks.read_run("run")
    found = {(item.key, item.step): item.value for item in run.items()}
    assert [step for key, step in found if key == "picture"] == [1, 3]
    assert (found["picture", 3].data[0] == picture.transpose(1, 2, 0) + 3).all()
    assert found["weights", 1].counts.sum() == 10
    assert found["sound", 1].data.mean() == pytest.approx(0.5, abs=1e-3)
    assert found["hyperparameters", 0].text.startswith("|param|")
    assert run.config == {"seed": 1, "env": "Pong", "cuda": True}
    assert ["'curve'" in message for message in warned()] == [True]


def test_our_own_event_files_give_what_the_datatables_give():
    suite = [
        callbacks.TensorBoardCallback("a", "x", config={"lr": [1]}),
        callbacks.DatatableCallback("b", "x"),
    ]
    typed = {"note": callbacks.Text("```a"), "rows": callbacks.Table([["<b>"]], ["*"])}
    hooks = fit_with_logs(
        [{"loss": 1, "feature_importance/gain/f": 2, **typed}, {"loss": math.inf}], suite
    )
    evaluate(hooks, result={"accuracy": 0.5})
    events, tables = callbacks.read_run("a"), callbacks.read_run("b")
    assert curves_of(events) == curves_of(tables)
    assert events.status_text == tables.status_text == "finished with a non-finite loss (inf)"
    assert (events.name, events.config) == ("x", {"lr": [1]})
    assert [vars(item.value) for item in events.items()] == [vars(i.value) for i in tables.items()]
    assert [run.path for run in callbacks.read_runs(".")] == [tables.path]
