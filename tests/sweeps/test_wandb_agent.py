"""Unchanged functions under the real W&B agent."""

import threading

import pytest
import wandb
from wandb.agents.pyagent import Agent

import callbacks
from tests.support.loops import fit_with_losses
from tests.support.sweeps import statuses, stored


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
