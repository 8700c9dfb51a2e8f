"""Jobs that share a folder, or are killed in a save, leave each checkpoint whole and their own."""

import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import callbacks
from callbacks import CheckpointSaver
from tests.support.loops import eventually, fit_with_losses, script
from tests.support.regression import new_net
from tests.support.warm import WarmProcess, run_warm

JOB = """
import os, sys, time, torch, callbacks
from pathlib import Path

job, kind = int(sys.argv[1]), sys.argv[2]
net = torch.nn.Linear(64, 64)
torch.nn.init.constant_(net.weight, job)

class Own:
    def save(self, path, step):
        torch.save({"model": net.state_dict()}, f"{path}.pt")

class InStep:
    def before_save(self, step):
        Path(f"ready-{job}-{step}").touch()
        while not Path(f"ready-{1 - job}-{step}").exists():
            time.sleep(0.0005)

    def after_save(self, step):
        print(saver.last_path)

own = Own() if kind == "own" else None
saver = callbacks.CheckpointSaver("saved", save_steps=1, listeners=[InStep()], saver=own)
with callbacks.CallbackList(saver, model=net) as hooks:
    for index in range(20):
        hooks.on_train_batch_end(index)
"""


@pytest.mark.parametrize("kind", ["plain", "own"])
def test_two_jobs_that_save_at_the_same_time_each_have_their_own(kind):
    command = script(JOB)[1:]
    jobs = [WarmProcess([*command, job, kind]) for job in range(2)]
    for job, (printed, errors) in enumerate([job.communicate(200) for job in jobs]):
        found = [torch.load(path)["model"]["weight"].unique().item() for path in printed.split()]
        assert (found, errors) == ([job] * 21, "")
    indexes = [path.read_text() for path in Path("saved").glob("*.index.json")]
    assert [index.count('"step"') for index in indexes] == [21, 21]
    assert len(os.listdir("saved")) == 44


RUNNING = """
import time, torch, callbacks
from pathlib import Path

saver = callbacks.CheckpointSaver("saved", save_steps=1)
with callbacks.CallbackList(saver, model=torch.nn.Linear(1, 1)) as hooks:
    hooks.on_train_batch_end(0)
    Path("ready").touch()
    time.sleep(200)
"""


def resume_for_a_step(state, **options):
    saver = CheckpointSaver("saved", save_steps=1, keep_last=1, **options)
    hooks = callbacks.CallbackList(saver, model=new_net())
    hooks.load_state_dict(state)
    with hooks:
        hooks.on_train_batch_end(0)
    return sorted(name for name in os.listdir("saved") if not name.endswith("index.json"))


def test_a_job_that_starts_from_a_running_ones_checkpoint_leaves_its_files_alone():
    running = WarmProcess(script(RUNNING)[1:])
    try:
        eventually(Path("ready").exists, 120)
        names = resume_for_a_step(torch.load(CheckpointSaver.latest("saved"))["callbacks"])
    finally:
        os.kill(running.pid, signal.SIGKILL)
        running.communicate(60)
    assert names[-3:] == ["model.ckpt-0", "model.ckpt-1", "model.ckpt-2"]


KILLED = """
import os, signal, torch, callbacks
from pathlib import Path

class Own:
    def save(self, path, step):
        Path(path).write_text("half")
        if step == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        torch.save(hooks.state_dict(), path)

hooks = callbacks.CallbackList(callbacks.CheckpointSaver("saved", save_steps=1, saver=Own()))
for index in range(2):
    hooks.on_train_batch_end(index)
"""


def test_latest_never_gives_the_half_that_a_kill_leaves_and_the_resumed_fit_removes_it():
    own = SimpleNamespace(save=lambda path, step: Path(path).write_text("whole"))
    fit_with_losses([1, 2], CheckpointSaver("saved", save_steps=1, keep_last=1, saver=own))
    Path("saved/model.ckpt-2").unlink()  # That fit's index still lists the name.
    assert run_warm(script(KILLED)[1:]).returncode == -signal.SIGKILL
    assert Path("saved/model.ckpt-2").read_text() == "half"
    assert (latest := CheckpointSaver.latest("saved")).name == "model.ckpt-1"
    assert resume_for_a_step(torch.load(latest), saver=own) == ["model.ckpt-2"]
    assert CheckpointSaver.latest("saved").read_text() == "whole"


def test_a_saver_that_repeats_a_step_keeps_the_earlier_checkpoint_until_it_is_done():
    def save(path, step):
        seen.append(CheckpointSaver.latest("saved"))
        Path(path).write_text("whole")

    seen, own = [], SimpleNamespace(save=save)
    saver = CheckpointSaver("saved", save_steps=1, keep_last=1, saver=own)
    with pytest.raises(ZeroDivisionError), callbacks.CallbackList(saver) as hooks:
        hooks.on_train_batch_end(0)
        state = hooks.state_dict()
        hooks.on_train_batch_end(1)
        raise ZeroDivisionError
    assert resume_for_a_step(state, saver=own) == ["model.ckpt-2-v1"]
    assert seen[-1].name == "model.ckpt-2"
