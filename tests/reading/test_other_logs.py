"""Lightning's, Keras's, transformers' and W&B's files, each by its real writer."""

import argparse
import math
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
import wandb
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger, WandbLogger

import callbacks
from callbacks.cli.main import main
from tests.support.datatables import table_curves
from tests.support.loops import evaluate, fit_with_losses
from tests.support.mlflow_store import mlflow_curves
from tests.support.stored_runs import curves_of
from tests.support.wandb_files import wandb_run

CURVES = {"train_loss": [(0, 4), (1, 3), (2, 2), (3, 1)], "val_loss": [(1, 2.5), (3, 0.5)]}


class Module(lightning.LightningModule):
    def __init__(self, lr=0.5, shape=(1, 2), data=Path("a/b"), options=None):
        super().__init__()
        self.save_hyperparameters()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def training_step(self, batch):
        self.log("train_loss", 4.0 - self.global_step)
        return self.weight * 1

    def validation_step(self, batch):
        self.log("val_loss", 4.5 - self.global_step, batch_size=1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def fit(*loggers):
    trainer = lightning.Trainer(
        logger=loggers, max_epochs=2, log_every_n_steps=1, accelerator="cpu"
    )
    trainer.fit(Module(options=argparse.Namespace(depth=3)), [0, 1], torch.ones(1, 1))


def test_lightnings_three_loggers_give_the_same_run():
    fit(CSVLogger("csv"), TensorBoardLogger("events"), WandbLogger("x", offline=True))
    wandb.finish()
    wandb.teardown()
    runs = callbacks.read_runs(".")
    assert [run.name for run in runs] == ["version_0", "version_0", "x"]
    for run in runs:
        assert curves_of(run, "*loss") == CURVES
        assert (run.config["lr"], run.config["shape"], run.config["data"]) == (0.5, [1, 2], "a/b")
    assert [run.status for run in runs] == ["unknown", "unknown", "finished"]
    assert runs[0].config["options/depth"] == 3
    assert runs[0].scalars("eval/loss")["epoch"].to_pylist() == [0, 1]
    table = callbacks.compare(runs, "eval/loss").select(["step", "val_loss", "train_loss"])
    assert table.to_pylist() == [{"step": 3, "val_loss": 0.5, "train_loss": 1}] * 3


def test_old_logs_are_replayed_to_wandb_and_mlflow():
    fit(CSVLogger("csv"))
    for backend in ("wandb", "mlflow"):
        assert main(["replay", "csv", "--to", backend, "--offline"]) == 0
    rows = wandb_run().history
    assert {k: [(row["step"], row[k]) for row in rows if k in row] for k in CURVES} == CURVES
    assert (mlflow_curves(), wandb_run().config["lr"]) == (CURVES, 0.5)
    assert table_curves("wandb") == CURVES


def test_no_code_in_hparams_runs(warned):
    Path("metrics.csv").write_text("step,loss\n1,2\n")
    Path("hparams.yaml").write_text("a: !!python/object/apply:os.mkdir [made]")
    assert (callbacks.read_run(".").config, Path("made").exists()) == ({"a": "made"}, False)
    Path("hparams.yaml").write_text("a: [")
    assert callbacks.read_run(".").config == {}
    assert ["hparams.yaml cannot be read" in message for message in warned()] == [True]


@pytest.mark.parametrize("separator", [",", ";"])
def test_kerass_file_with_a_restart(separator):
    import keras

    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    data, histories = (np.ones((2, 1)), np.ones(2)), []
    for first, end in ((0, 4), (2, 3)):
        logger = keras.callbacks.CSVLogger("training.log", separator, append=True)
        options = {"initial_epoch": first, "epochs": end, "callbacks": [logger], "verbose": 0}
        histories.append(model.fit(*data, **options).history["loss"])
    assert table_curves(".") == {"loss": list(enumerate(histories[0][:2] + histories[1]))}


def test_kerass_appended_fits_keep_all_their_values():
    import keras

    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    logger, losses = keras.callbacks.CSVLogger("a.csv", append=True), []
    for _ in range(3):
        fitted = model.fit(np.ones((2, 1)), np.ones(2), epochs=2, callbacks=[logger], verbose=0)
        losses += fitted.history["loss"]
    assert table_curves(".") == {"loss": list(enumerate(losses))}
    assert "3 fits in a row" in callbacks.compare(".").schema.metadata[b"notes"].decode()


def test_stable_baselines3s_files_are_one_run_over_its_timesteps(warned):
    import gymnasium
    from stable_baselines3 import A2C
    from stable_baselines3.common import logger, monitor

    Path("a2c").mkdir()
    model = A2C("MlpPolicy", monitor.Monitor(gymnasium.make("CartPole-v1"), "a2c"), device="cpu")
    model.set_logger(logger.configure("a2c", ["csv", "json", "log"]))
    model.learn(15, log_interval=1).logger.close()
    model.env.close()
    (run,) = callbacks.read_runs(".")
    curves = curves_of(run)
    assert (run.name, warned()) == ("a2c", [])
    assert curves["time/iterations"] == [(5, 1), (10, 2), (15, 3)]
    assert curves["train/n_updates"][-1] == (15, 2)
    assert table_curves("a2c/progress.json") == curves


def test_transformers_state_and_its_event_files():
    import transformers

    class Net(torch.nn.Linear):
        def forward(self, x, labels):
            return {"loss": (super().forward(x) - labels).square().mean()}

    steps = {"logging_steps": 1, "save_steps": 2, "eval_steps": 5, "eval_strategy": "steps"}
    arguments = transformers.TrainingArguments(
        "out", max_steps=10, report_to="tensorboard", use_cpu=True, seed=7, **steps
    )
    data = [{"x": torch.ones(1), "labels": torch.ones(1)}] * 16
    trainer = transformers.Trainer(Net(1, 1), arguments, train_dataset=data, eval_dataset=data)
    trainer.train()
    (events,) = callbacks.read_runs("out")
    assert (events.name, events.status) == ("out", "finished")
    Path("out/runs").rename("events")
    state, events = callbacks.read_run("out"), callbacks.read_run("events")
    history = trainer.state.log_history
    expected = {k: [(l["step"], l[k]) for l in history if k in l] for k in ("loss", "eval_loss")}  # noqa: E741
    assert curves_of(state, list(expected)) == expected
    assert (state.name, state.status, events.config["seed"]) == ("out", "finished", 7)
    assert state.scalars("loss")["epoch"].to_pylist() == [step // 2 for step in range(10)]
    assert callbacks.read_run("out/checkpoint-2/trainer_state.json").status == "unknown"
    assert main(["diff", "out", str(events.path), "--keys", "loss", "--keys", "val_loss"]) == 0


def test_a_wandb_run_with_nested_values_media_and_a_failure(warned):
    settings = {"allow_offline_artifacts": False}  # Or wandb 0.19.0 asks a server about the table.
    run = wandb.init(mode="offline", config={"opt": {"lr": 0.1}}, settings=settings)
    run.log({"a": 1, "n": {"b": math.inf}, "big": "x" * 100_000}, step=5)
    run.log({"a": 2, "picture": wandb.Image(np.full((2, 3, 3), 9, np.uint8), caption="c")}, step=9)
    run.log({"rows": wandb.Table(["x"], [[1]]), "spread": wandb.Histogram([1, 2, 2])}, step=10)
    run.summary["result"] = 3
    run.finish(exit_code=1)
    wandb.teardown()
    stored = callbacks.read_run("wandb")
    assert curves_of(stored) == {"a": [(5, 1), (9, 2)], "n.b": [(5, math.inf)], "result": [(10, 3)]}
    assert (stored.status, stored.config) == ("failed", {"opt/lr": 0.1})
    found = {item.key: item.value for item in stored.items()}
    assert (found["picture"].data.shape, found["picture"].caption) == ((1, 2, 3, 3), ["c"])
    assert (found["rows"].rows, found["spread"].counts.sum(), len(found["big"].text)) == (
        [[1]],
        3,
        100_000,
    )

    (path,) = stored.path.glob("*.wandb")
    content = bytearray(path.read_bytes())
    content[content.rindex(b"x" * 100) - 50_000] ^= 1
    path.write_bytes(content)
    assert table_curves(path)["a"][-1] == (9, 2)
    assert ["is damaged" in message for message in warned()] == [True]


def test_our_wandb_run_is_one_run_across_its_folders():
    suite = [callbacks.WandbCallback(mode="offline"), callbacks.DatatableCallback()]
    evaluate(fit_with_losses([3, 1], suite), result={"loss": 7}, phase="test")
    wandb.teardown()
    assert len(list(Path("wandb").glob("offline-run-*"))) == 2
    assert table_curves("wandb") == table_curves("runs")
    assert [run.path.parent.name for run in callbacks.read_runs(".")] == ["runs"]
