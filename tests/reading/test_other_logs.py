"""Lightning's, Keras's, transformers' and W&B's files, each by its real writer."""

import argparse
import csv
import math
import shutil
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
import wandb
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger, WandbLogger

import callbacks
from callbacks.cli.main import main
from callbacks.reading.formats import csv_log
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


ROWS = [["epoch", "loss", "step", "val,x"], [0, 1.5, 9, ""], [1, "nan", 19, ""], [1, "", 19, 1e-9]]


def save(rows=ROWS, encoding="utf-8", **dialect):
    with open("metrics.csv", "w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


@pytest.mark.parametrize(
    "saved",
    [
        {"encoding": "utf-8-sig"},
        {"delimiter": ";"},
        {"delimiter": "\t", "lineterminator": "\r"},
        {"rows": [["Epoch", "loss", "STEP", "val,x"], ["  "], *ROWS[1:]]},
        {"quoting": csv.QUOTE_ALL},
        {"rows": [ROWS[0], *ROWS[:0:-1], [""] * 4]},
        {"rows": [[*row, "", ""] for row in ROWS]},
        {"rows": [*ROWS[:3], [1.0, " ", "19.00", " 1.00E-09"]]},
        {"rows": [[*row, word] for row, word in zip(ROWS, "abcd", strict=True)]},
    ],
)
def test_a_csv_that_went_through_a_spreadsheet_gives_the_same(saved):
    save(**saved)
    expected = {"loss": [(9, 1.5), (19, math.nan)], "val,x": [(19, 1e-9)]}
    np.testing.assert_equal(table_curves("metrics.csv"), expected)


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        ({"encoding": "utf-16"}, "CSV UTF-8"),
        ({"rows": [["My runs"], *ROWS]}, "no column step or epoch"),
        ({"rows": [*ROWS, [2, "1,5", 29, ""]], "delimiter": ";"}, "'1,5' for loss in row 5"),
        ({"rows": [*ROWS, [2, 1, "1.029", ""]]}, "'1.029' for step in row 5"),
        ({"rows": [*ROWS, ["", 3.5, "", ""]]}, "for step in row 5"),
        ({"rows": [*ROWS, [2, "#NAME?", 29, ""]]}, "'#NAME\\?' for loss"),
        ({"rows": [*ROWS[:2], [1, 2], ROWS[3]]}, "Expected 4 columns"),
    ],
)
def test_or_else_a_message_that_names_the_cause(saved, words):
    save(**saved)
    with pytest.raises(ValueError, match=words):
        table_curves("metrics.csv")


def test_a_long_csv_is_read_in_parts(monkeypatch):
    monkeypatch.setattr(csv_log, "BYTES_AT_ONCE", 20)
    save([["step", "x"], *([step, step] for step in range(50)), [30, -1]])
    assert table_curves(".") == {"x": [*((step, step) for step in range(30)), (30, -1)]}
    shutil.copy("metrics.csv", "other.csv")
    assert len(callbacks.read_runs(".")) == 1  # Only its name says that a file is Lightning's.
