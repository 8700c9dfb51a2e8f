"""An unchanged program under the real Hydra."""

import json
from pathlib import Path

import pytest

import callbacks
from tests.support.loops import run_script
from tests.support.sweeps import losses, results, statuses, stored

PROGRAM = """
import os
import hydra
import callbacks

reused = callbacks.DatatableCallback("reused")

@hydra.main(os.path.abspath("conf"), "config", version_base=None)
def main(cfg):
    with callbacks.CallbackList([reused, callbacks.TensorBoardCallback(config=cfg)]) as hooks:
        hooks.on_train_batch_end(0, {"loss": cfg.optimizer.lr + cfg.seed})
    return -cfg.optimizer.lr

main()
with callbacks.CallbackList(callbacks.DatatableCallback("afterwards", "plain")):
    pass
"""


@pytest.fixture(autouse=True)
def config():
    Path("conf/model").mkdir(parents=True)
    Path("conf/model/small.yaml").write_text("width: 8")
    Path("conf/config.yaml").write_text(
        "{defaults: [_self_], seed: 0, optimizer: {lr: 1}, copy: 0}"
    )


def test_each_job_of_a_multirun_is_a_run_with_its_overrides():
    overrides = ["optimizer.lr=0.5,0.25", "seed=0,1", "+model=small", "copy=${optimizer.lr}"]
    done = run_script(PROGRAM, "-m", *overrides, "hydra.job.chdir=true")
    assert "LoggingWarning" not in done.stderr
    sweep = "-".join(next(Path().glob("multirun/*/*")).parts)
    last = stored("reused")[f"{sweep}-3"]
    assert last.config == {"optimizer/lr": 0.25, "seed": 1, "choices/model": "small"}
    assert (last.status, losses(last)) == ("finished", [1.25])
    assert (
        results(last) == results(stored("multirun")[last.name]) == {"sweep/objective": (1, -0.25)}
    )
    assert stored("multirun")[f"{sweep}-3"].config["copy"] == 0.25
    for folder in ("reused", "multirun"):
        table = callbacks.compare(folder, best="loss", over="seed")
        assert table.select(["optimizer/lr", "count"]).to_pydict() == {
            "optimizer/lr": [0.25, 0.5],
            "count": [2, 2],
        }
    assert "trial" not in json.loads(Path("afterwards/plain/tables.json").read_text())["notes"]


def test_a_job_that_raises_inside_a_loop_that_hears_nothing_of_it_is_failed():
    program = """
        import os, hydra, callbacks

        @hydra.main(os.path.abspath("conf"), "config", version_base=None)
        def main(cfg):
            hooks = callbacks.CallbackList(callbacks.DatatableCallback(name=f"job{cfg.seed}"))
            hooks.on_train_batch_end(0, {"loss": 1})
            return {"scores": {"f1": 1 / cfg.seed}, "model": object(), "done": True}

        try:
            main()
        except SystemExit:
            pass
        """
    assert "LoggingWarning" not in run_script(program, "-m", "seed=0,2").stderr
    assert statuses() == {"job0": "failed", "job2": "finished"}
    assert [results(run) for run in stored().values()] == [{}, {"sweep/scores/f1": (1, 0.5)}]


def test_a_single_run_is_no_trial():
    run_script(PROGRAM, "seed=3")
    assert callbacks.read_run("reused").config == {}
