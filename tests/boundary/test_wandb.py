"""Each private name of wandb is taken away from the real library."""

import contextlib
import os
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import wandb

import callbacks
import callbacks.wandb
from callbacks.backends.wandb import client, own_uploads, private
from callbacks.backends.wandb.objects import from_wandb
from callbacks.hosts.sweeps.private import AGENT_STOP, AGENT_STOP_MARK
from callbacks.values.native import WandbObject
from callbacks.writers.wandb import uploads
from callbacks.writers.wandb.private import ALL_LOGS, UPLOADED
from tests.support.declarations import check_fallback, each_declared_name
from tests.support.loops import fit_with_losses
from tests.support.renaming import renamed
from tests.support.wandb_files import wandb_run
from tests.support.wandb_versions import has_finish_timeout

CURVES = {"train/loss": [(1, 3), (2, 1), (3, 2)]}


def fit(folder, **options):
    fit_with_losses([3, 1, 2], callbacks.WandbCallback(dir=folder, **options))
    wandb.teardown()  # Its objects have the names as they were.
    return wandb_run(folder).curves


def offline_fit(folder):
    return fit(folder, mode="offline")


def script(folder):
    os.mkdir(folder)
    with callbacks.wandb.init(mode="offline", dir=folder):
        for step, loss in CURVES["train/loss"]:
            callbacks.wandb.log({"step": step, "train/loss": loss})
    wandb.teardown()
    return wandb_run(folder).curves


def fit_after_a_failed_start(folder):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The W&B run is kept offline")
        return fit(folder)


def online_fit(server):
    def program(folder):
        server.runs.clear()
        fit(folder)
        return {"train/loss": server.run.curve("train/loss")}

    return program


def script_that_saves(server):
    def program(folder):
        server.runs.clear()
        Path("model.pt").write_bytes(b"weights")
        with callbacks.wandb.init():
            callbacks.wandb.save("model.pt")
            for step, loss in CURVES["train/loss"]:
                callbacks.wandb.log({"step": step, "train/loss": loss})
        wandb.teardown()
        return {"train/loss": server.run.curve("train/loss")}

    return program


def fit_beside_an_image(folder):
    value = from_wandb(wandb.Image(np.zeros((2, 2, 3), np.uint8), caption="c"))
    assert type(value) is {"with": callbacks.Image, "without": WandbObject}[folder]
    return offline_fit(folder)


@contextlib.contextmanager
def without_the_record_class():
    """The client reads it through the module's other names, and so goes on working."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wandb, "proto", SimpleNamespace(wandb_internal_pb2=SimpleNamespace()))
        yield


@contextlib.contextmanager
def without_the_arguments():
    """A field of the service's protocol has that name too, so it is hidden from our package."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(own_uploads, "wandb", SimpleNamespace(**vars(wandb) | {"Settings": object}))
        yield


@contextlib.contextmanager
def without_inform_finish():
    """A field of the service's protocol has that name too, and must keep it."""
    from wandb.sdk.lib.service.service_connection import ServiceConnection

    with renamed(["wandb.sdk.wandb_run"], "inform_finish"), pytest.MonkeyPatch.context() as patch:
        method = ServiceConnection.inform_finish
        patch.setattr(ServiceConnection, "inform_finish_renamed", method, raising=False)
        patch.delattr(ServiceConnection, "inform_finish")
        yield


@each_declared_name("wandb")
def test_without_a_name_the_curves_are_the_same(declared, warned, wandb_server, monkeypatch):
    program, taken_away = offline_fit, None
    if declared.private in (AGENT_STOP, AGENT_STOP_MARK):
        pytest.skip("test_wandb_agent.py takes it away under an agent")
    elif declared.private in (private.REQUESTS, private.SUMMARY, private.ENCODER):
        if private.WANDB.is_older_than("0.28"):
            pytest.skip("this wandb gets the public calls")
    elif declared.private is private.FREEING:
        if not client.takes_several_runs():
            pytest.skip("this wandb is restarted after a failed start")
        program, wandb_server.status = fit_after_a_failed_start, 401
        taken_away = without_inform_finish() if declared.name == "inform_finish" else None
    elif declared.private is private.LOGIN:
        program = online_fit(wandb_server)
    elif declared.private is private.EXIT_HANDLER:
        monkeypatch.setattr(client, "_SPARES_A_FORKED_CHILD", "999")
    elif declared.private is private.IMAGE_PARTS:
        program = fit_beside_an_image
    elif declared.private is private.ARGUMENTS:
        monkeypatch.setattr(sys, "argv", ["train.py", "--token", "x"])
        taken_away = without_the_arguments()
    elif declared.private is ALL_LOGS:
        program = script
    elif declared.private is UPLOADED:
        if not has_finish_timeout:
            pytest.skip("this wandb waits for all uploads")
        monkeypatch.setattr(uploads, "_LARGE", 0)
        monkeypatch.setattr(uploads, "_SECONDS_TO_START", -100)
        program = script_that_saves(wandb_server)
    elif declared.private is private.RECORD:
        taken_away = without_the_record_class()
    assert check_fallback(declared, program, warned, taken_away) == (CURVES, CURVES)


def test_without_the_record_class_a_folder_is_refused_by_name(warned):
    offline_fit(os.curdir)
    with without_the_record_class(), pytest.raises(ValueError, match="cannot be read with wandb"):
        callbacks.read_run("wandb").scalars()
    assert ["has no Record" in message for message in warned()] == [True]


def test_a_version_below_the_floor_is_named_once(warned, monkeypatch):
    monkeypatch.setattr(wandb, "__version__", "0.18.7")
    assert offline_fit("old") == CURVES
    assert ["wandb 0.18.7 is older than 0.19.0" in message for message in warned()] == [True]
