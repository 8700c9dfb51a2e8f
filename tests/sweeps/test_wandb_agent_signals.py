"""The real command `wandb agent`, whose stop and whose pre-emption both come as SIGTERM."""

import contextlib
import os
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.loops import eventually, script
from tests.support.sweeps import statuses

TRIAL = """
import time, callbacks
from pathlib import Path

suite = [callbacks.WandbCallback(), callbacks.DatatableCallback()]
try:
    with callbacks.CallbackList(suite) as hooks:
        hooks.on_train_batch_end(0, {"loss": 1})
        Path("ready").touch()
        time.sleep(200)
except SystemExit as ended:
    Path(f"status-{ended.code}").touch()
"""


@pytest.mark.parametrize(
    ("sender", "status", "code"), [("agent", "pruned", 0), ("scheduler", "preempted", 143)]
)
def test_only_a_pre_empted_trial_is_queued_again(sender, status, code, wandb_server):
    sweep = {"name": "sweep", "config": "{}", "runs": {"edges": []}}
    wandb_server.on_SweepWithRuns = wandb_server.on_Sweep = lambda _: {"project": {"sweep": sweep}}
    wandb_server.add_trial("poor", lr=0.5)
    wandb_server.commands[0]["program"] = script(TRIAL)[1]
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, "-m", "wandb", "agent", "team/p/sweep"]
    with psutil.Popen(command, env=os.environ | path) as agent:
        job = [agent]
        try:
            eventually(lambda: Path("ready").exists() or agent.poll() is not None, 120)
            job += agent.children(recursive=True)
            if sender == "agent":
                wandb_server.commands.append({"type": "stop", "run_id": "poor"})
            else:
                for process in job:  # As SLURM does. W&B's own service is among them.
                    process.terminate()
            eventually(lambda: [*Path().glob("status-*")])
        finally:
            for process in job:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
    is_queued_again = any(b'"preempting":true' in body for body in wandb_server.bodies)
    assert (statuses(), is_queued_again) == ({"sweep-poor": status}, sender == "scheduler")
    assert (wandb_server.run.exit_code, Path(f"status-{code}").exists()) == (code, True)
