"""The W&B agent without each private name that we use."""

import threading

import pytest
import wandb
from wandb.agents.pyagent import Agent

import callbacks
from callbacks.hosts.sweeps.private import AGENT_STOP, AGENT_STOP_MARK
from callbacks.testing import MemoryCallback
from tests.support.declarations import DeclaredName, check_fallback, names_of
from tests.support.sweeps import statuses

DECLARED = {
    name: DeclaredName(private, name)
    for private in (AGENT_STOP, AGENT_STOP_MARK)
    for name in names_of(private)
}


@pytest.fixture(autouse=True)
def quick_heartbeat(monkeypatch):
    monkeypatch.setattr(Agent, "HEARTBEAT_SLEEP_SECONDS", 0.02, raising=False)


def run_trial(server, folder, ending):
    def train():
        try:
            with callbacks.CallbackList([memory, callbacks.DatatableCallback(folder)]) as hooks:
                hooks.on_train_batch_end(0, {"loss": 1})
                ending()
        finally:
            has_ended.set()

    memory, has_ended = MemoryCallback(), threading.Event()
    server.add_trial(folder, lr=0.5)
    wandb.agent("team/p/sweep", train, count=1)
    assert has_ended.wait(60)
    return memory.curves


@pytest.mark.parametrize("declared", DECLARED.values(), ids=DECLARED)
def test_without_the_name_a_stopped_trial_is_still_pruned(declared, wandb_server, warned):
    def program(folder):
        def wait_to_be_stopped():
            wandb_server.commands.append({"type": "stop", "run_id": folder})
            while True:
                threading.Event().wait(0.01)

        return run_trial(wandb_server, folder, wait_to_be_stopped)

    check_fallback(declared, program, warned)
    assert statuses("with") | statuses("without") == dict.fromkeys(
        ("sweep-with", "sweep-without"), "pruned"
    )


def test_a_bare_exception_of_the_functions_own_is_a_failure(wandb_server):
    def fail():
        raise Exception

    run_trial(wandb_server, "runs", fail)
    assert statuses() == {"sweep-runs": "failed"}
