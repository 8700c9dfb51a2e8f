import importlib
from pathlib import Path

import hydra
import pytest
from omegaconf import OmegaConf

import callbacks
from tests.support.hosts import HOSTS
from tests.support.loops import run_script
from tests.support.regression import assert_same_curves, batches, expected_curves, new_net
from tests.support.tensorboard_files import read_scalars
from tests.support.wandb_files import wandb_run

TRAIN = batches([4, 2])
CLI_FILE = """
trainer:
  max_epochs: 1
  logger: false
  accelerator: cpu
  callbacks:
    - class_path: callbacks.LightningCallback
      init_args:
        callbacks:
          - class_path: callbacks.TensorBoardCallback
            init_args: {log_dir: runs, include: ["*/loss", "*/x"], config: {seed: 3}}
          - class_path: callbacks.StepCounter
          - class_path: callbacks.Alerts
          - class_path: callbacks.DatatableCallback
            init_args: {every: 30s}
          - class_path: callbacks.WandbCallback
            init_args: {project: cli, mode: offline}
            dict_kwargs: {tags: [a]}
"""


@pytest.mark.parametrize("namespace", ["lightning.pytorch", "pytorch_lightning"])
def test_a_lightning_cli_file_names_our_callbacks(namespace):
    Path("fit.yaml").write_text(CLI_FILE)
    source = f"""
        from {namespace}.cli import LightningCLI
        from {namespace}.demos.boring_classes import BoringModel

        LightningCLI(BoringModel)
        """
    run_script(source, "fit", "--config", "fit.yaml")
    assert {key: len(curve) for key, curve in read_scalars().items()} == {
        "train/loss": 64,
        "eval/x": 1,
    }
    assert (wandb_run().info.project, list(wandb_run().info.tags)) == ("cli", ["a"])
    assert callbacks.read_run("runs").status == "finished"


def test_hydra_makes_our_callbacks():
    wandb = {"mode": "offline", "tags": ["a"], "config": {"net": {"sizes": [1, 2]}}}
    listed = [
        {"_target_": "callbacks.TensorBoardCallback", "include": ["train/*"]},
        {"_target_": "callbacks.WandbCallback", "settings": {"quiet": True}, **wandb},
    ]
    config = OmegaConf.create({"_target_": "callbacks.LightningCallback", "callbacks": listed})
    made = hydra.utils.instantiate(config)
    assert isinstance(made, importlib.import_module("lightning").Callback)
    HOSTS["lightning"]().fit(new_net(), [made], TRAIN)
    assert_same_curves(read_scalars(), expected_curves(TRAIN, None, 1, 1))
    assert (wandb_run().config, list(wandb_run().info.tags)) == ({"net/sizes": [1, 2]}, ["a"])
