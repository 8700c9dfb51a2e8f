"""Faults of real disks, pipes and processes."""

import subprocess
from pathlib import Path

import pytest

import callbacks
from tests.support.datatables import table_curves
from tests.support.loops import eventually, run_script, script
from tests.support.tensorboard_files import read_scalars
from tests.support.wandb_files import wandb_run

RAMP = [(step, step) for step in range(1, 151)]
FAULTY = """
import os, resource, shutil, sys, time, psutil, callbacks, warnings
from tests.support.loops import eventually

fault, heard = sys.argv[1], []
warnings.showwarning = lambda message, *_: heard.append(str(message)) or print(message)

def allow_files(size):
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        process.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

options = {"close_timeout": 8} if fault == "full to the end" else {}
suite = [callbacks.TensorBoardCallback(**options), callbacks.DatatableCallback(**options)]
with callbacks.CallbackList([*suite, callbacks.WandbCallback(mode="offline", **options)]) as hooks:
    for step in range(1, 151):
        if step == 50:
            hooks._hooks.fit.pipeline.flush()
            if fault == "dead service":
                for child in psutil.Process().children(recursive=True):
                    child.kill()
            elif fault == "deleted":
                shutil.rmtree("wandb")
            else:
                allow_files(0)
            time.sleep(1.1)  # W&B's folder is probed with a write, at most once a second.
        if step == 100:
            eventually(lambda: any("W&B" in message for message in heard))
            if fault == "full":
                allow_files(resource.RLIM_INFINITY)
        hooks.on_train_batch_end(0, {"loss": step})
    if fault == "full to the end":
        hooks.on_train_end()
        allow_files(resource.RLIM_INFINITY)
"""


@pytest.mark.parametrize("fault", ["full", "dead service"])
def test_every_backend_catches_up_after_a_fault(fault):
    printed = run_script(FAULTY, fault).stdout
    for curves in (read_scalars(), table_curves(), wandb_run().curves):
        assert curves["train/loss"] == RAMP
    assert printed.count("Writing to W&B failed") == 1
    assert ("Writing to TensorBoard failed" in printed) == (fault == "full")
    assert ("not delivered" in printed, "may be missing" in printed) == (False, False)


def test_wandbs_deleted_folder_is_noticed_and_mended():
    printed = run_script(FAULTY, "deleted").stdout
    assert wandb_run().curves["train/loss"] == RAMP
    assert "its folder was deleted" in printed


def test_the_end_says_what_a_full_disk_kept_from_each_backend():
    printed = run_script(FAULTY, "full to the end").stdout
    for label in ("TensorBoard", "the datatables", "W&B"):
        assert f"{label} still failed at the end" in printed
    assert printed.count("Steps 50 to 150 were not delivered") >= 2


def test_a_folder_that_cannot_be_written_at_first_gets_all_later(warned):
    Path("blocked").touch()  # Unlike a read-only folder, this stops root too.
    heard, suite = (
        [],
        [callbacks.TensorBoardCallback("blocked/runs"), callbacks.DatatableCallback()],
    )
    with callbacks.CallbackList(suite) as hooks:
        for step, loss in RAMP:
            hooks.on_train_batch_end(step, {"loss": loss})
        eventually(lambda: heard.extend(warned()) or heard)
        Path("blocked").unlink()
    (folder,) = Path("blocked/runs").iterdir()
    assert read_scalars(folder)["train/loss"] == table_curves()["train/loss"] == RAMP


def test_a_closed_pipe_ends_the_printing_and_nothing_else():
    command = script(
        """
        import sys, callbacks
        from tests.support.loops import fit_with_losses

        sys.stdin.read()
        fit_with_losses(range(1, 151), [callbacks.StdoutCallback(), callbacks.DatatableCallback()])
        """
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        process.stdout.close()
        process.stdin.close()
        said = process.stderr.read()
    assert (process.returncode, table_curves()["train/loss"]) == (0, RAMP)
    assert (said.count("\n"), "Nothing reads stdout" in said) == (1, True)


@pytest.mark.parametrize("status", [429, 503])
def test_a_server_that_turns_requests_away_for_a_while_gets_every_row(wandb_server, status):
    with callbacks.CallbackList(callbacks.WandbCallback()) as hooks:
        wandb_server.status, before = status, wandb_server.requests
        for step, loss in RAMP:
            hooks.on_train_batch_end(step, {"loss": loss})
        callbacks.log_config({"sent": "at once"})
        eventually(lambda: wandb_server.requests > before)
        wandb_server.status = 200
    assert wandb_server.run.curve("train/loss") == RAMP


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_workers_neither_hang_nor_write(method):
    source = """
        import sys, torch, callbacks

        class Data(torch.utils.data.Dataset):
            def __init__(self, suite):
                self.suite = suite

            def __len__(self):
                return 3

            def __getitem__(self, index):
                callbacks.log({"from_a_worker": 1})
                return index

        if __name__ == "__main__":
            suite = callbacks.standard(mode="offline")
            loader = torch.utils.data.DataLoader(
                Data(suite), num_workers=1, multiprocessing_context=sys.argv[1]
            )
            with callbacks.CallbackList(suite) as hooks:
                for index in [*loader, *loader]:
                    hooks.on_train_batch_end(0, {"loss": index})
        """
    done = run_script(source, method)
    for curves in (read_scalars(), table_curves(), wandb_run().curves):
        assert [value for _, value in curves["train/loss"]] == [0, 1, 2] * 2
        assert "train/from_a_worker" not in curves
    assert (done.stdout.count("finished at step"), "LoggingWarning" in done.stderr) == (1, False)


def test_a_second_ctrl_c_ends_a_process_whose_disk_hangs():
    source = """
        import os, signal, threading, time, callbacks
        from callbacks._utils import append_file
        from callbacks.metrics.export.context import RunContext

        def hang(*arguments):
            if threading.current_thread().name == "callbacks-TensorBoard":
                time.sleep(1)
                os.kill(os.getpid(), signal.SIGINT)
            threading.Event().wait()

        original = append_file.AppendFile.append
        append_file.AppendFile.append = lambda file, data: (
            original if "undelivered" in str(file.path) else hang
        )(file, data)
        options = {"close_timeout": 600}
        suite = [callbacks.TensorBoardCallback(**options), callbacks.DatatableCallback(**options)]
        with callbacks.CallbackList(suite) as hooks:
            hooks.on_train_batch_end(0, {"loss": 1})
            threading.Timer(0.5, setattr, (RunContext, "save_record", hang)).start()
            signal.raise_signal(signal.SIGINT)
        """
    done = run_script(source, check=False)
    assert done.returncode == -2
    assert done.stderr.count("before the interrupt") == done.stderr.count("Steps 1 to 1 were") == 2
