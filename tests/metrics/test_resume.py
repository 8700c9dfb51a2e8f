"""Real crashes and signals: no gap before a checkpoint, and no stale tail after it."""

import os
import signal
from pathlib import Path

import pytest

import callbacks
from tests.support.datatables import table_curves
from tests.support.loops import eventually, run_script, script
from tests.support.tensorboard_files import read_scalars, read_status, serving
from tests.support.wandb_files import wandb_run
from tests.support.warm import WarmProcess

CRASHES = """
import os, resource, sys, torch, callbacks
from tests.support.loops import evaluate

attempt, every, fault = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
suite = [kind(every=every) for kind in (callbacks.TensorBoardCallback, callbacks.DatatableCallback)]
suite += [callbacks.WandbCallback(mode="offline", every=every)] * (fault == "none")
if fault == "none":  # However slow a backend is, the checkpoint finds its first rows written.
    callbacks.metrics.metrics_pipeline._SECONDS_AT_A_CHECKPOINT = 60
hooks = callbacks.CallbackList(suite)
if attempt == 2:
    hooks.load_state_dict(torch.load("hooks.pt", weights_only=True))

def allow_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

with hooks:
    for step in range(hooks.loop.step + 1, 151):
        if (attempt, step) == (1, 50) and fault != "none":
            allow_files(0)
        loss = 900 if step == 95 else -5 if (attempt, step) == (1, 120) else step
        hooks.on_train_batch_end(0, {"loss": loss})
        if (attempt, step) in ((1, 100), (1, 125), (2, 150)):
            evaluate(hooks, result={"acc": step})
        if (attempt, step) == (1, 100):
            state = hooks.state_dict()
            allow_files(resource.RLIM_INFINITY)
            torch.save(state, "hooks.pt")
            if fault == "at once":
                os._exit(0)
        if (attempt, step) == (1, 130):
            hooks._hooks.fit.pipeline.flush(closes_windows=False)
            os._exit(0)
"""


@pytest.mark.parametrize("fault", ["none", "at once", "recovered"])
@pytest.mark.parametrize("every", [1, 30])
def test_a_resumed_run_has_each_step_once(every, fault):
    for attempt in "12":
        run_script(CRASHES, attempt, str(every), fault)
    losses = [900 if step == 95 else step for step in range(1, 151)]
    windows = {end: losses[end - every : end] for end in range(every, 151, every)}
    for curves in (read_scalars(), table_curves()):
        assert curves["train/loss"] == [
            (end, pytest.approx(sum(window) / every)) for end, window in windows.items()
        ]
        assert curves["eval/acc"] == [(100, 100), (150, 150)]
        assert every == 1 or curves["max/train/loss"][3] == (120, 900)
    if fault == "none":
        run = wandb_run()
        assert {row["attempt"] for row in run.history if row["step"] > 130} == {2}
        early = [step for step, _ in run.curves["train/loss"] if step <= 100]
        assert early == [end for end in windows if end <= 100]
        assert (run.summary["max/train/loss"], run.summary["min/train/loss"]) == (900, 1)


def test_the_default_loader_shows_no_stale_tail_and_the_replaced_steps_are_kept():
    for attempt in "12":
        run_script(CRASHES, attempt, "1", "none")
    (folder,) = Path("runs").iterdir()
    expected = [(100, 100), (150, 150)]
    with serving(["--logdir=runs"], "rust") as board:
        assert board.wait_for(lambda: board.curve(folder.name, "eval/acc"), expected) == expected
    (aside,) = folder.glob("replaced-steps.*")
    Path("aside").mkdir()
    aside.rename("aside/events.out.tfevents.1")
    assert [step for step, _ in read_scalars("aside")["train/loss"]] == [*range(101, 131)]


KILLED_IN_THE_DRAIN = """
import os, pathlib, sys, torch, callbacks
from tests.support.loops import eventually

def events():
    return pathlib.Path("runs").glob("*/events.*")

class Dies(callbacks.BackendCallback):
    def write_scalars(self, row):
        pass

    def close(self, error):
        if sys.argv[1] == "1":
            eventually(lambda: any(b"session_end_info" in file.read_bytes() for file in events()))
            os._exit(0)

hooks = callbacks.CallbackList([callbacks.TensorBoardCallback(), Dies()])
if sys.argv[1] == "2":
    hooks.load_state_dict(torch.load("hooks.pt"))
with hooks:
    for step in range(hooks.loop.step + 1, 6):
        hooks.on_train_batch_end(0, {"loss": step})
        if step == 3:
            torch.save(hooks.state_dict(), "hooks.pt")
"""


def test_a_run_killed_in_its_final_drain_is_resumed_and_not_branched():
    for attempt in "12":
        run_script(KILLED_IN_THE_DRAIN, attempt)
    assert len(list(Path("runs").iterdir())) == 1
    assert read_scalars()["train/loss"] == [(step, step) for step in range(1, 6)]


PREEMPTED = """
import itertools, signal, sys, time, torch, lightning, callbacks
from pathlib import Path

host, handler = sys.argv[1:]

def own_handler(*_):
    Path("handled").touch()
    if host == "loop":
        sys.exit(0) if handler == "exits" else hooks.loop.request_stop()

if handler != "none":
    signal.signal(signal.SIGTERM, own_handler)

class Counts(callbacks.Callback):
    def on_update(self):
        self.loop.step == 5 and Path("ready").touch()

    def on_train_end(self, logs=None):
        Path("last").write_text(str(self.loop.step))

    on_failure = on_train_end

suite = [Counts(), callbacks.TensorBoardCallback(), callbacks.DatatableCallback()]
suite += [callbacks.WandbCallback(mode="offline", every=1), callbacks.StdoutCallback()]
if host == "loop":
    hooks = callbacks.CallbackList(suite)
    while not hooks.loop.stop_requested:
        hooks.on_train_batch_end(0, {"loss": 1})
        time.sleep(0.05)
    hooks.on_train_end()
else:
    model = callbacks.Model(net := torch.nn.Linear(1, 1))
    model.prepare(torch.optim.SGD(net.parameters(), 0), torch.nn.MSELoss())
    model.fit(itertools.repeat((torch.ones(1, 1), torch.ones(1, 1))), callbacks=suite)
"""


@pytest.mark.parametrize(
    ("host", "handler", "code"),
    [("loop", "none", 143), ("loop", "exits", 0), ("loop", "stops", 0), ("lightning", "own", 143)],
)
def test_sigterm_delivers_everything_and_marks_the_run_preempted(host, handler, code):
    process = WarmProcess([*script(PREEMPTED)[1:], host, handler])
    try:
        eventually(Path("ready").exists, 120)
        os.kill(process.pid, signal.SIGTERM)
        printed = process.communicate(timeout=100)[0]
    finally:
        process.kill()
    steps = [*range(1, int(Path("last").read_text()) + 1)]
    for curves in (read_scalars(), table_curves(), wandb_run().curves):
        assert [step for step, _ in curves["train/loss"]] == steps
    assert (process.returncode, Path("handled").exists()) == (code, handler != "none")
    assert (callbacks.read_run("runs").status, wandb_run().exit_code) == ("preempted", 143)
    assert (read_status(), "was pre-empted" in printed) == ("failure", True)


def test_the_handler_is_put_back():
    before = signal.getsignal(signal.SIGTERM)
    with callbacks.CallbackList(callbacks.DatatableCallback()):
        assert signal.getsignal(signal.SIGTERM) is not before
    assert signal.getsignal(signal.SIGTERM) is before


def test_steps_that_a_resumed_run_lacks_are_reported(warned):
    def fit(state, steps):
        hooks, states = callbacks.CallbackList(callbacks.DatatableCallback()), {}
        if state:
            hooks.load_state_dict(state)
        with pytest.raises(ZeroDivisionError), hooks:
            for _ in range(steps):
                hooks.on_train_batch_end(0, {"loss": 1})
                states[hooks.loop.step] = hooks.state_dict()
            raise ZeroDivisionError
        return states

    states = fit(None, 8)
    fit(states[2], 2)
    assert warned() == []
    fit(states[6], 1)
    assert ["steps 3 to 6 do not show the training" in text for text in warned()] == [True]
    Path("runs").rename("elsewhere")
    fit(states[6], 1)
    assert ["lacks the steps up to 6" in text for text in warned()] == [True]
