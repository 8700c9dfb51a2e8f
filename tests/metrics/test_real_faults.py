"""Faults of real disks, pipes and processes."""

import re
import subprocess
from pathlib import Path

import pytest

import callbacks
from callbacks.backends.wandb import recent, run_folder
from tests.support.datatables import table_curves
from tests.support.loops import eventually, run_script, running_fit, script
from tests.support.tensorboard_files import read_scalars
from tests.support.wandb_files import records, wandb_run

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


def test_what_wandb_has_taken_and_a_full_disk_has_kept_from_its_file_is_saved():
    source = """
        import resource, psutil, callbacks, warnings
        from callbacks.backends.wandb import run_folder, writer
        from tests.support.loops import eventually, running_fit

        def log(steps):
            for step in steps:
                hooks.on_train_batch_end(0, {"loss": step, **dict.fromkeys("abcdefgh", step)})
            running_fit(hooks).pipeline.flush(awaits_retries=False)

        def full(folder):
            raise OSError(28, "No space left on device")

        warnings.showwarning = lambda message, *_: print(message)
        writer._PROBE_SECONDS = 0
        destination = callbacks.WandbCallback(mode="offline", every=1, close_timeout=2)
        with callbacks.CallbackList(destination) as hooks:
            log(range(1, 200))
            eventually(lambda: run_folder.last_timestamp(destination.run.settings.sync_file))
            for service in psutil.Process().children(recursive=True):
                service.rlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
            log(range(200, 1500))  # The client takes these, and says nothing.
            run_folder.check_writable = full
            log(range(1500, 1601))
        """
    printed = run_script(source).stdout
    kept = wandb_run().curves["train/loss"]
    saved = table_curves(re.search(r"replay (\S+)", printed)[1])["train/loss"]
    assert 0 < len(kept) < 200 and kept + saved == [(step, step) for step in range(1, 1601)]
    assert f"Steps {len(kept) + 1} to 1600 were not delivered" in printed


def test_what_is_too_old_to_be_sent_to_wandb_again_is_named(monkeypatch, warned):
    def finish_with_an_empty_file(**options):
        finish(**options)
        eventually(lambda: any(record.HasField("exit") for record in records(path)))
        path.write_bytes(b"")

    monkeypatch.setattr(recent, "_VALUES_KEPT_OFFLINE", 3)
    monkeypatch.setattr(run_folder, "_FLUSH_SECONDS", 0)
    with callbacks.CallbackList(destination := callbacks.WandbCallback(mode="offline")) as hooks:
        finish, path = destination.run.finish, Path(destination.run.settings.sync_file)
        destination.run.finish = finish_with_an_empty_file
        for step, loss in RAMP[:10]:
            note = {"note": callbacks.Text("a")} if step == 10 else {}
            hooks.on_train_batch_end(step, {"loss": loss, **note})
            running_fit(hooks).pipeline.flush()
    named, saved = warned()
    assert "may be missing steps 1 to 7 and the media of steps 10 to 10" in named
    assert "Steps 8 to 10 were not delivered. They are saved" in saved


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
