"""`Goodput`, against times worked out by hand, and across real kills."""

import contextlib
import io
import json
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest

import callbacks
from callbacks.cli.main import main
from callbacks.monitors import goodput
from callbacks.testing import FakeClock
from tests.support.loops import Memory, run_script, running_fit


class Attempt(NamedTuple):
    steps: int
    ending: str = "kill"  # Or "error", or "end".
    goes_back: int = 0  # By so many checkpoints from the newest.
    down: float = 0
    startup: float = 0
    warm_up: float = 0


class Job:
    """Trains by a clock that it moves itself, and keeps its own account of every second."""

    def __init__(self, monkeypatch, clock, save_every, announces=True, seconds=lambda step: 1):
        self.clock, self.began, self.folder = clock, None, Path(tempfile.mkdtemp(dir="."), "runs")
        self.save_every, self.announces, self.seconds = save_every, announces, seconds
        self.checkpoints, self.kept, self.lost, self.trained = [], [], Counter(), 0
        self.stream, self.memory = io.StringIO(), None
        monkeypatch.setattr(goodput, "_process_age", lambda: clock.now - self.process_start)

    def lose(self, cause, seconds):
        self.clock.advance(seconds)
        self.lost[cause] += seconds * (self.began is not None)

    def run(self, attempt, with_state=True):
        self.lose("down", attempt.down)
        self.process_start = self.clock.now
        self.lose("startup", attempt.startup)
        self.began = self.clock.now if self.began is None else self.began
        older = (
            self.checkpoints[: len(self.checkpoints) - attempt.goes_back] or self.checkpoints[:1]
        )
        state, kept = older[-1] if older else (None, [])
        self.lost["repeated"] += sum(self.kept) - sum(kept)
        self.kept, self.memory = list(kept), Memory(continue_run="run")
        tables = callbacks.DatatableCallback(self.folder, continue_run="run")
        suite = [tables, self.memory, callbacks.StdoutCallback(self.stream), callbacks.Goodput(10)]
        hooks = callbacks.CallbackList(suite, step=len(kept))
        if state and with_state:
            hooks.load_state_dict(json.loads(state))
        with contextlib.suppress(ZeroDivisionError), hooks:
            self.train(hooks, attempt)
            if attempt.ending == "kill":
                running_fit(hooks).pipeline.flush()
                shutil.copytree(self.folder, self.folder.with_name("at the kill"))
            if attempt.ending != "end":
                raise ZeroDivisionError
        if attempt.ending == "kill":  # Nothing that it wrote as it closed is left.
            shutil.rmtree(self.folder)
            self.folder.with_name("at the kill").rename(self.folder)
        return callbacks.read_run(self.folder).goodput

    def train(self, hooks, attempt):
        waits = 0  # After a save, the wait for data cannot be told from it.
        for index in range(attempt.steps):
            step = len(self.kept) + 1
            if self.announces:
                self.lose("data", waits)
                hooks.on_train_batch_begin(index)
            self.lose("startup", attempt.warm_up * (index == 0))
            self.clock.advance(self.seconds(step))
            hooks.on_train_batch_end(index, {"loss": 1 / step})
            self.kept.append(self.seconds(step))
            self.trained += 1
            if step % 7 == 0:
                hooks.on_eval_begin()
                self.lose("eval", 3)
                hooks.on_eval_end()
            waits = 0.25 if step % self.save_every else 0
            if not waits:
                self.checkpoints.append((json.dumps(hooks.state_dict()), list(self.kept)))
                self.lose("saving", 2)


@pytest.fixture
def clock(monkeypatch):
    """With it, the record is written at each pass of the background thread."""
    monkeypatch.setattr(goodput, "_FEWEST_SECONDS", 0)
    monkeypatch.setattr(goodput, "_SHARE_AT_RISK", 0)
    with FakeClock(1000) as clock:
        yield clock


@pytest.mark.parametrize("seed", range(20))
def test_the_causes_and_the_kept_time_add_up_to_the_wall_time(monkeypatch, clock, warned, seed):
    draw = random.Random(seed)
    endings, every = draw.choices(["kill", "error"], k=4), draw.randint(2, 6)
    attempts = [
        Attempt(
            draw.choice([0, 1, 2, 5, 9, 12]),
            ending,
            draw.randint(0, 2),
            *draw.choices([0, 0.25, 90], k=2),
        )
        for ending in endings
    ]
    job = Job(monkeypatch, clock, every, seconds=lambda step: 1 + step / 8)
    for restarts, attempt in enumerate(attempts):
        report = job.run(attempt)
        assert report.wall_seconds == pytest.approx(clock.now - job.began)
        assert report.wall_seconds == report.kept_seconds + sum(report.lost_seconds.values())
        assert report.kept_seconds == pytest.approx(sum(job.kept))
        assert +Counter(report.lost_seconds) == pytest.approx(+job.lost)
        assert (report.restarts, report.repeated_steps) == (restarts, job.trained - len(job.kept))
    assert all("do not show the training" in message for message in warned())


def test_four_attempts_train_108_steps_to_keep_60(monkeypatch, clock, capsys):
    job = Job(monkeypatch, clock, save_every=20)
    for steps in (36, 16, 36):
        job.run(Attempt(steps, down=30, startup=10, warm_up=5))
    report = job.run(Attempt(20, "end", down=30, startup=10, warm_up=5))
    lost = {"down": 90, "startup": 50, "repeated": 48, "saving": 6, "eval": 51, "data": 25.5}
    assert (report.lost_seconds, report.kept_seconds, report.fraction) == (lost, 60, 60 / 330.5)
    # Each of three failures loses half an interval, and each save takes two steps' time.
    assert report.best_interval == min(range(1, 61), key=lambda n: 3 * n / 2 + 2 * 60 / n) == 9
    sentence = (
        "Goodput: 18% of 5m30s went into steps that were kept, with 3 restarts and 48 repeated "
        "steps. Lost: 1m30s down, 51s evaluating, 50s starting up, 48s on repeated steps, 26s "
        "waiting for data, 6.0s saving. A checkpoint every 9 steps would have lost the least."
    )
    assert sentence in job.stream.getvalue()
    main(["show", str(job.folder)])
    assert sentence in " ".join(capsys.readouterr().out.split())
    curves = job.memory.curves
    assert curves["goodput/restarts"] == [(42, 3), (50, 3), (60, 3)]
    assert curves["goodput/repeated_steps"][-1] == (60, 48)
    assert curves["goodput/down_seconds"][-1] == (60, 90)


def test_a_loop_that_announces_no_batch_has_no_figure_for_data(monkeypatch, clock):
    job = Job(monkeypatch, clock, save_every=3, announces=False)
    report = job.run(Attempt(5, "end"))
    assert report.lost_seconds == {"down": 0, "startup": 0, "repeated": 0, "saving": 2}
    assert (report.kept_seconds, report.best_interval) == (5, None)
    assert not {"goodput/data_seconds", "goodput/eval_seconds"} & job.memory.curves.keys()


def test_a_run_that_is_continued_by_its_name_alone(monkeypatch, clock):
    job = Job(monkeypatch, clock, save_every=4)
    job.run(Attempt(6))
    report = job.run(Attempt(2, "end", down=9), with_state=False)
    assert (report.kept_seconds, report.repeated_steps, report.restarts) == (6, 2, 1)
    assert report.wall_seconds == clock.now - job.began


def test_without_the_record_the_cause_is_not_guessed(monkeypatch, clock, warned):
    job = Job(monkeypatch, clock, save_every=4)
    job.run(Attempt(6))
    shutil.rmtree(job.folder)
    report = job.run(Attempt(2, "end", down=9, startup=1))
    assert (report.kept_seconds, report.wall_seconds) == (6, clock.now - job.began)
    assert (report.repeated_steps, report.best_interval) == (None, None)
    assert report.lost_seconds.keys() == {"unknown", "startup", "data"}
    assert "goodput/down_seconds" not in job.memory.curves
    assert ["was not found" in message for message in warned()] == [True]


def test_a_second_fit_is_no_restart_and_a_branch_starts_anew(clock, warned):
    def fit(state, steps):
        hooks = callbacks.CallbackList(suite)
        if state:
            hooks.load_state_dict(state)
        with hooks:
            for index in range(steps):
                clock.advance(1)
                hooks.on_train_batch_end(index)
            return hooks.state_dict()

    suite = [callbacks.TensorBoardCallback("runs", "run"), callbacks.Goodput()]
    fit(state := fit(None, 3), 4)
    report = callbacks.read_run("runs/run").goodput
    assert (report.restarts, report.wall_seconds, report.fraction) == (0, 7, 1)
    fit(state, 2)
    assert str(callbacks.read_run("runs/run-2").goodput).startswith(
        "Goodput: 100% of 2.0s since step 3"
    )
    warned()


KILLED = """
    import json, os, signal, sys, time
    from pathlib import Path
    import callbacks

    last, saved = int(sys.argv[1]), Path("state.json")
    hooks = callbacks.CallbackList([callbacks.DatatableCallback(name="run"), callbacks.Goodput()])
    if saved.exists():
        hooks.load_state_dict(json.loads(saved.read_text()))
    with hooks:
        for step in range(hooks.loop.step + 1, last + 1):
            hooks.on_train_batch_begin(step)
            time.sleep(0.01)
            hooks.on_train_batch_end(step, {"loss": 1 / step})
            if step % 20 == 0:
                saved.write_text(json.dumps(hooks.state_dict()))
        # It hangs, and is killed once the background has noted how far it came.
        for _ in range(1200 if last < 60 else 0):
            notes = json.loads(Path("runs/run/tables.json").read_text())["notes"]
            if notes.get("goodput", {"marks": [[0]]})["marks"][-1][0] == last:
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(0.05)
"""


def test_real_kills_leave_what_each_attempt_did_after_its_last_checkpoint():
    began = time.time()
    codes = [run_script(KILLED, str(last), check=False).returncode for last in (36, 37, 55, 60)]
    report = callbacks.read_run("runs/run").goodput
    assert codes == [-signal.SIGKILL] * 3 + [0]
    assert (report.restarts, report.repeated_steps) == (3, 16 + 17 + 15)
    assert report.kept_seconds >= 0.6
    assert report.lost_seconds["repeated"] >= 0.48
    assert report.lost_seconds["down"] + report.lost_seconds["startup"] > 0
    times = callbacks.read_run("runs/run").scalars("train/loss")["time"].to_pylist()
    assert times[-1] - times[0] < report.wall_seconds < time.time() - began
    assert 1 <= report.best_interval <= 60


def test_lightnings_own_checkpoint_carries_it(monkeypatch, clock):
    lightning, torch = map(pytest.importorskip, ("lightning.pytorch", "torch"))
    from tests.support.hosts import QUIET

    class Module(lightning.LightningModule):
        def __init__(self, crashes_at):
            super().__init__()
            self.weight, self.crashes_at = torch.nn.Parameter(torch.ones(())), crashes_at

        def training_step(self, batch):
            clock.advance(1)
            return self.weight * batch.sum() * (1 / (self.global_step != self.crashes_at))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(crashes_at, path=None):
        saver = lightning.callbacks.ModelCheckpoint(".", "last")
        suite = [callbacks.DatatableCallback(), callbacks.Goodput(), saver]
        trainer = lightning.Trainer(
            max_epochs=2, callbacks=suite, **QUIET | {"enable_checkpointing": True}
        )
        trainer.fit(Module(crashes_at), torch.utils.data.DataLoader(torch.ones(4)), ckpt_path=path)

    monkeypatch.setattr(goodput, "_process_age", lambda: 3)
    with pytest.raises(ZeroDivisionError):
        fit(6)
    clock.advance(10)
    fit(None, "last.ckpt")
    report = callbacks.read_run("runs").goodput
    assert (report.kept_seconds, report.repeated_steps, report.restarts) == (8, 2, 1)
    assert report.lost_seconds == {"down": 7, "startup": 3, "repeated": 3, "data": 0}
