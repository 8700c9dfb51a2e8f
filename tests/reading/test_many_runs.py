import os
import pickle
from pathlib import Path

import fsspec
import psutil
import pytest
from torch.utils.tensorboard import SummaryWriter

import callbacks
from callbacks.analysis.digest import Digest
from callbacks.cli.main import main
from callbacks.reading.key_choice import KeyChoice
from callbacks.runs.tables.compaction import compact
from tests.support.loops import fit_with_losses
from tests.support.stored_runs import curves_of, store


def names(path):
    return [run.name for run in callbacks.read_runs(path)]


@pytest.fixture
def mixed():
    fit_with_losses(
        [1], [callbacks.DatatableCallback(name="a"), callbacks.TensorBoardCallback(name="a")]
    )
    with SummaryWriter("runs/deep/b") as writer:
        writer.add_scalar("loss", 2, 1)
    Path("runs/deep/c.csv").write_text("epoch,loss\n0,3\n")
    Path("runs/deep/labels.csv").write_text("name,label\nx,1\n")


def test_runs_are_found_under_a_folder_a_glob_and_a_url(mixed, tmp_path):
    os.symlink(tmp_path, "runs/deep/loop")
    assert names("runs") == names(["runs", "runs/a"]) == ["a", "c", "b"]
    os.unlink("runs/deep/loop")
    assert (names("runs/*/*.csv"), names("runs/**/events*")) == (["c"], ["a", "b"])
    url = f"memory://{tmp_path.name}/x"
    fsspec.filesystem("memory").put("runs", url, recursive=True)
    assert (names(url), names(f"{url}/d*")) == (["a", "c", "b"], ["c", "b"])
    assert callbacks.compare(url, "loss")["train/loss"].to_pylist() == [1, 2, 3]


def test_a_folder_with_one_run_of_datatables_still_means_that_run(mixed, capfd):
    assert callbacks.read_run("runs").name == "a"
    assert main(["export", "runs"]) == 0
    out, err = capfd.readouterr()
    assert (len(out.splitlines()), "For all 3 runs, pass 'runs/*'" in err) == (2, True)
    assert main(["export", "runs/*"]) == 0
    rows = [line.split(",") for line in capfd.readouterr().out.replace('"', "").splitlines()]
    expected = [("run", "value"), ("a", "1"), ("deep/c.csv", "3"), ("deep/b", "2")]
    assert [(row[0], row[-1]) for row in rows] == expected
    assert main(["show", "runs/*"]) == 0
    assert capfd.readouterr().out.count("Run ") == 3


def test_one_bad_run_is_a_warning(mixed, warned, capsys):
    Path("runs/bad").mkdir()
    Path("runs/bad/trainer_state.json").write_text('{"log_history": [')
    assert names("runs") == ["a", "c", "b"]
    assert ["runs/bad was left out" in message for message in warned()] == [True]
    assert main(["compare", "runs", "--best", "loss", "--format", "csv"]) == 1
    assert len(capsys.readouterr().out.splitlines()) == 4


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (2, [2]),
        ([1, 4], [1, 4]),
        (range(2, 4), [2, 3]),
        (slice(None, None, 2), [2, 4]),
        ((2, 4), [2, 3, 4]),
        ((4, None), [4, 5]),
    ],
)
def test_scalars_are_filtered_by_step(steps, expected):
    run = callbacks.read_run(store("a", {"x": range(5)}))
    assert run.scalars(steps=steps)["step"].to_pylist() == expected


def test_scalars_are_filtered_by_key_and_have_a_wide_form():
    run = callbacks.read_run(store("a", {"train/loss": [3, 2], "eval/loss": {2: 7}, "step": [0]}))
    assert curves_of(run, keys="val_loss") == {"eval/loss": [(2, 7)]}
    assert run.scalars(wide=True).to_pydict() == {
        "step": [1, 2],
        "train/loss": [3, 2],
        "eval/loss": [None, 7],
        "logged/step": [0, None],
    }
    with pytest.raises(ValueError, match="The nearest: eval/loss"):
        run.scalars(keys=["train/*", "val_los"])


def follow(path):
    return Digest(callbacks.read_run(path), KeyChoice(None), with_typed=True)


def counts(digest):
    digest.update()
    return {key: (curve.count, curve.last.value) for key, curve in digest.curves.items()}


@pytest.mark.skipif(not hasattr(psutil.Process, "io_counters"), reason="it counts bytes read")
def test_following_reads_only_what_is_new():
    with SummaryWriter("events") as events, callbacks.MetricWriter("tables") as tables:
        Path("metrics.csv").write_text("step,loss\n")

        def write(steps):
            with open("metrics.csv", "a") as file:
                for step in steps:
                    events.add_scalar("loss", value := 1 / step, step)
                    tables.write_scalars(step, {"loss": value})
                    print(step, value, sep=",", file=file)
            events.flush(), tables.flush()

        write(range(1, 8000))
        digests = list(map(follow, ["events", "tables", "metrics.csv"]))
        write([8192])
        for digest in digests:
            before = psutil.Process().io_counters().read_chars
            assert counts(digest) == {"loss": (8000, 2**-13)}
            assert psutil.Process().io_counters().read_chars - before < 30_000


def test_following_goes_through_a_compaction_and_a_resume():
    hooks = callbacks.CallbackList(callbacks.DatatableCallback(name="a"))
    for step in range(6):
        hooks.on_train_batch_end(step, {"loss": step})
        saved = hooks.state_dict()  # It waits for the disk.
        if step == 2:
            state, digest = saved, follow("runs")
    hooks.on_failure(KeyError())
    compact(Path("runs/a/scalars-000001.arrows"))
    assert counts(digest) == {"train/loss": (6, 5)}
    hooks = callbacks.CallbackList(callbacks.DatatableCallback(name="a"))
    hooks.load_state_dict(state)
    with hooks:
        hooks.on_train_batch_end(0, {"loss": -1})
    assert counts(digest) == {"train/loss": (4, -1)}


def test_following_a_csv_whose_last_line_was_cut_and_whose_header_grows():
    path = Path("metrics.csv")
    path.write_text("step,a\n1,1\n2,2")
    digest = follow(path)
    with path.open("a") as file:
        file.write("5\n3")
    assert counts(digest) == {"a": (2, 25)}
    path.write_text("step,a,b\n1,1,\n2,25,\n3,4,5\n")
    assert counts(digest) == {"a": (3, 4), "b": (1, 5)}


def test_a_shells_glob_may_hold_a_folder_with_no_logs_and_a_run_can_be_pickled(warned):
    Path("runs/plots").mkdir(parents=True)
    (run,) = callbacks.read_runs(["runs/plots", store("a", {"x": [1]})])
    assert (run.name, pickle.loads(pickle.dumps(run)).name, len(warned())) == ("a", "a", 1)
