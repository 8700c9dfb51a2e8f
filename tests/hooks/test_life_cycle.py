"""Any order of begin, step, evaluate, save, load, copy, fail and end, against a plain model."""

import copy
import pickle
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import callbacks
from tests.support.datatables import table_curves
from tests.support.loops import evaluate

PLACES = ("on_train_batch_begin", "on_gradients", "on_update", "on_train_batch_end")
# What to do in which hook. It is no attribute, so that the callbacks can be pickled.
ERRANDS = {}


class Errands(callbacks.Callback):
    def _doing(name):
        return lambda self, *_: ERRANDS.pop(name, lambda: None)()

    on_train_batch_begin, on_gradients = _doing(PLACES[0]), _doing(PLACES[1])
    on_update, on_train_batch_end = _doing(PLACES[2]), _doing(PLACES[3])
    on_eval_batch_end = _doing("on_eval_batch_end")


@dataclass(eq=False)
class Run:
    points: dict = field(default_factory=dict)
    evaluations: list = field(default_factory=list)
    step: int = 0
    ended_at: int | None = None
    finished: bool = False


@dataclass(eq=False)
class Checkpoint:
    run: Run
    step: int
    window: list
    state: object


def training(machine):
    return machine.run is not None


def idle(machine):
    return machine.run is None


class LifeCycle(RuleBasedStateMachine):
    @initialize(every=st.sampled_from([1, 3]))
    def set_up(self, every):
        self.folder, self.every = Path(tempfile.mkdtemp()), every
        self.runs, self.checkpoints, self.count = [], [], 0
        self.run = None
        self.new_process()

    def new_process(self):
        tables = callbacks.DatatableCallback(self.folder, "r", every=self.every, strict=True)
        self.hooks = callbacks.CallbackList([tables, Errands()])
        self.last = self.loaded = None

    def new_run(self):
        self.runs.append(Run())
        return self.runs[-1]

    def number(self):
        self.count += 1
        return float(self.count**2 % 97)

    def write_window(self):
        if self.window:
            self.run.points[self.step] = sum(self.window) / len(self.window)
        self.window = []

    @precondition(idle)
    @rule()
    def begin(self):
        self.hooks.on_train_begin()
        saved, self.loaded = self.loaded, None
        self.step, self.window = saved.step if saved else 0, []
        if not self.step or (saved.run.finished and self.step < saved.run.step):
            is_baseline = not self.step and self.last and self.last.ended_at is None
            self.run = self.last if is_baseline and not self.last.step else self.new_run()
            return
        self.run = run = saved.run
        self.window = list(saved.window)
        whole = self.step - bool(self.window)  # A window that was open there is written again.
        run.points = {step: value for step, value in run.points.items() if step <= whole}
        run.evaluations = [point for point in run.evaluations if point[0] <= self.step]
        self.checkpoints = [c for c in self.checkpoints if c.run is not run or c.step <= self.step]

    @precondition(training)
    @rule(
        steps=st.integers(1, 4),
        place=st.sampled_from([None, *PLACES]),
        another_list=st.booleans(),
        twice=st.booleans(),
    )
    def train(self, steps, place, another_list, twice):
        for _ in range(steps):
            first, second, hooks = self.number(), self.number(), self.hooks
            at = self.step + (place in PLACES[2:])
            ERRANDS[place] = lambda at=at: self.evaluate(self.run, at, another_list, twice)
            hooks.on_train_batch_begin(0)
            callbacks.log({"x": first})
            hooks.on_gradients()
            callbacks.log({"x": second})
            hooks.on_train_batch_end(0, {"batch_size": 2})
            self.step += 1
            self.window.append((first + second) / 2)
            if self.step % self.every == 0:
                self.write_window()
        assert self.hooks.loop.step == self.step

    def evaluate(self, run, step, another_list=False, twice=False):
        if twice:
            ERRANDS["on_eval_batch_end"] = lambda: self.evaluate(run, step, not another_list)
        hooks = callbacks.CallbackList(list(self.hooks)) if another_list else self.hooks
        evaluate(hooks, [{"x": step}, {"x": step + 1}])  # The same weights give the same result.
        run.evaluations = sorted({*run.evaluations, (step, step + 0.5)})

    @precondition(training)
    @rule(another_list=st.booleans(), twice=st.booleans())
    def evaluate_between_steps(self, another_list, twice):
        self.evaluate(self.run, self.step, another_list, twice)

    @precondition(lambda self: idle(self) and not (self.loaded and self.last))
    @rule()
    def evaluate_outside_a_fit(self):
        saved = self.loaded
        if saved and saved.step and saved.step < saved.run.step:
            self.last = self.new_run()
            self.last.step = saved.step
        else:
            self.last = saved.run if saved else self.last or self.new_run()
        self.evaluate(self.last, self.last.step)

    @precondition(training)
    @rule(as_a_copy=st.booleans())
    def save(self, as_a_copy):
        state = pickle.dumps(self.hooks) if as_a_copy else copy.deepcopy(self.hooks.state_dict())
        self.checkpoints.append(Checkpoint(self.run, self.step, list(self.window), state))

    @precondition(lambda self: idle(self) and self.checkpoints)
    @rule(data=st.data(), same_callbacks=st.booleans())
    def load(self, data, same_callbacks):
        saved = self.checkpoints[data.draw(st.integers(0, len(self.checkpoints) - 1))]
        if isinstance(saved.state, bytes):
            self.hooks, self.last = pickle.loads(saved.state), saved.run
        else:
            if not same_callbacks:
                self.new_process()
            self.hooks.load_state_dict(saved.state)
        self.loaded = saved

    @precondition(idle)
    @rule(pickled=st.booleans())
    def copy(self, pickled):
        self.hooks = (
            pickle.loads(pickle.dumps(self.hooks)) if pickled else copy.deepcopy(self.hooks)
        )

    @precondition(training)
    @rule(how=st.sampled_from(["end", "fail", "fail", "fail in an evaluation"]))
    def end(self, how):
        if how == "fail in an evaluation":
            self.hooks.on_eval_batch_end(0, {"x": -1})
        self.hooks.on_train_end() if how == "end" else self.hooks.on_failure(RuntimeError())
        self.write_window()
        self.run.step = self.run.ended_at = self.step
        self.run.finished = how == "end"
        self.last, self.run = self.run, None
        self.check()

    def check(self):
        names = ["r", *(f"r-{n}" for n in range(2, len(self.runs) + 1))][: len(self.runs)]
        assert {path.name for path in self.folder.iterdir()} == set(names)
        for name, run in zip(names, self.runs, strict=True):
            curves = table_curves(self.folder / name)
            expected = [(step, pytest.approx(value)) for step, value in sorted(run.points.items())]
            assert curves.get("train/x", []) == expected
            assert sorted(curves.get("eval/x", [])) == sorted(run.evaluations)

    def teardown(self):
        ERRANDS.clear()
        if hasattr(self, "folder"):
            self.end("end") if training(self) else self.check()
            shutil.rmtree(self.folder)


TestLifeCycle = LifeCycle.TestCase
TestLifeCycle.settings = settings(max_examples=60, stateful_step_count=30)
