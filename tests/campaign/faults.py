"""Seeded fits with kills, resumes and faults of the backends, against unharmed ones."""

import collections
import contextlib
import gc
import importlib
import io
import math
import multiprocessing
import os
import random
import re
import resource
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from pathlib import Path

import torch

import callbacks
from callbacks.runs import store
from tests.campaign.processes import PlannedError, each
from tests.support.datatables import table_curves
from tests.support.mlflow_server import strict_mlflow
from tests.support.mlflow_store import client, mlflow_curves
from tests.support.regression import assert_same_curves
from tests.support.tensorboard_files import read_scalars, run_folders
from tests.support.wandb_server import WandbServer

STEPS = 120
ENDINGS = ("kill", "kill in the background", "sigterm", "exception")
FAULTS = ("full disk", "raises", "hangs", "slow record")
SECONDS_AN_ATTEMPT = 60
PIPE = []  # For the events, since a full disk does not stop it.


class Unreliable(callbacks.BackendCallback):
    fault = None

    def write_scalars(self, row):
        if self.fault == "raises":
            raise OSError("out of order")
        if self.fault == "hangs":
            threading.Event().wait()


class Saver:
    """Saves as the loop does, and so as if checkpoints had a disk of their own."""

    hooks = None
    disk_is_full = False

    def save(self, path=None, step=1):
        if step:
            state = self.hooks.state_dict()
            allow_files(resource.RLIM_INFINITY)
            torch.save(state, "draft.pt")
            os.replace("draft.pt", "hooks.pt")
            allow_files(0 if self.disk_is_full else resource.RLIM_INFINITY)


def slowly(write):
    return lambda *arguments: time.sleep(0.4) or write(*arguments)


def allow_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def attempt(seed, number, is_harmed):
    """The run's shape depends on the seed alone, and the harm also on the attempt."""
    warnings.simplefilter("ignore")
    shape, harm = random.Random(seed), random.Random(f"{seed} {number}")
    every, accumulate = shape.choice([1, 1, 7, 25]), shape.choice([1, 3])
    save_every, evaluate_every = shape.randint(5, 40), shape.randint(5, 40)
    options = {"every": every, "continue_run": "run", "close_timeout": 3}
    unreliable = Unreliable(close_timeout=0.2)
    suite = [callbacks.TensorBoardCallback(**options), callbacks.DatatableCallback(**options)]
    printed, saver = io.StringIO(), Saver()
    saves_on_a_signal, refused_at = shape.random() < 0.7, shape.randint(1, STEPS)
    if saves_on_a_signal:
        suite.append(callbacks.CheckpointSaver("saved", save_steps=10**9, saver=saver))
    if is_harmed:
        options["close_timeout"] = 6
        suite += [callbacks.WandbCallback(mode="offline", **options)]
        suite += [callbacks.MLflowCallback(f"seed {seed}", **options)]
        suite += [callbacks.StdoutCallback(printed)]
    hooks = saver.hooks = callbacks.CallbackList([*suite, unreliable])
    if os.path.exists("hooks.pt"):
        hooks.load_state_dict(torch.load("hooks.pt", weights_only=True))

    steps = range(hooks.loop.step + 1, STEPS + 1)
    events = collections.defaultdict(list)
    if is_harmed and steps:
        for fault in harm.sample(FAULTS, harm.randint(0, 2)):
            first, last = sorted(harm.choices(steps, k=2))
            events[first].append(fault)
            events[last].append(f"end of {fault}")
        if number == 0 or (number < 4 and harm.random() < 0.6):
            step, ending = harm.choice(steps), harm.choice(ENDINGS)
            if ending == "sigterm" and saves_on_a_signal:
                ending = "pre-emption with a save"
            events[step].append(ending)
    write_record = store.replace_file

    def evaluate_if_due(step):
        if step and step % evaluate_every == 0:
            hooks.on_eval_begin()
            hooks.on_eval_end({"loss": random.Random(f"{seed} evaluation {step}").random()})

    with hooks:
        evaluate_if_due(hooks.loop.step)  # A pre-emption's save comes before its step's.
        for step in steps:
            values = random.Random(f"{seed} step {step}")
            if step == refused_at:
                os.write(PIPE[1], b"refused batch\n" * is_harmed)
            for index in range(accumulate):
                callbacks.log({"tokens": values.randint(1, 99)}, reduce="sum")
                logs = {"loss": torch.tensor(values.random()), "batch_size": values.randint(1, 9)}
                logs |= {"refused": 1} if step == refused_at else {}
                hooks.on_train_batch_end(index, logs, updated=index == accumulate - 1)
            evaluate_if_due(step)
            if step % save_every == 0:
                saver.save()
            for event in events[step]:
                os.write(PIPE[1], f"{event}\n".encode())
                if event.endswith("full disk"):
                    saver.disk_is_full = event == "full disk"
                    allow_files(0 if saver.disk_is_full else resource.RLIM_INFINITY)
                elif event.endswith("slow record"):
                    is_slow = event == "slow record"
                    store.replace_file = slowly(write_record) if is_slow else write_record
                elif event == "pre-emption with a save":
                    os.kill(os.getpid(), harm.choice([signal.SIGTERM, signal.SIGUSR1]))
                elif event == "exception":
                    raise PlannedError
                elif event == "kill in the background":
                    delay = harm.random() / 50
                    threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()
                elif event in ENDINGS:
                    os.kill(os.getpid(), signal.SIGKILL if event == "kill" else signal.SIGTERM)
                else:
                    unreliable.fault = event
            time.sleep(0.002)
    Path("printed.txt").write_text(printed.getvalue())


def guarded_attempt(*arguments):
    try:
        attempt(*arguments)
    except PlannedError:
        sys.exit(3)


def run_to_the_end(seed, is_harmed, counts):
    for number in range(10):
        process = multiprocessing.get_context("fork").Process(
            target=guarded_attempt, args=(seed, number, is_harmed)
        )
        process.start()
        process.join(SECONDS_AN_ATTEMPT)
        if process.exitcode is None:
            process.kill()
            raise AssertionError("an attempt hung")
        assert process.exitcode in (0, 3, 143, -signal.SIGKILL, -signal.SIGTERM), (
            "logging ended the training"
        )
        # Nobody resumes a finished run from an earlier step, which would be a branch.
        if process.exitcode == 0 or is_finished():
            return
        counts["resumes"] += 1
    raise AssertionError("the run never ended")


def is_finished():
    return any('"finished": true' in path.read_text() for path in Path().glob("runs/*/*.json"))


def wandb_curves():
    """On the server, after the command that the last attempt has printed."""
    printed = Path("printed.txt").read_text() if os.path.exists("printed.txt") else ""
    found = re.search("wandb sync .*", printed)  # Or a kill came just before the end.
    command = shlex.split(found[0]) if found else ["wandb", "sync", *Path().glob("wandb/offline-*")]
    with WandbServer() as server:
        login = {"WANDB_BASE_URL": server.url, "WANDB_API_KEY": "0" * 40}
        options = {"env": os.environ | login, "capture_output": True, "timeout": 60}
        done = subprocess.run([sys.executable, "-m", *command], **options)
        assert done.returncode == 0 and len(server.runs) == 1, done.stderr
        return {
            key: server.run.curve(key) for row in server.run.history for key in row if "/" in key
        }


def check_the_services(seed, expected):
    """They keep the points of all attempts, so they may have more, and must lack none."""
    runs = client().search_runs([client().get_experiment_by_name(f"seed {seed}").experiment_id])
    assert len(runs) == 1, "MLflow has several runs"
    for service, curves in (("W&B", wandb_curves()), ("MLflow", mlflow_curves(run=runs[0]))):
        for key, curve in expected.items():
            for step, value in () if service == "MLflow" and "refused" in key else curve:
                theirs = [other for at, other in curves.get(key, ()) if at == step]
                is_there = any(math.isclose(other, value, rel_tol=1e-6) for other in theirs)
                assert is_there, f"{service} has {theirs} for {key} at step {step}, not {value}"


def check_a_damaged_table(seed, whole, counts):
    chance = random.Random(f"{seed} damage")
    path = max(Path().glob("runs/*/scalars-*"))  # The last attempt's, which has no torn end.
    content = bytearray(path.read_bytes())
    at = chance.randrange(len(content))
    if is_cut := os.path.exists("printed.txt") and chance.random() < 0.5 and len(content) > 2000:
        del content[at:]
    else:
        content[at] ^= 1 << chance.randrange(8)
    path.write_bytes(content)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = table_curves()
    counts["cut table" if is_cut else "flipped bit"] += 1
    assert found == whole or any(path.name in str(w.message) for w in caught), "damage went unsaid"


def serve_mlflow(folder, address):
    with strict_mlflow(folder) as (url, _):
        address.send(url)
        threading.Event().wait()


@contextlib.contextmanager
def services():
    """MLflow has a process of its own, so that no fork inherits its threads."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        importlib.import_module("mlflow")
        for name in ("wandb", "datatable", "tensorboard"):
            importlib.import_module(f"callbacks.backends.{name}.writer")
        ours, theirs = multiprocessing.Pipe()
        server = multiprocessing.get_context("fork").Process(
            target=serve_mlflow, args=(f"{home}/mlflow", theirs), daemon=True
        )
        server.start()
        os.environ["MLFLOW_TRACKING_URI"] = ours.recv()
        try:
            yield
        finally:
            server.kill()


def check(seed, counts):
    found = {}
    for is_harmed in (False, True):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            os.chdir(folder)
            tempfile.tempdir = folder  # For what a broken backend leaves.
            try:
                run_to_the_end(seed, is_harmed, counts)
                assert len(run_folders()) == 1, "there are several runs"
                found[is_harmed] = (read_scalars(), table_curves())
                if is_harmed:
                    check_the_services(seed, found[False][1])
                    check_a_damaged_table(seed, found[True][1], counts)
            finally:
                os.chdir("/")
                tempfile.tempdir = None
    assert found[False][0]["train/loss"][-1][0] == STEPS
    for harmed, unharmed in zip(found[True], found[False], strict=True):
        assert_same_curves(harmed, unharmed)


def run_seed(seed):
    """Counts what it has met."""
    PIPE[:], counts = os.pipe(), collections.Counter()
    try:
        check(seed, counts)
    except AssertionError as error:
        counts["failed"] = 1
        print(f"seed {seed}: {error!r:.2000}", flush=True)
    os.write(PIPE[1], b"runs\n")
    return counts + collections.Counter(os.read(PIPE[0], 65536).decode().splitlines())


def run(options):
    """Returns how many fits it has run, how many have failed, and how many there are."""
    (number, count), first = options.shard, options.seed
    with services():
        gc.freeze()
        gc.enable()
        seeds = range(first, first + options.runs)[number - 1 :: count]
        counts = sum(each(run_seed, seeds, options.jobs), collections.Counter())
    met = (f"{name}: {n}" for name, n in sorted(counts.items()) if "end of" not in name)
    print(*met, sep=", ", flush=True)
    return counts["runs"], counts["failed"], options.runs
