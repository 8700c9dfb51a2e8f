"""A run with no end is running or killed, and says so only where that is known."""

import shutil
import subprocess
import sys
from pathlib import Path

import wandb

import callbacks
from callbacks.cli.main import main

PROGRAM = """
import sys, callbacks
writer = callbacks.MetricWriter("runs")
writer.write_scalars(1, {"loss": 1})
writer.flush()
print("ready", flush=True)
sys.stdin.read()
"""


def test_a_live_run_and_a_killed_one_are_told_apart(capsys):
    def seen(path):
        run = callbacks.read_run(path)
        assert main(["show", path]) == 0
        (row,) = callbacks.compare(path, where="status=open").to_pylist()
        return run.status, run.is_alive, row["status"], capsys.readouterr().out.splitlines()[0]

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PROGRAM], **pipes) as process:
        try:
            assert b"ready\n" in process.stdout
            assert seen("runs") == ("open", True, "running", "Run train: running, at step 1")
            shutil.copytree("runs", "copy")
        finally:
            process.kill()
    assert seen("runs") == ("open", False, "killed", "Run train: killed, at step 1")
    assert seen("copy")[:3] == ("open", None, "open")  # The original may be training still.
    assert main(["show", "runs", "--follow"]) == 0


def test_each_of_our_formats_tells_and_nothing_is_left_behind():
    suite = [
        callbacks.DatatableCallback("tables"),
        callbacks.TensorBoardCallback("events"),
        callbacks.WandbCallback(mode="offline"),
    ]
    with callbacks.CallbackList(suite) as hooks:
        hooks.on_train_batch_end(0, {"loss": 1})
        hooks.state_dict()  # It waits for the disk.
        runs = [callbacks.read_run(path) for path in ("tables", "events", "wandb")]
        assert [run.status_text for run in runs] == ["running"] * 3
    wandb.teardown()
    assert [(run.status, run.is_alive) for run in runs] == [("finished", False)] * 3
    assert not list(Path().rglob(".writer-*"))


def test_following_into_a_pipe_gives_lines_as_they_come():
    command = [sys.executable, "-m", "callbacks", "show", "runs", "--follow"]
    with callbacks.MetricWriter("runs") as writer:
        writer.write_scalars(1, {"loss": 1, "lr": 0.5})
        writer.flush()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout.readline() == "step 1 | loss 1 | lr 0.5\n"
                writer.write_scalars(2, {"loss": 3})
                assert process.stdout.readline() == "step 2 | loss 3\n"
            finally:
                writer.close()
            assert "Run train: finished, at step 2" in process.stdout.read()
