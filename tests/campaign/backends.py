"""Each backend's destination, and its runs as its own reader gives them, the oldest first."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

import callbacks
from tests.support import trackio_store
from tests.support.datatables import table_curves
from tests.support.loops import eventually
from tests.support.mlflow_store import mlflow_curves, mlflow_runs
from tests.support.tensorboard_files import read_scalars, read_status
from tests.support.wandb_files import wandb_runs

WINDOW = 3
OPTIONS = {"name": "run", "every": WINDOW}


class Stored(NamedTuple):
    curves: dict
    is_finished: bool
    totals: dict | None = None


class Backend(NamedTuple):
    make: Callable[[], callbacks.Callback]
    read: Callable[[], list[Stored]]
    takes_points_back: bool
    module: str = "pyarrow"


def _tensorboard():
    folders = sorted(Path("events").iterdir())
    return [*folders[:-1], Stored(read_scalars(folders[-1]), read_status(folders[-1]) == "success")]


def _tables(root):
    *others, last = sorted(Path(root).iterdir())
    return [*others, Stored(table_curves(last), callbacks.read_run(last).status == "finished")]


def _wandb():
    *others, run = wandb_runs()
    totals = {key: value for key, value in run.summary.items() if "/" in key}
    return [*others, Stored(run.curves, run.exit_code == 0, totals)]


def _mlflow():
    *others, run = mlflow_runs()
    # A point that was sent twice has one time, and a server's store keeps it once.
    curves = {key: sorted(set(curve)) for key, curve in mlflow_curves(run=run).items()}
    return [*others, Stored(curves, run.info.status == "FINISHED")]


def _trackio():
    *others, name = sorted(trackio_store.trackio_names())
    status = trackio_store.trackio_config(name)["_Status"]
    return [*others, Stored(trackio_store.trackio_curves(name), status == "finished")]


BACKENDS = {
    "tensorboard": Backend(
        lambda: callbacks.TensorBoardCallback("events", **OPTIONS), _tensorboard, True
    ),
    "tables": Backend(
        lambda: callbacks.DatatableCallback("windows", **OPTIONS), lambda: _tables("windows"), True
    ),
    "steps": Backend(
        lambda: callbacks.DatatableCallback("steps", "run"), lambda: _tables("steps"), True
    ),
    "wandb": Backend(
        lambda: callbacks.WandbCallback(mode="offline", **OPTIONS), _wandb, False, "wandb"
    ),
    "mlflow": Backend(lambda: callbacks.MLflowCallback(**OPTIONS), _mlflow, False, "mlflow"),
    "trackio": Backend(lambda: callbacks.TrackioCallback(**OPTIONS), _trackio, False, "trackio"),
}


def let_mlflow_end():
    """Its file store rewrites a run's `meta.yaml` in place, and cannot read what a kill leaves."""
    for path in Path("mlruns").glob("*/*/meta.yaml"):
        eventually(lambda path=path: re.search(r"status: [345]\n(.|\n)*user_id", path.read_text()))


def keep_in(folder):
    os.chdir(folder)
    os.environ["MLFLOW_TRACKING_URI"] = Path(folder, "mlruns").as_uri()
    trackio_store.keep_in(Path(folder, "trackio"), pytest.MonkeyPatch())
