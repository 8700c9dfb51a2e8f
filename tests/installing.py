"""What pip would do to an environment. It needs an index, so only `run.py versions` runs it."""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Taken before each test gets a home of its own, and loses its proxies.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def test_installing_moves_neither_lightning_nor_wandb_for_a_user_with_no_tensorboard():
    venv.create("env", symlinks=True)
    (packages,) = Path("env").glob("lib/*/site-packages")
    records = (found for folder in reversed(sys.path) for found in Path(folder).glob("*.dist-info"))
    for name, record in {one.name.partition("-")[0].lower(): one for one in records}.items():
        if name not in ("tensorboard", "fit_callbacks"):
            (packages / record.name).symlink_to(record)
    for part in ("callbacks", "fit_callbacks"):
        shutil.copytree(ROOT / part, Path("clone", part))
    for part in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / part, "clone")
    pip = [sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--dry-run"]
    subprocess.run([*pip, "--report", "plan.json", "./clone"], env=ENVIRONMENT, check=True)
    planned = {
        one["metadata"]["name"] for one in json.loads(Path("plan.json").read_text())["install"]
    }
    assert "tensorboard" in planned
    assert planned.isdisjoint(["lightning", "pytorch-lightning", "wandb", "protobuf", "torch"])
