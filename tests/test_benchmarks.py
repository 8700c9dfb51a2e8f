"""The benchmarks run. Their figures are no tests."""

import sys
from argparse import Namespace

import pytest
import torch

from benchmarks import measure, models, reading, scale, wandb_module
from tests.support.loops import run_script


def test_the_quick_suites_print_their_tables():
    done = run_script(
        "import torch, benchmarks.__main__ as benchmark; benchmark.main()",
        *("--steps=20", "--rounds=1", "--only", "lightning_step", "models"),
    )
    assert done.stdout.count("|---|") == 3


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_reading_suite_finds_every_point_with_each_loader(capsys):
    reading.report(Namespace(steps=2, long_steps=4, rounds=1))
    assert capsys.readouterr().out.count("| tbparse |") == 2


def test_the_wandb_suite_prints_a_ratio_for_each_loop(monkeypatch, capsys):
    monkeypatch.setenv("WANDB_MODE", "offline")
    wandb_module.report(Namespace(steps=5, rounds=1, device="cpu"))
    assert capsys.readouterr().out.count("| 10 |") == len(wandb_module.LOOPS)


def test_the_wide_fit_counts_the_steps_that_each_logger_has_kept():
    assert "| 3 | 3 |" in scale.wide_fit(3)


def test_each_way_of_the_gpu_suite_trains(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for way in models.gpu_suite("", (1, 64, 8, 10)).ways.values():
        way(2, "cuda" if torch.cuda.is_available() else "cpu")
    assert len(list(tmp_path.glob("**/offline-run-*"))) == 3


def test_the_slowdown_is_each_rounds_time_over_its_baselines(monkeypatch, capsys):
    timings = {"None": {0: 100, 1: 150, 2: 200}, "Ours": {0: 101, 2: 206}}
    monkeypatch.setattr(measure, "run", lambda *arguments: timings)
    measure.run_and_print(measure.Suite("", {}, [], True), 1, Namespace(rounds=2, device="cpu"))
    assert "| Ours | 2.00 (1.00 to 3.00) |" in capsys.readouterr().out


def test_the_gpu_checks_start_on_a_machine_that_lacks_packages():
    done = run_script(
        """
        import argparse, sys
        sys.modules.update(dict.fromkeys(sys.argv[1:]))
        import tests.conftest, tests.cuda.conftest, tests.cuda.test_fast_path
        from benchmarks import __main__, measure, models

        measure.quieten()
        models.GPTS = {"A tiny GPT": (1, 64, 8, 10)}
        models.report_on_a_gpu(argparse.Namespace(steps=3, rounds=1, device="cpu"))
        """,
        *("wandb", "google_crc32c", "tensorboardX", "trackio", "mlflow", "upath", "soundfile"),
    )
    assert "Left out: TensorBoardCallback, which needs google_crc32c." in done.stdout
    assert done.stdout.count("Left out") == done.stdout.count("|---|") == 3
