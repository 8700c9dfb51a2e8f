import gc
import os
import signal
import socket
import sys
import tempfile
import warnings
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import callbacks
from callbacks._utils import libraries, secrets, shutdown
from callbacks.hooks import current_fit
from callbacks.metrics.export import planning
from callbacks.runs import preemption
from tests.support import trackio_store
from tests.support.wandb_server import WandbServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # It reads this at import.
os.environ.update(KERAS_BACKEND="torch", HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")

# A shell ignores it for a job in the background, and the tests' child processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

OUTSIDE_SETTINGS = ("WANDB_", "MLFLOW_", "AZUREML_", "TRACKIO_", "CALLBACKS_", "SLURM_")
OUTSIDE_SETTINGS += ("COLUMNS", "LINES")  # readline sets these for the workers of pytest-xdist.
FROZEN_MODULES = pytest.StashKey[int]()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()  # Imports make millions of objects, and little garbage.
    try:
        return (yield)
    finally:
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Keeps the libraries out of full collections, each of which stops all threads for a second."""
    if len(sys.modules) > item.config.stash.get(FROZEN_MODULES, 0) + 100:
        item.config.stash[FROZEN_MODULES] = len(sys.modules)
        gc.collect()
        gc.freeze()


@pytest.fixture(scope="session")
def refusing_url():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch, refusing_url):
    """Each test has its own folder and home, no account, no telemetry and no server."""
    for name in list(os.environ):
        if name.startswith(OUTSIDE_SETTINGS) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    for name, value in {
        "HOME": home,
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": (tmp_path / "mlruns").as_uri(),
        "NETRC": home / ".netrc",
        "OMP_NUM_THREADS": 1,
        "PYTHONPATH": Path(__file__).parents[1],
        "WANDB_BASE_URL": refusing_url,
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_X_DISABLE_STATS": "true",
        "WANDB_X_DISABLE_MACHINE_INFO": "true",
        "WANDB_CONSOLE": "off",
    }.items():
        monkeypatch.setenv(name, str(value))
    trackio_store.keep_in(tmp_path / "trackio", monkeypatch)
    monkeypatch.setattr(tempfile, "tempdir", str(home))
    monkeypatch.chdir(tmp_path)
    # On a busy machine, a backend's first import may last long enough for a warning.
    monkeypatch.setattr(planning, "OPEN_SECONDS", 60)
    environment = dict(os.environ)
    yield
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        shutdown._close_all()
    current_fit.take_waiting_config()
    libraries.reported.clear()
    preemption.expect_kill()
    secrets._known.clear(), secrets._looked_at.clear()
    for number in (signal.SIGTERM, signal.SIGUSR1):  # Another thread's fit cannot put them back.
        signal.signal(number, signal.SIG_DFL)
    if wandb := sys.modules.get("wandb"):
        wandb.teardown()  # It reads the environment once.
    os.environ.clear()
    os.environ.update(environment)


@pytest.fixture(autouse=True)
def warned():
    """The LoggingWarnings so far, from any thread. A test fails if it never looks at them."""

    class Warned:
        seen = 0

        def __call__(self):
            found = [str(w.message) for w in caught if w.category is callbacks.LoggingWarning]
            fresh, self.seen = found[self.seen :], len(found)
            return fresh

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        take = Warned()
        yield take
        assert take() == []


@pytest.fixture
def wandb_server(monkeypatch):
    with WandbServer() as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        yield server
        server.status = 200
        if "wandb" in sys.modules:
            sys.modules["wandb"].teardown()
