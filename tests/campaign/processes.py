"""Real processes, each forked from one that has done the imports."""

import atexit
import contextlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import tempfile
import traceback

import psutil

FORK = multiprocessing.get_context("fork")
SECONDS_AN_ATTEMPT = 180


class PlannedError(Exception):
    pass


@contextlib.contextmanager
def apart_from_the_user():
    """With no account, no telemetry and no settings of theirs."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        for name in list(os.environ):
            if name.startswith(("WANDB_", "MLFLOW_", "TRACKIO_", "CALLBACKS_", "SLURM_")):
                del os.environ[name]
        os.environ.update(HOME=home, OMP_NUM_THREADS="1", KERAS_BACKEND="torch")
        os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_ALLOW_FILE_STORE="true")
        os.environ.update(MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true", GLOO_SOCKET_IFNAME="lo")
        os.environ.update(WANDB_ERROR_REPORTING="false", WANDB_SILENT="true", WANDB_CONSOLE="off")
        os.environ.update(WANDB_X_DISABLE_STATS="true", WANDB_X_DISABLE_MACHINE_INFO="true")
        os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_OFFLINE="1", DO_NOT_TRACK="1")
        os.environ.update(WANDB_X_SAVE_REQUIREMENTS="false", WANDB_DISABLE_GIT="true")
        yield


def start(program, output):
    """It ends as a script would, with its exit handlers, but skips the interpreter's teardown."""

    def main():
        file = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(file, 1), os.dup2(file, 2)
        atexit._clear()  # The parent's.
        code = 0
        try:
            program()
        except SystemExit as ending:
            code = ending.code or 0
        except BaseException as error:
            code, sys.last_value = 3 if isinstance(error, PlannedError) else 1, error
            traceback.print_exc()
        atexit._run_exitfuncs()
        sys.stdout.flush(), sys.stderr.flush()
        os._exit(code)

    process = FORK.Process(target=main)
    process.start()
    return process


def wait_for(processes):
    """Returns their exit codes."""
    for process in processes:
        process.join(SECONDS_AN_ATTEMPT)
    if hung := [process for process in processes if process.exitcode is None]:
        for process in hung:
            process.kill()
        raise AssertionError("an attempt hung")
    return [process.exitcode for process in processes]


def kill_this_job():
    """With its own children, such as W&B's service, as a scheduler would."""
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()
    os.kill(os.getpid(), signal.SIGKILL)


def each(work, items, jobs):
    """Yields `work(item)` for each item as it is done, from `jobs` forked processes."""
    taken, running = FORK.Value("i", 0), {}

    def serve(link):
        while True:
            with taken.get_lock():
                index, taken.value = taken.value, taken.value + 1
            if index >= len(items):
                return
            link.send(work(items[index]))

    for _ in range(min(jobs, len(items))):
        ours, theirs = FORK.Pipe(duplex=False)
        running[ours] = FORK.Process(target=serve, args=(theirs,))
        running[ours].start()
        theirs.close()
    while running:
        for link in multiprocessing.connection.wait(list(running)):
            try:
                yield link.recv()
            except EOFError:
                (process := running.pop(link)).join()
                if process.exitcode:
                    sys.exit("The campaign itself has failed.")
