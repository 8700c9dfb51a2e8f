import subprocess
import sys
from pathlib import Path

from tests.support.loops import run_script

HEAVY = {"torch", "lightning", "pytorch_lightning", "wandb", "tensorboard", "rich", "google_crc32c"}
HEAVY |= {"pyarrow", "mlflow", "PIL", "matplotlib", "keras", "jax", "paddle", "transformers"}


def test_the_import_loads_no_host_and_no_backend():
    loaded = run_script("import callbacks, sys; print(*sys.modules)").stdout.split()
    assert "callbacks" in loaded
    assert HEAVY.isdisjoint(loaded)


def test_disabled_destinations_make_no_file_thread_output_or_import(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLBACKS_MODE", "disabled")
    done = run_script(
        """
        import sys, threading
        from callbacks import *

        wandb = WandbCallback(project="p", mode="online", tags=["a"])
        others = [TensorBoardCallback(), StdoutCallback(), DatatableCallback(), MLflowCallback()]
        with wandb, CallbackList([wandb, *others]) as hooks:
            hooks.on_train_batch_end(0, {"loss": 1.0})
            wandb.run.summary["x"] = 1
            wandb.run.log({"x": 1})
            print(threading.active_count(), hooks.loop.step, *sys.modules)
        """
    )
    (line,) = done.stdout.splitlines()
    assert line.startswith("1 1 ")
    assert HEAVY.isdisjoint(line.split())
    assert done.stderr == ""
    assert [path.name for path in tmp_path.iterdir()] == ["script.py"]


def test_fit_callbacks_works_where_a_projects_own_module_hides_ours():
    Path("callbacks.py").write_text("OWN = True")
    done = run_script(
        """
        import callbacks, fit_callbacks, pickle
        from fit_callbacks.testing import MemoryCallback
        import keras, numpy

        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        suite = [MemoryCallback(), fit_callbacks.DatatableCallback()]
        suite += [fit_callbacks.StdoutCallback()]
        suite = pickle.loads(pickle.dumps(suite))
        model.fit(numpy.ones((3, 1)), numpy.ones(3), batch_size=1, callbacks=suite, verbose=0)
        assert callbacks.OWN and len(suite[0].curves["train/loss"]) == 3
        """
    )
    command = done.stdout.splitlines()[-1].split()
    assert command[:4] == ["python", "-m", "fit_callbacks", "show"]
    assert "finished" in subprocess.check_output([sys.executable, *command[1:]], text=True)


def test_both_names_are_one_package_elsewhere():
    run_script(
        """
        import fit_callbacks.testing, callbacks.testing
        from fit_callbacks.testing import MemoryCallback

        assert fit_callbacks is callbacks and MemoryCallback is callbacks.testing.MemoryCallback
        """
    )
    command = [sys.executable, "-m", "fit_callbacks", "--help"]
    assert "replay" in subprocess.check_output(command, text=True)
