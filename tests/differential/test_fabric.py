"""With no hook calls, `LightningLogger` writes what Fabric's own loggers do."""

import csv
import pickle
from pathlib import Path

import lightning
import pytest
import torch
import yaml
from lightning.fabric.loggers import CSVLogger
from lightning.fabric.utilities import ThroughputMonitor

import callbacks
from tests.support.datatables import table_curves
from tests.support.loops import run_script
from tests.support.ranks import run_ranks
from tests.support.reads import counting_reads
from tests.support.tensorboard_files import read_hparams, read_scalars
from tests.support.wandb_files import wandb_run

CONFIG = {"lr": 0.1, "name": "tiny"}


def pretrain(fabric):
    """In litgpt's habits: hyperparameters before the launch, and iterations counted from 0."""
    torch.manual_seed(0)
    fabric.logger.log_hyperparams(CONFIG)
    fabric.launch()
    model = fabric.setup(torch.nn.Linear(2, 1))
    optimizer = fabric.setup_optimizers(torch.optim.SGD(model.parameters(), 0.1))
    throughput = ThroughputMonitor(fabric, window_size=2)
    for iteration in range(1, 9):
        fabric.backward(loss := model(torch.rand(4, 2)).square().mean())
        if iteration % 2 == 0:
            optimizer.step()
            optimizer.zero_grad()
        throughput.update(time=iteration, batches=iteration, samples=4 * iteration)
        metrics = {"loss": loss, "iter": iteration, "learning_rate": 0.1, **throughput.compute()}
        fabric.log_dict(metrics, step=iteration - 1)
        if iteration % 4 == 0:
            fabric.log("val_loss", loss * 2, step=iteration - 1)
    fabric.logger.log_metrics({"val_ppl": 2.0}, step=8)
    fabric.logger.finalize("success")


def fabric_with(*suite, loggers=()):
    loggers = [callbacks.LightningLogger(), *loggers]
    return lightning.Fabric(accelerator="cpu", loggers=loggers, callbacks=list(suite))


def csv_curves(folder):
    curves = {}
    with Path(folder, "metrics.csv").open() as file:
        for row in csv.DictReader(file):
            step = int(row.pop("step"))
            for key in filter(row.get, row):
                curves.setdefault(key, []).append((step, float(row[key])))
    return curves


@pytest.mark.parametrize("beside", [False, True], ids=["alone", "beside CSVLogger"])
def test_a_script_gets_the_same_points_and_hyperparameters(beside):
    real = lightning.pytorch.loggers.CSVLogger("real")  # Fabric's own keeps no hyperparameters.
    pretrain(lightning.Fabric(accelerator="cpu", loggers=real))
    others = [CSVLogger("beside", flush_logs_every_n_steps=1)] * beside
    pretrain(fabric_with(*callbacks.standard(mode="offline"), loggers=others))
    expected = csv_curves(real.log_dir)
    ours = {key: curve for key, curve in table_curves().items() if not key.startswith("system/")}
    assert ours == expected and len(expected["loss"]) == 8
    assert read_scalars()["val_loss"] == [(s, pytest.approx(v)) for s, v in expected["val_loss"]]
    rows = wandb_run().history
    assert [(row["step"], row["loss"]) for row in rows if "loss" in row] == expected["loss"]
    saved = yaml.safe_load(Path(real.log_dir, "hparams.yaml").read_text())
    assert wandb_run().config == read_hparams() == saved == CONFIG
    assert callbacks.read_run("runs").status == "finished"
    assert not others or csv_curves(others[0].log_dir)["loss"] == expected["loss"]


def test_no_tensor_is_read_and_a_bad_value_costs_nothing_else(warned):
    fabric = fabric_with(callbacks.TensorBoardCallback())
    fabric.setup(torch.nn.Linear(1, 1))
    with counting_reads() as reads:
        for _ in range(2):
            fabric.log_dict({"loss": torch.ones(()), "logits": torch.ones(2)})
    fabric.call("on_train_end")
    assert reads == [] and read_scalars() == {"loss": [(0, 1), (1, 1)]}
    assert [message.split()[0] for message in warned()] == ["'logits'"]


def test_with_no_callbacks_one_warning_speaks_of_fabric(warned):
    fabric = fabric_with()
    fabric.logger.log_hyperparams(CONFIG)
    fabric.log("loss", 1)
    fabric.logger.finalize("success")
    (warning,) = warned()
    assert "the Fabric has none" in warning and "Trainer" not in warning


def test_a_script_that_also_calls_the_hooks_has_one_run():
    fabric = fabric_with(callbacks.TensorBoardCallback())
    fabric.logger.log_hyperparams(CONFIG)
    fabric.log("baseline", 5, step=0)
    fabric.call("on_train_begin")
    fabric.call("on_train_batch_end", 0, {"loss": 3})
    fabric.log("own", 4, step=70)
    fabric.call("on_train_end")
    fabric.log("final", 2)
    curves = {"baseline": [(0, 5)], "train/loss": [(1, 3)], "own": [(70, 4)], "final": [(1, 2)]}
    assert read_scalars() == curves and read_hparams() == CONFIG


def test_a_checkpoint_continues_the_run():
    first, state = fabric_with(callbacks.TensorBoardCallback()), {}
    first.log("loss", 3, step=1)
    first.call("on_save_checkpoint", state)
    first.log("loss", 9, step=2)
    first.call("on_failure", RuntimeError())
    second = fabric_with(callbacks.TensorBoardCallback())
    second.call("on_load_checkpoint", state)
    second.log("loss", 2, step=2)
    second.logger.finalize("success")
    assert read_scalars() == {"loss": [(1, 3), (2, 2)]}


def test_a_copy_as_in_a_spawned_process_takes_over_the_hyperparameters():
    first = fabric_with(callbacks.TensorBoardCallback())
    first.logger.log_hyperparams(CONFIG)
    fabric = pickle.loads(pickle.dumps(first))
    fabric.log("loss", torch.ones(()), step=2)
    fabric.logger.finalize("success")
    assert read_scalars() == {"loss": [(2, 1)]} and read_hparams() == CONFIG


LAUNCHED = """
    import lightning, torch, callbacks

    def main(fabric):
        fabric.log("loss", fabric.all_reduce(torch.tensor(fabric.global_rank + 1.0)), step=3)

    suite, logger = callbacks.DatatableCallback(), callbacks.LightningLogger()
    options = dict(accelerator="cpu", strategy={strategy!r}, devices=2)
    fabric = lightning.Fabric(loggers=logger, callbacks=suite, **options)
    fabric.logger.log_hyperparams({{"lr": 0.1}})
    fabric.launch(main)
"""


@pytest.mark.parametrize("strategy", ["ddp", "ddp_fork"])
def test_on_two_ranks_the_first_writes_and_the_exit_finishes_the_run(strategy, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    source = LAUNCHED.format(strategy=strategy)
    is_launched = strategy == "ddp"
    said = "".join(run_ranks(source, prelude="")) if is_launched else run_script(source).stderr
    assert "LoggingWarning" not in said, said
    run = callbacks.read_run("runs")
    assert (table_curves(), run.config, run.status) == (
        {"loss": [(3, 1.5)]},
        {"lr": 0.1},
        "finished",
    )
