"""MLflow's and Trackio's real stores, which a read must leave as they are."""

import contextlib
import math
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest

import callbacks
from callbacks.cli.main import main
from tests.support.loops import fit_with_logs, fit_with_losses
from tests.support.mlflow_store import client
from tests.support.stored_runs import curves_of


@contextlib.contextmanager
def nothing_changes():
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = contents()
    yield
    assert contents() == before


@pytest.mark.parametrize("store", ["mlruns", "sqlite:///mlflow.db"])
def test_mlflows_runs_are_ranked_and_its_store_is_untouched(store, monkeypatch, tmp_path):
    ours = callbacks.MLflowCallback(name="ours", tracking_uri=store, config={"lr": 0.5})
    fit_with_losses([3, 2, math.inf], [ours, callbacks.DatatableCallback(name="ours")])
    mlflow = client(store.replace("ml", f"{tmp_path}/ml"))
    experiment = mlflow.create_experiment("other")
    theirs, deleted = (mlflow.create_run(experiment, run_name=n).info.run_id for n in ("b", "c"))
    for when, loss in enumerate((5, 1, 4)):
        mlflow.log_metric(theirs, "loss", loss, timestamp=1000 + when)
    mlflow.log_param(theirs, "lr", 0.25)
    mlflow.delete_run(deleted)
    if has_trash := Path("mlruns/.trash").exists():
        shutil.rmtree("mlruns/.trash")  # As in a copy by git. MLflow's client would make it.

    with nothing_changes(), monkeypatch.context() as patch:
        patch.delenv("MLFLOW_ALLOW_FILE_STORE")
        table = callbacks.compare(store, best="loss").to_pydict()
        assert [table[name] for name in ("run", "step", "train/loss", "lr", "status")] == [
            ["b", "ours"],
            [1, 2],
            [1, 2],
            [0.25, 0.5],
            ["open", "finished with a non-finite loss (inf)"],
        ]
        runs = {run.name: run for run in callbacks.read_runs(store)}
        assert main(["diff", str(runs["ours"].path), "runs/ours"]) == 0
        assert len(callbacks.read_runs(".")) == 2  # The datatables stand for their copy.
    if has_trash:
        Path("mlruns/.trash").mkdir()
    mlflow.log_metric(theirs, "late", 7, step=9)
    mlflow.set_terminated(theirs, "FAILED")
    assert (runs["b"].status, curves_of(runs["b"], "late")) == ("failed", {"late": [(9, 7)]})

    if store.endswith(".db"):
        from alembic import command
        from mlflow.store.db.utils import _get_alembic_config

        shutil.copy("mlflow.db", "old.db")
        command.downgrade(_get_alembic_config("sqlite:///old.db"), "-1")
        with nothing_changes():
            assert curves_of(callbacks.read_run("old.db/b"), "late") == {"late": [(9, 7)]}


def test_a_database_that_is_missing_damaged_or_anothers(warned):
    with pytest.raises(FileNotFoundError), nothing_changes():
        callbacks.read_run("sqlite:///new/mlflow.db")
    with contextlib.closing(sqlite3.connect("study.db")) as other:
        other.execute("CREATE TABLE trials (id)")
    Path("Thumbs.db").write_text("x" * 200)
    Path("mlflow.db").write_text("x" * 200)
    with nothing_changes():
        assert callbacks.read_runs(".") == []
    assert [message.split()[2] for message in warned()] == ["mlflow.db"]


def test_trackios_runs_are_read_and_its_store_is_untouched():
    import trackio

    picture = callbacks.Image(np.full((2, 3, 3), 9, np.uint8), caption="c")
    ours = callbacks.TrackioCallback("p", name="ours", config={"lr": 0.5})
    fit_with_logs([{"loss": 3, "picture": picture}, {"loss": math.nan}], ours)
    trackio.init("p", name="theirs", config={"lr": 0.25}, embed=False, auto_log_gpu=False)
    trackio.log({"train/loss": 1}, step=4)
    trackio.finish()
    shutil.move("trackio", "elsewhere")
    with nothing_changes():
        runs = {run.name: run for run in callbacks.read_runs("elsewhere")}
        np.testing.assert_equal(curves_of(runs["ours"]), {"train/loss": [(1, 3), (2, math.nan)]})
        assert curves_of(callbacks.read_run("elsewhere/p.db/theirs")) == {"train/loss": [(4, 1)]}
        assert [(run.status, run.config) for run in runs.values()] == [
            ("finished", {"lr": 0.5}),
            ("unknown", {"lr": 0.25}),
        ]
        (item,) = runs["ours"].items()
        assert (item.step, item.value.data.max(), item.value.caption) == (1, 9, ["c"])
