"""Unchanged functions under the real W&B agent."""

import contextlib
import threading

import pytest
import wandb
from wandb.agents.pyagent import Agent

import callbacks
from tests.support.loops import evaluate, fit_with_losses, run_script
from tests.support.sweeps import statuses, stored
from tests.support.versions import needs
from tests.support.wandb_files import wandb_runs


@pytest.fixture(autouse=True)
def quick_heartbeat(monkeypatch):
    monkeypatch.setattr(Agent, "HEARTBEAT_SLEEP_SECONDS", 0.02, raising=False)


def test_each_trial_is_a_run_of_the_sweep_with_reused_callbacks(wandb_server):
    wandb_server.add_trial("first", lr=1e-05)
    wandb_server.add_trial("second", lr=0.5)
    suite = [callbacks.WandbCallback(config={"lr": 9}), callbacks.DatatableCallback()]
    wandb.agent("team/p/sweep", lambda: fit_with_losses([1, 2], suite), count=2)
    for name, lr in (("first", 1e-05), ("second", 0.5)):
        run, copy = wandb_server.runs[name], stored()[f"sweep-{name}"]
        assert run.config == copy.config == {"lr": lr}
        assert (run.fields["sweep"], run.fields["groupName"]) == ("sweep", "sweep")
        assert (run.curve("train/loss"), run.exit_code) == ([(1, 1), (2, 2)], 0)


@needs("wandb", "0.19.10", "a process holds one run at a time before it")
@pytest.mark.parametrize("opens_its_run", [False, True])
def test_three_folds_are_three_runs_in_the_sweeps_group(opens_its_run, wandb_server, warned, capfd):
    def train():
        with wandb.init() if opens_its_run else contextlib.nullcontext():
            for fold in range(3):
                hooks = fit_with_losses([fold, fold], callbacks.WandbCallback(name=f"fold{fold}"))
            evaluate(hooks, result={"loss": 7})

    wandb_server.add_trial("trial", lr=0.5)
    wandb.agent("team/p/sweep", train, count=1)
    first, *later = runs = list(wandb_server.runs.values())
    assert [run.curve("train/loss") for run in runs] == [[(1, n), (2, n)] for n in range(3)]
    assert [run.curve("eval/loss") for run in runs] == [[], [], [(2, 7)]]
    assert [(run.config, run.exit_code) for run in runs] == [({"lr": 0.5}, 0)] * 3
    assert first is wandb_server.runs["trial"] and first.fields["sweep"] == "sweep"
    fields = ("displayName", "groupName", "project", "sweep")
    assert [tuple(map(run.fields.get, fields)) for run in later] == [
        (f"fold{n}", "sweep", "p", None) for n in (1, 2)
    ]
    assert ["ignores name='fold0'" in said for said in warned()] == [True] * opens_its_run
    assert "Ignoring" not in (printed := capfd.readouterr().err) and "locked" not in printed


def test_folds_in_processes_of_their_own_are_runs_of_their_own(wandb_server):
    fold = """
import sys, callbacks
with callbacks.CallbackList(callbacks.WandbCallback()) as hooks:
    hooks.on_train_batch_end(0, {"loss": int(sys.argv[1])})
"""
    wandb_server.add_trial("trial", lr=0.5)
    wandb.agent("team/p/sweep", lambda: [run_script(fold, str(n)) for n in (1, 2)], count=1)
    runs = wandb_server.runs
    assert {name == "trial": run.curve("train/loss") for name, run in runs.items()} == {
        True: [(1, 1)],
        False: [(1, 2)],
    }
    assert [run.fields["groupName"] for run in runs.values()] == ["sweep"] * 2


@pytest.mark.parametrize("by_variable", [False, True])
def test_outside_a_sweep_too_a_given_id_goes_to_the_first_training(by_variable, monkeypatch):
    if by_variable:
        monkeypatch.setenv("WANDB_RUN_ID", "given")
    wandb.teardown()  # It has read its variables.
    callback = callbacks.WandbCallback(mode="offline", id=None if by_variable else "given")
    for loss in (1, 2):
        fit_with_losses([loss], callback)
    fit_with_losses([3], callback, step=1)
    wandb.teardown()
    assert {run.id == "given": run.curves["train/loss"] for run in wandb_runs()} == {
        True: [(1, 1)],
        False: [(1, 2), (2, 3)],
    }


def test_a_trial_that_the_agent_stops_is_pruned(wandb_server):
    def train():
        suite = [callbacks.WandbCallback(), callbacks.DatatableCallback()]
        with wandb.init(), callbacks.CallbackList([*suite, callbacks.FailureReport()]) as hooks:
            hooks.on_train_batch_end(0, {"loss": 1})
            wandb_server.commands.append({"type": "stop", "run_id": "poor"})
            while True:
                threading.Event().wait(0.01)

    wandb_server.add_trial("poor", lr=0.5)
    wandb.agent("team/p/sweep", train, count=1)
    assert statuses() == {"sweep-poor": "pruned"}
    assert wandb_server.run.fields["tags"] == ["pruned"]


def test_a_trials_file_that_cannot_be_read_gives_a_warning(monkeypatch, warned):
    for name in ("SWEEP_ID", "RUN_ID", "SWEEP_PARAM_PATH"):
        monkeypatch.setenv(f"WANDB_{name}", "gone")
    fit_with_losses([1], callbacks.DatatableCallback())
    assert callbacks.read_run("runs").status == "finished"
    assert "W&B's trial could not be read (FileNotFoundError" in warned()[0]
