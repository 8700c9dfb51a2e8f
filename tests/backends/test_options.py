"""The keywords that every destination takes. A new one gets these tests by joining `KINDS`."""

import io
import re
from pathlib import Path

import pytest

import callbacks
from tests.support.datatables import table_curves
from tests.support.loops import fit_with_logs, fit_with_losses
from tests.support.mlflow_store import mlflow_run
from tests.support.tensorboard_files import read_hparams, read_scalars
from tests.support.trackio_store import trackio_config, trackio_curves
from tests.support.wandb_files import wandb_run


class Wandb:
    def make(self, mode="offline", **options):
        return callbacks.WandbCallback(mode=mode, **options)

    def keys(self):
        return set(wandb_run().curves)

    def config(self):
        return wandb_run().config


class TensorBoard:
    make = staticmethod(callbacks.TensorBoardCallback)
    config = staticmethod(read_hparams)

    def keys(self):
        return set(read_scalars())


class Stdout:
    def make(self, **options):
        return callbacks.StdoutCallback(open("out.txt", "a"), **options)

    def keys(self):
        return set(re.findall(r"(\S+/\S+)=", Path("out.txt").read_text()))

    def config(self):
        pairs = re.findall(r" (\w+)=([\d.]+)", Path("out.txt").read_text())
        return {name: float(value) for name, value in pairs}


class Datatables:
    make = staticmethod(callbacks.DatatableCallback)

    def keys(self):
        return set(table_curves())

    def config(self):
        return callbacks.read_run("runs").config


class MLflow:
    make = staticmethod(callbacks.MLflowCallback)

    def keys(self):
        return set(mlflow_run().data.metrics)

    def config(self):
        # A param cannot change, so a later value may have a numbered name.
        params = sorted(mlflow_run().data.params.items())
        return {name.partition(".")[0]: float(value) for name, value in params}


class Trackio:
    make = staticmethod(callbacks.TrackioCallback)

    def keys(self):
        return set(trackio_curves())

    def config(self):
        return {name: value for name, value in trackio_config().items() if name[0] != "_"}


KINDS = [Wandb, TensorBoard, Stdout, Datatables, MLflow, Trackio]


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param()


def test_include_and_exclude_choose_the_keys(kind):
    destination = kind.make(include=["train/*", "grad/norm"], exclude="*/noise")
    fit_with_logs([{"loss": 1, "noise": 2, "grad/norm": 3, "grad/max": 4}], destination)
    assert kind.keys() == {"train/loss", "grad/norm"}


def test_config_and_log_config_are_recorded(kind):
    with callbacks.CallbackList(kind.make(config={"lr": 0.5, "width": 1})) as hooks:
        callbacks.log_config({"width": 2})
        hooks.on_train_batch_end(0, {"loss": 1})
    assert kind.config() == {"lr": 0.5, "width": 2}


@pytest.mark.parametrize(("argument", "variable"), [("disabled", "online"), ("online", "Disabled")])
def test_the_most_restrictive_mode_wins(kind, argument, variable, monkeypatch, tmp_path):
    destination = kind.make(mode=argument)
    monkeypatch.setenv("CALLBACKS_MODE", variable)
    fit_with_losses([1.0], destination)
    assert [path for path in tmp_path.iterdir() if path.is_dir() or path.read_text()] == []


def test_a_rank_set_after_import_writes_nothing(kind, monkeypatch, tmp_path):
    destination = kind.make()
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    loop = fit_with_losses([1.0], destination).loop
    assert (loop.rank, loop.world_size, loop.step) == (1, 2, 1)
    assert [path for path in tmp_path.iterdir() if path.is_dir() or path.read_text()] == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"every": 0}, "below 1"),
        ({"every": 0.5}, "every=0.5"),
        ({"every": True}, "every=True"),
        ({"every": "30"}, "not a duration"),
        ({"every": "0s"}, "above zero"),
        ({"include": [1]}, "glob pattern"),
        ({"exclude": 1}, "glob pattern"),
        ({"config": [1]}, "mapping"),
        ({"mode": "off"}, "not a mode"),
        ({"continue_run": True}, "is not a run's name"),
        ({"strict": "yes"}, "True or False"),
        ({"close_timeout": 0}, "above zero"),
        ({"close_timeout": "60"}, "number of seconds"),
        ({"evrey": 5}, "evrey"),
    ],
)
def test_a_wrong_keyword_raises_at_construction(kind, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        kind.make(**options)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: callbacks.TensorBoardCallback(None), "not a path"),
        (lambda: callbacks.TensorBoardCallback("nothing://bucket"), "cannot be opened"),
        (lambda: callbacks.WandbCallback(dir="s3://bucket"), "not a local path"),
        (lambda: callbacks.TensorBoardCallback(__file__), "is a file"),
        (lambda: callbacks.TensorBoardCallback(name="../elsewhere"), "inside log_dir"),
        (lambda: callbacks.TensorBoardCallback(continue_run="/etc"), "inside log_dir"),
        (lambda: callbacks.TensorBoardCallback(name=" "), "is empty"),
        (lambda: callbacks.StdoutCallback("train.log"), "not a text stream"),
        (lambda: callbacks.StdoutCallback(io.BytesIO()), "not a text stream"),
        (lambda: callbacks.WandbCallback(project=3), "not text"),
        (lambda: callbacks.WandbCallback(project="a/b"), "does not accept project"),
        (lambda: callbacks.WandbCallback(tag=["a"]), "Did you mean 'tags'"),
        (lambda: callbacks.WandbCallback(mode="disabled", lr=1), "config="),
        (lambda: callbacks.WandbCallback(tags="baseline"), "each letter"),
        (lambda: callbacks.WandbCallback(resume="maybe"), "does not accept resume"),
        (lambda: callbacks.WandbCallback(settings={"nothing": 1}), "does not accept settings"),
    ],
)
def test_a_wrong_argument_raises_at_construction(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


def test_a_misspelt_mode_variable_is_named(monkeypatch):
    monkeypatch.setenv("CALLBACKS_MODE", "ofline")
    with pytest.raises(ValueError, match="CALLBACKS_MODE='ofline'"):
        callbacks.StdoutCallback()
