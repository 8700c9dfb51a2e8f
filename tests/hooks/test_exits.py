"""Every way out of a process delivers, and only a failure is marked as one."""

import signal
import subprocess

import pytest

from tests.support.loops import run_script, script
from tests.support.tensorboard_files import read_scalars, read_status
from tests.support.wandb_files import wandb_run

PRELUDE = """
import multiprocessing, os, sys, time
import callbacks

hooks = callbacks.CallbackList([
    callbacks.WandbCallback(mode="offline"),
    callbacks.TensorBoardCallback(),
    callbacks.StdoutCallback(),
])

def train(steps=range(1, 131)):
    for step in steps:
        hooks.on_train_batch_end(step, {"loss": step})
"""


def assert_delivered(exit_code):
    expected = {"train/loss": [(step, step) for step in range(1, 131)]}
    assert read_scalars() == wandb_run().curves == expected
    assert wandb_run().exit_code == exit_code
    assert read_status() == ("failure" if exit_code else "success")


@pytest.mark.parametrize(
    ("body", "exit_code", "words"),
    [
        ("hooks.on_train_begin(); train()", 0, "ended at step 130"),
        ("train(); 1 / 0", 1, "failed at step 130"),
        ("with hooks: train(); sys.exit(0)", 0, "finished at step 130"),
        ("with hooks: train(); sys.exit(3)", 1, "failed at step 130"),
        ("import wandb; wandb.setup(); train()", 0, "ended at step 130"),
    ],
)
def test_an_exit_delivers(body, exit_code, words):
    done = run_script(PRELUDE + body, check=False)
    assert_delivered(exit_code)
    assert words in done.stdout
    assert "LoggingWarning" not in done.stderr


@pytest.mark.parametrize("block", ["with hooks:", "if True:"])
def test_ctrl_c_delivers_and_marks_the_run(block):
    command = script(f"{PRELUDE}{block} train(); print('ready', flush=True); time.sleep(200)")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line == "ready\n")
        process.send_signal(signal.SIGINT)
        assert "was interrupted at step 130" in process.stdout.read()
    assert_delivered(255)


def test_a_forked_child_neither_writes_nor_closes_the_run():
    done = run_script(
        PRELUDE
        + """
train(range(1, 66))
if os.fork() == 0:
    callbacks.log({"from_child": 1})
    sys.exit(0)
os.wait()
train(range(66, 131))
hooks.on_train_end()
"""
    )
    assert_delivered(0)
    assert done.stdout.count("at step") == 1


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_fit_in_a_worker_process_delivers_with_no_on_train_end(method):
    run_script(
        PRELUDE
        + f"""
if __name__ == "__main__":
    worker = multiprocessing.get_context("{method}").Process(target=train)
    worker.start()
    worker.join()
"""
    )
    assert_delivered(0)
