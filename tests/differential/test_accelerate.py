"""`AccelerateTracker` writes what `log_with="wandb"` does."""

import math

import numpy as np
import pytest
import torch
import wandb
from accelerate import Accelerator
from accelerate.state import AcceleratorState

import callbacks
from tests.support.datatables import table_curves
from tests.support.loops import HookLog
from tests.support.ranks import run_ranks
from tests.support.reads import counting_reads
from tests.support.tensorboard_files import read_scalars, read_tensors
from tests.support.wandb_files import finished_wandb_run, wandb_runs

OUR_OWN = ("system/", "run_info/", "attempt", "_")


@pytest.fixture(autouse=True)
def fresh_state():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


def fine_tune(log_with, folder):
    """In the habits of Accelerate's examples: a row for each update, and one for each epoch."""
    torch.manual_seed(0)
    accelerator = Accelerator(log_with=log_with, gradient_accumulation_steps=2, cpu=True)
    options = {"name": "base", "tags": ["a"], "mode": "offline", "dir": folder}
    accelerator.init_trackers("glue", {"lr": 0.1, "epochs": 2}, init_kwargs={"wandb": options})
    net, rows = torch.nn.Linear(2, 1), torch.utils.data.DataLoader(torch.rand(12, 2), 2)
    net, optimizer, rows = accelerator.prepare(net, torch.optim.SGD(net.parameters(), 0.1), rows)
    completed = 995  # Past step 1,000, a fit's W&B would get windows.
    for epoch in range(2):
        for batch in rows:
            with accelerator.accumulate(net):
                accelerator.backward(loss := net(batch).square().mean())
                optimizer.step()
                optimizer.zero_grad()
            if accelerator.sync_gradients:
                completed += 2
                accelerator.log({"train_loss": loss, "lr": 0.1}, step=completed)
        results = {"accuracy": {"top1": epoch / 2}, "epoch": epoch}
        accelerator.log(results, step=completed, log_kwargs={"wandb": {"commit": True}})
        accelerator.log({"after": epoch})
    accelerator.get_tracker("wandb", unwrap=True).summary["best"] = 1
    accelerator.end_training()
    return finished_wandb_run(folder)


def points(run, axis):
    found = {}
    for row in run.history:
        for key, value in row.items():
            if isinstance(value, dict) and "_type" not in value:
                found |= {(f"{key}/{name}", row[axis]): part for name, part in value.items()}
            elif key != axis and not key.startswith(OUR_OWN):
                found[key, row[axis]] = value
    return found


def test_a_script_gets_the_same_points_config_and_run(tmp_path, capsys):
    (tmp_path / "real").mkdir()
    real = fine_tune("wandb", "real")
    ours = fine_tune(callbacks.AccelerateTracker(callbacks.standard()), "ours")
    expected = points(real, "_step")
    assert len(expected) == 18 and points(ours, "step") == expected
    assert ours.config == real.config and ours.summary["best"] == 1 and ours.exit_code == 0
    assert (ours.info.project, ours.name, ours.info.tags) == ("glue", "base", ["a"])
    copy = {(k, s): v for k, curve in table_curves("runs/base").items() for s, v in curve}
    assert {place: v for place, v in copy.items() if not place[0].startswith(OUR_OWN)} == expected
    assert "Run base finished at step 1008" in capsys.readouterr().out


def started(*suite, **options):
    accelerator = Accelerator(log_with=callbacks.AccelerateTracker(suite), cpu=True)
    accelerator.init_trackers("p", {}, **options)
    return accelerator


def test_it_reads_no_tensor_and_keeps_the_alerts_and_what_can_be_logged(warned):
    accelerator = started(callbacks.TensorBoardCallback(), callbacks.Alerts(stall="1s"), HookLog())
    assert all("is never called in AccelerateTracker" in message for message in warned())
    with counting_reads() as reads:
        for step, loss in enumerate([torch.ones(()), torch.tensor(math.inf)]):
            accelerator.log({"loss": loss, "logits": torch.ones(3), "said": "text"}, step=step)
    accelerator.end_training()
    assert reads == [] and read_scalars() == {"loss": [(0, 1), (1, math.inf)]}
    assert len(read_tensors("said")) == 2
    refusal, alert = warned()
    assert refusal.startswith("'logits' was not logged") and "loss is inf at step 1" in alert


def test_the_callbacks_own_arguments_win_and_each_start_is_a_run():
    own = callbacks.WandbCallback("own", mode="offline")
    accelerator = started(own, init_kwargs={"wandb": {"group": "first"}})
    (tracker,) = accelerator.trackers
    pixels = np.zeros((4, 4, 3), np.uint8)
    tracker.log({"validation": [wandb.Image(pixels, caption="c")]})
    tracker.log_images({"samples": [pixels]}, step=3)
    tracker.log_table("table", ["a"], [[1]], step=3)
    accelerator.end_training()
    accelerator.trackers.clear()
    accelerator.init_trackers("p", {"fold": 2})
    accelerator.end_training()
    first, second = wandb_runs()
    assert sorted(points(first, "step")) == [("samples", 3), ("table", 3), ("validation", 0)]
    assert [(run.info.project, run.info.run_group) for run in (first, second)] == [
        ("own", "first"),
        ("own", ""),
    ]
    assert second.config == {"fold": 2}


def test_a_named_run_goes_on_from_the_first_step_that_the_script_gives():
    for first, last in ((1, 6), (4, 8)):
        accelerator = started(callbacks.TensorBoardCallback(continue_run="job"))
        for step in range(first, last):
            accelerator.log({"attempt": first}, step=step)
        if first == 1:
            callbacks._utils.shutdown._closers.popitem()[0](RuntimeError())  # As at a crash.
    accelerator.end_training()
    assert read_scalars()["attempt"] == [(step, 1 if step < 4 else 4) for step in range(1, 8)]


def test_on_two_ranks_the_main_one_writes_and_the_exit_finishes_the_run():
    source = """
        import torch, callbacks
        from accelerate import Accelerator

        tracker = callbacks.AccelerateTracker(callbacks.DatatableCallback())
        accelerator = Accelerator(log_with=tracker, cpu=True)
        accelerator.init_trackers("p")
        loss = accelerator.reduce(torch.tensor(accelerator.process_index + 1.0), "sum")
        accelerator.log({"loss": loss}, step=7)
    """
    assert "LoggingWarning" not in "".join(run_ranks(source, prelude=""))
    assert table_curves() == {"loss": [(7, 3)]}
    assert callbacks.read_run("runs").status == "finished"
