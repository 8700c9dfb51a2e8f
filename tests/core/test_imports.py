from tests.support.loops import run_script

HEAVY = {"torch", "lightning", "pytorch_lightning", "wandb", "tensorboard", "rich", "google_crc32c"}
HEAVY |= {"pyarrow", "mlflow", "PIL", "matplotlib"}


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
