"""The examples and the benchmark for boosted trees and reinforcement learning run as written."""

import runpy
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

from benchmarks import trees_and_rl
from tests.support.tensorboard_files import read_scalars, run_folders
from tests.support.wandb_files import wandb_runs


def run_example(name):
    """In this process, which has imported the libraries already."""
    with threadpool_limits(1):
        runpy.run_path(str(Path(__file__).parents[1] / "examples" / name))
    return read_scalars(run_folders()[0])


def test_the_xgboost_example_learns_stops_early_and_charts_each_feature():
    curves = run_example("xgboost_trees.py")
    ((last, best),) = curves["early_stopping/best_step"]
    assert (len(curves["train/logloss"]), last - best) == (last, 5)
    assert curves["eval/valid/error"][-1][1] < 0.1
    assert len(list(run_folders()[0].glob("features/*"))) == 30


def test_the_lightgbm_example_learns_and_keeps_the_best_round(capsys):
    curves = run_example("lightgbm_trees.py")
    best, loss = min(curves["eval/valid/multi_logloss"], key=lambda point: point[1])
    assert f"model.ckpt-{best}.txt has {best} rounds." in capsys.readouterr().out
    assert (curves["early_stopping/best_step"], loss < 0.2) == ([(best + 5, best)], True)


def test_the_stable_baselines_example_learns():
    curves = run_example("stable_baselines_cartpole.py")
    assert [step for step, _ in curves["train/loss"]] == [*range(512, 8193, 512)]
    rewards = [value for _, value in curves["rollout/ep_rew_mean"]]
    assert rewards[-1] > 2 * rewards[0]


@pytest.mark.parametrize("suite", trees_and_rl.TREES, ids=lambda suite: suite.title[:8])
def test_both_sides_of_the_trees_benchmark_give_wandb_every_round(suite, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for way in (trees_and_rl.PEER, trees_and_rl.OURS):
        suite.ways[way](5, "cpu")
    assert [len(run.history) for run in wandb_runs()] == [5, 5]


def test_our_side_of_the_agents_benchmark_writes_a_run():
    trees_and_rl.AGENT.ways[trees_and_rl.OURS](5, "cpu")
    assert any(key.startswith("train/") for key in read_scalars(run_folders()[0]))
