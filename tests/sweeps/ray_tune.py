"""Unchanged functions under the real Ray Tune, for `run.py libraries` and `run.py versions`."""

from pathlib import Path

import pytest

import callbacks
from tests.support.ray_tune import run_under_ray
from tests.support.sweeps import losses, results, stored
from tests.support.wandb_files import wandb_runs

PROGRAM = """
reused = callbacks.TensorBoardCallback("reused")

def objective(config):
    suite = [reused, callbacks.DatatableCallback(), callbacks.FailureReport()]
    suite.append(callbacks.WandbCallback(mode="offline"))
    hooks = callbacks.CallbackList(suite, total_steps=4)

    def loop():
        for i in range(4):
            hooks.on_train_batch_end(i, {"loss": config["lr"]})
            report({"loss": config["lr"]})

    if config["lr"] == 3:  # Nothing tells this loop of the exception that stops it.
        return loop()
    with hooks:
        loop()

scheduler = tune.schedulers.ASHAScheduler(max_t=4, grace_period=2, reduction_factor=2)
results = tune.Tuner(
    objective,
    param_space={"lr": tune.grid_search([1, 2, 3]), "model": {"width": 8}},
    tune_config=tune.TuneConfig(
        metric="loss", mode="min", scheduler=scheduler, reuse_actors=reuses_actors
    ),
    run_config=run_config,
).fit()
assert not results.errors
"""
SLOW_TO_LEAVE = """
import time
from concurrent.futures import ThreadPoolExecutor

class Slow(callbacks.Callback):
    def on_failure(self, error):
        time.sleep(2.5)  # Ray waits for two seconds.

def objective(config):
    with ThreadPoolExecutor() as pool:
        made_elsewhere = pool.submit(callbacks.DatatableCallback, "runs").result()
    if config["lr"] == 3:  # Nothing tells this loop of the exception.
        callbacks.CallbackList(made_elsewhere).on_train_batch_end(0, {"loss": 3})
        raise OSError
    with callbacks.CallbackList([made_elsewhere, Slow()]) as hooks:
        hooks.on_train_batch_end(0, {"loss": config["lr"]})
        if config["lr"] == 1:
            report({"done": True, "score": 9})
    report({"reported": 1})
    return {"done": True, "score": 7}

results = tune.Tuner(
    objective,
    param_space={"lr": tune.grid_search([1, 2, 3])},
    tune_config=tune.TuneConfig(reuse_actors=True),
    run_config=run_config,
).fit()
assert len(results.errors) == 1
"""


def test_one_actor_serves_a_trial_that_is_slow_to_leave_one_that_returns_and_one_that_raises():
    assert "LoggingWarning" not in run_under_ray(SLOW_TO_LEAVE)
    found = [(run.status, losses(run)) for run in stored().values()]
    assert found == [("pruned", [1]), ("finished", [2]), ("failed", [3])]
    assert [results(run) for run in stored().values()] == [{}, {"sweep/score": (1, 7)}, {}]


@pytest.mark.parametrize("reuses_actors", [False, True])
def test_each_trial_is_a_run_and_those_that_the_scheduler_stops_are_pruned(reuses_actors):
    assert "LoggingWarning" not in run_under_ray(f"{reuses_actors = }{PROGRAM}")
    for folder in ("runs", "reused", "wandb"):
        assert [(run.status, run.config, losses(run)) for run in stored(folder).values()] == [
            ("finished", {"lr": 1, "model/width": 8}, [1] * 4),
            ("pruned", {"lr": 2, "model/width": 8}, [2] * 2),
            ("pruned", {"lr": 3, "model/width": 8}, [3] * 2),
        ]
    assert [run.info.run_group for run in wandb_runs()] == ["search"] * 3
    assert callbacks.compare("runs", best="loss")["lr"].to_pylist() == [1, 2, 3]
    assert not list(Path().rglob("*failure*"))
