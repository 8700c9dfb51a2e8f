"""The fault campaign: seeded runs with kills, resumes and backend faults, against unharmed ones.

Each attempt is a real process, forked from this one so that it need not import torch again.
"""

import argparse
import collections
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
import threading
import time
import warnings
from pathlib import Path

import torch

import callbacks
from tests.support.datatables import table_curves
from tests.support.regression import assert_same_curves
from tests.support.tensorboard_files import read_scalars, run_folders

STEPS = 120
ENDINGS = ("kill", "kill in the background", "sigterm", "exception")
FAULTS = ("full disk", "raises", "hangs")
SECONDS_AN_ATTEMPT = 60


class Unreliable(callbacks.BackendCallback):
    fault = None

    def write_scalars(self, row):
        if self.fault == "raises":
            raise OSError("out of order")
        if self.fault == "hangs":
            threading.Event().wait()


class PlannedError(Exception):
    pass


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
    hooks = callbacks.CallbackList([*suite, unreliable])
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
            # An orderly end at a checkpoint's own step rightly splits the open window in two.
            splits = every > 1 and step % save_every == 0 and "kill" not in ending
            events[step].append("kill" if splits else ending)
    disk_is_full = False
    with hooks:
        for step in steps:
            values = random.Random(f"{seed} step {step}")
            for index in range(accumulate):
                callbacks.log({"tokens": values.randint(1, 99)}, reduce="sum")
                logs = {"loss": torch.tensor(values.random()), "batch_size": values.randint(1, 9)}
                hooks.on_train_batch_end(index, logs, updated=index == accumulate - 1)
            if step % evaluate_every == 0:
                hooks.on_eval_begin()
                hooks.on_eval_end({"loss": values.random()})
            if step % save_every == 0:
                state = hooks.state_dict()
                allow_files(resource.RLIM_INFINITY)  # As if checkpoints had a disk of their own.
                torch.save(state, "draft.pt")
                os.replace("draft.pt", "hooks.pt")
                allow_files(0 if disk_is_full else resource.RLIM_INFINITY)
            for event in events[step]:
                os.write(LOG, f"{event}\n".encode())
                if event.endswith("full disk"):
                    disk_is_full = event == "full disk"
                    allow_files(0 if disk_is_full else resource.RLIM_INFINITY)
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
        assert process.exitcode in (0, 3, 143, -signal.SIGKILL), "logging ended the training"
        # A late kill may come after the run was delivered, and nobody resumes a finished run.
        if process.exitcode == 0 or is_finished():
            return
        counts["resumes"] += 1
    raise AssertionError("the run never ended")


def is_finished():
    return any('"finished": true' in path.read_text() for path in Path().glob("runs/*/*.json"))


def check(seed, counts):
    found = {}
    for is_harmed in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            tempfile.tempdir = folder  # For what a broken backend leaves.
            try:
                run_to_the_end(seed, is_harmed, counts)
                assert len(run_folders()) == 1, "there are several runs"
                found[is_harmed] = (read_scalars(), table_curves())
            finally:
                os.chdir("/")
                tempfile.tempdir = None
    assert found[False][0]["train/loss"][-1][0] == STEPS
    for harmed, unharmed in zip(found[True], found[False], strict=True):
        assert_same_curves(harmed, unharmed)


EVENTS, LOG = os.pipe()  # A pipe, since a full disk does not stop it.


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.campaign", description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    options, counts, failed = parser.parse_args(), collections.Counter(), []
    import callbacks.backends.datatable.writer
    import callbacks.backends.tensorboard.writer  # noqa: F401

    os.set_blocking(EVENTS, False)
    for seed in range(options.first_seed, options.first_seed + options.runs):
        try:
            check(seed, counts)
        except AssertionError as error:
            failed.append(seed)
            print(f"seed {seed}: {error!r:.2000}", flush=True)
        os.write(LOG, b"runs\n")
        counts.update(os.read(EVENTS, 65536).decode().splitlines())
    print(*(f"{name}: {n}" for name, n in sorted(counts.items()) if "end of" not in name), sep="\n")
    print(f"failed: {len(failed)}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
