"""Adding a monitor, a second copy of one or another logger changes no curve and adds no warning."""

import itertools
import math
import re
from collections import Counter
from typing import NamedTuple

import pytest
import torch
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import callbacks
from tests.support.hosts import HOSTS, QUIET, Lightning
from tests.support.loops import Memory, eventually, fit_with_logs, fit_with_losses
from tests.support.regression import batches, loader, new_net
from tests.support.tensorboard_files import read_scalars

# Their values differ from run to run, and the system's samples come at any step.
TIMED = ("time/", "goodput/", "global_step/sec", "_per_sec", "seconds_left", "runtime", "_time")
UNPLACED = "system/"
NUMBERED = re.compile(r"_\d+(?=/)")  # Keras numbers each new model's layers.
FOLDERS = map("folder-{}".format, itertools.count())
MONITORS = {
    "StepCounter": callbacks.StepCounter,
    "TimeBudget": callbacks.TimeBudget,
    "Goodput": callbacks.Goodput,
    "SystemMonitor": lambda every: callbacks.SystemMonitor(),
    "WeightSummary": callbacks.WeightSummary,
    "Alerts": lambda every: callbacks.Alerts(),
    "FailureReport": callbacks.FailureReport,
    "RunInfo": lambda every: callbacks.RunInfo(),
    "SummarySaver": lambda every: callbacks.SummarySaver(lambda: {"summary": 1}, every),
    "EpisodeSummarySaver": lambda every: callbacks.EpisodeSummarySaver(lambda: {"summary": 1}),
    "FeatureImportance": lambda every: callbacks.FeatureImportance(lambda: ("a", [1], [2]), every),
    "CheckpointSaver": lambda every: callbacks.CheckpointSaver(next(FOLDERS), save_steps=every),
    "logger": lambda every: Memory(every=every),
}
# In a loop that shows no gradients, these say so.
OF_GRADIENTS = {
    "GradientMonitor": callbacks.GradientMonitor,
    "DivergenceMonitor": callbacks.DivergenceMonitor,
    "Profiler": lambda every: callbacks.Profiler(every + 2, output_dir=next(FOLDERS)),
}
HOOKS = ("on_train_batch_end", "on_epoch_end", "on_eval_batch_end", "on_eval_end", "on_train_end")
EDITS = tuple(itertools.product(HOOKS, ("adds", "replaces", "logs")))


def editing(hook, how):
    def edit(self, *arguments):
        logs = arguments[-1] if arguments and isinstance(arguments[-1], dict) else {}
        value = 100.0 + self.loop.step
        if how == "replaces":
            logs.update({name: value for name in logs if name != "batch_size"})
        elif how == "adds":
            logs[f"added_{hook}"] = value
        else:
            self.loop.log({f"logged_{hook}": value}, reduce="sum")

    return type("Edits", (callbacks.Callback,), {hook: edit})()


class WithEpochValues(Lightning):
    """Gives `on_epoch_end` values of Lightning's to replace."""

    def _module(self, net):
        def on_train_batch_end(*arguments):
            module.log("score", 1.0, on_step=False, on_epoch=True, batch_size=1)

        module = super()._module(net)
        module.on_train_batch_end = on_train_batch_end
        return module


LOOPS = HOSTS | {"lightning-epochs": lambda: WithEpochValues("lightning.pytorch", self_log=True)}


class Program(NamedTuple):
    sizes: tuple[int, ...] = (4, 4, 4)
    epochs: int = 2
    accumulate: int = 1
    evaluates: bool = True
    edits: frozenset = frozenset()

    def run(self, host, monitors):
        edits = itertools.starmap(editing, sorted(self.edits))
        suite = [memory := Memory(), *edits]
        suite += [(MONITORS | OF_GRADIENTS)[name](every) for name, every in monitors]
        evaluation = batches([5, 2], seed=1) if self.evaluates else None
        host.fit(new_net(), suite, batches(self.sizes), evaluation, self.epochs, self.accumulate)
        return memory


PROGRAMS = st.builds(
    Program,
    st.lists(st.integers(2, 4), min_size=2, max_size=5).map(tuple),
    st.integers(1, 2),
    st.integers(1, 3),
    st.booleans(),
    st.frozensets(st.sampled_from(EDITS), max_size=5),
)
CHOSEN = st.lists(st.tuples(st.sampled_from([*MONITORS, *OF_GRADIENTS]), st.integers(1, 3)))
ALL = [(name, 2) for name in (*MONITORS, *OF_GRADIENTS)]
EDITING = Program(accumulate=2, edits=frozenset(EDITS))


def assert_no_curve_changed(before, after, copied):
    """A copy with another pace may add points to the keys of its kind."""
    curves = {NUMBERED.sub("", key): points for key, points in after.curves.items()}
    for key, points in before.curves.items():
        if key.startswith(UNPLACED):
            continue
        found = curves.get(NUMBERED.sub("", key), [])
        if key.startswith(copied):
            found = [point for point in found if point[0] in dict(points)]
        assert [step for step, _ in found] == [step for step, _ in points], key
        if not any(part in key for part in TIMED):
            assert [v for _, v in found] == pytest.approx([v for _, v in points], rel=1e-6), key
    for memory in (before, after):
        assert all(len(dict(points)) == len(points) for points in memory.curves.values())
        assert set(Counter((item.key, item.step) for item in memory.items).values()) <= {1}


PACED_KEYS = {
    "WeightSummary": ("weight_norm/",),
    "GradientMonitor": ("grad/", "grad_norm/"),
    "DivergenceMonitor": ("activation_scale/", "dead_units/"),
    "FeatureImportance": ("feature_importance/",),
    "SummarySaver": ("train/summary",),
}


@pytest.mark.parametrize("name", LOOPS)
@settings(max_examples=4, suppress_health_check=list(HealthCheck))
@given(program=PROGRAMS, present=CHOSEN, added=CHOSEN.filter(bool))
@example(program=EDITING, present=[], added=ALL)
@example(program=Program(), present=ALL, added=[(name, 1) for name, _ in ALL])
def test_adding_monitors_changes_no_curve_and_adds_no_warning(
    name, program, present, added, warned
):
    host = LOOPS[name]()
    usable = MONITORS | (OF_GRADIENTS if host.has_gradients else {})
    present, added = ([one for one in some if one[0] in usable] for some in (present, added))
    warned()
    before, said_before = program.run(host, present), Counter(warned())
    after, said_after = program.run(host, present + added), Counter(warned())
    assert said_after == said_before
    copied = tuple(key for kind, _ in added for key in PACED_KEYS.get(kind, ()))
    assert_no_curve_changed(before, after, copied)


def test_a_value_replaced_at_an_epochs_end_in_lightning_has_one_source():
    lightning = pytest.importorskip("lightning.pytorch")

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            self.log("score", 1.0, on_step=False, on_epoch=True, batch_size=1)
            return self.weight * batch

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    class Replaces(callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            (name,) = (name for name in logs if "score" in name)
            logs[name] = 7.0

    def scores(*monitors):
        suite = [memory := Memory(strict=True), Replaces(), *monitors]
        trainer = lightning.Trainer(max_epochs=2, callbacks=suite, **QUIET)
        trainer.fit(Module(), loader(torch.ones(2)))
        return [points for key, points in memory.curves.items() if "score" in key]

    assert scores(callbacks.StepCounter(), callbacks.TimeBudget()) == scores() == [[(2, 7), (4, 7)]]


def standard_monitors():
    return [one for one in callbacks.standard() if isinstance(one, callbacks.Monitor)]


@pytest.mark.parametrize("order", [1, -1])
def test_your_own_monitor_takes_the_place_of_the_standard_one(order):
    own = [callbacks.StepCounter(2), callbacks.TimeBudget(3), callbacks.RunInfo()]
    suite = [*standard_monitors(), *own][::order]
    fit_with_logs([{"batch_size": 2, "tokens": 10}] * 4, [*suite, memory := Memory()])
    assert memory.curves["throughput/total_tokens"] == [(1, 10), (2, 20), (3, 30), (4, 40)]
    assert list(dict(memory.curves["global_step/sec"])) == [2, 4]
    assert list(dict(memory.curves["time/compute"])) == [3, 4]
    assert [item.key for item in memory.items].count("run_info/facts") == 1


def test_a_second_step_counter_gives_its_sizes_and_fills_its_own_folder():
    sizes = {"tokens_per_sample": 5, "flops_per_token": 1, "peak_flops": 1}
    suite = [callbacks.StepCounter(2), callbacks.StepCounter(3, output_dir="own", **sizes)]
    fit_with_logs([{"batch_size": 2}] * 4, [*suite, memory := Memory()])
    assert memory.curves["throughput/total_tokens"][-1] == (4, 40)
    assert list(dict(memory.curves["throughput/mfu"])) == [2, 4]
    assert list(dict(read_scalars("own")["global_step/sec"])) == [3, 4]


def test_totals_go_on_when_a_resumed_fit_has_gained_a_step_counter():
    logs, hooks = [{"batch_size": 2}] * 2, callbacks.CallbackList([*standard_monitors(), Memory()])
    with hooks:
        hooks.on_train_batch_end(0, logs[0])
        state = hooks.state_dict()
    hooks = callbacks.CallbackList([*standard_monitors(), callbacks.StepCounter(), m := Memory()])
    hooks.load_state_dict(state)
    with hooks:
        hooks.on_train_batch_end(1, logs[1])
    assert m.curves["throughput/total_samples"] == [(2, 4)]


@pytest.mark.parametrize(
    "kind", [callbacks.Alerts, callbacks.FailureReport, callbacks.DivergenceMonitor]
)
def test_two_copies_tell_of_one_nan_once(kind, warned):
    fit_with_losses([1, math.nan], [kind(), kind(), memory := Memory()], model=new_net())
    assert len([message for message in warned() if "nan" in message]) == 1
    assert len([item for item in memory.items if item.key.startswith("alerts/")]) <= 1


def test_a_second_alerts_still_stops_training(warned):
    with callbacks.CallbackList([callbacks.Alerts(), callbacks.Alerts(stop_on="non_finite")]) as h:
        h.on_train_batch_end(0, {"loss": math.nan})
        eventually(lambda: h.loop.stop_requested)
    assert any("Training stops" in message for message in warned())
