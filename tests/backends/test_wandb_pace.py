from types import SimpleNamespace

import numpy as np
import pytest

import callbacks
from callbacks.backends.wandb.pace import GuidanceTrigger
from callbacks.metrics.progress import Progress
from tests.support.loops import fit_with_logs
from tests.support.wandb_files import wandb_run


def window_ends(steps, seconds_a_step, keys, total_steps=None):
    totals = dict.fromkeys(f"train/{n}" for n in range(keys))
    progress = Progress(total_steps=total_steps)
    trigger = GuidanceTrigger(SimpleNamespace(progress=progress, totals=totals))
    return [step for step in range(1, steps + 1) if trigger.fires(step, step * seconds_a_step)]


@pytest.mark.parametrize("keys", [1, 20, 500])
def test_a_fast_fit_gets_windows_just_wide_enough(keys):
    rows = len(window_ends(61_000, 0.001, keys)) - 1000  # In the minute after step 1,000.
    allowed = min(1000, 100_000 / (3 * keys + 2))
    assert 0.95 * allowed < rows <= allowed


def test_a_slow_fit_keeps_every_step():
    assert window_ends(5000, 0.1, 20) == list(range(1, 5001))


@pytest.mark.parametrize("total_steps", [None, 2_000_000])
def test_a_long_fit_keeps_to_500_000_rows(total_steps):
    assert 250_000 < len(window_ends(2_000_000, 1.0, 1, total_steps)) <= 500_000


def test_media_past_the_guidance_are_named(monkeypatch, warned):
    monkeypatch.setattr("callbacks.backends.wandb.items._FILES_A_RUN", 3)
    logs = [{"picture": callbacks.Image(np.full((2, 2), n / 9))} for n in range(6)]
    fit_with_logs(logs, callbacks.WandbCallback(mode="offline"))
    assert sum("train/picture" in row for row in wandb_run().history) == 6
    assert ["under the key 'train/picture'" in message for message in warned()] == [True]
