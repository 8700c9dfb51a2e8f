"""Unchanged functions under the real Ray Tune, for `run.py libraries`.

Ray looks for its machine's address, cloud and accelerators. So it runs in a network namespace
that has only loopback, and the test skips where there can be none.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import callbacks
from tests.support.sweeps import losses, stored
from tests.support.wandb_files import wandb_runs

ON_LOOPBACK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
PROGRAM = """
import os, sys
import ray
from ray import tune
import callbacks

reused = callbacks.TensorBoardCallback("reused")

def train(config):
    suite = [reused, callbacks.DatatableCallback(), callbacks.FailureReport()]
    suite.append(callbacks.WandbCallback(mode="offline"))
    hooks = callbacks.CallbackList(suite, total_steps=4)

    def loop():
        for i in range(4):
            hooks.on_train_batch_end(i, {"loss": config["lr"]})
            tune.report({"loss": config["lr"]})

    if config["lr"] == 3:  # Nothing tells this loop of the exception that stops it.
        return loop()
    with hooks:
        loop()

ray.init(num_cpus=1, num_gpus=0, include_dashboard=False, _temp_dir=sys.argv[1],
         _node_ip_address="127.0.0.1", object_store_memory=10**8)
scheduler = tune.schedulers.ASHAScheduler(max_t=4, grace_period=2, reduction_factor=2)
results = tune.Tuner(
    train,
    param_space={"lr": tune.grid_search([1, 2, 3]), "model": {"width": 8}},
    tune_config=tune.TuneConfig(
        metric="loss", mode="min", scheduler=scheduler, reuse_actors=sys.argv[2] == "True"
    ),
    run_config=tune.RunConfig(name="search", storage_path=os.path.abspath("results")),
).fit()
assert not results.errors
"""


@pytest.mark.parametrize("reuses_actors", [False, True])
def test_each_trial_is_a_run_and_those_that_the_scheduler_stops_are_pruned(reuses_actors):
    if not shutil.which("unshare") or subprocess.call([*ON_LOOPBACK, "true"]):
        pytest.skip("it needs unshare and ip, for a network with only loopback")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # A socket's path must be short.
        command = [*ON_LOOPBACK, sys.executable, "-c", PROGRAM, scratch, str(reuses_actors)]
        done = subprocess.run(command, env=os.environ | QUIET, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "LoggingWarning" not in done.stdout + done.stderr
    for folder in ("runs", "reused", "wandb"):
        assert [(run.status, run.config, losses(run)) for run in stored(folder).values()] == [
            ("finished", {"lr": 1, "model/width": 8}, [1] * 4),
            ("pruned", {"lr": 2, "model/width": 8}, [2] * 2),
            ("pruned", {"lr": 3, "model/width": 8}, [3] * 2),
        ]
    assert [run.info.run_group for run in wandb_runs()] == ["search"] * 3
    assert callbacks.compare("runs", best="loss")["lr"].to_pylist() == [1, 2, 3]
    assert not list(Path().rglob("*failure*"))
