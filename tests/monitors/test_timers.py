"""`SecondOrStepTimer`, the monitors that run on it, and `SummaryWriterCache`."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import callbacks
from callbacks import SecondOrStepTimer
from callbacks.testing import FakeClock
from tests.support.datatables import table_curves
from tests.support.hosts import HOSTS
from tests.support.loops import Memory, fit_with_losses
from tests.support.regression import batches, new_net
from tests.support.tensorboard_files import read_scalars
from tests.support.wandb_files import wandb_run


def firings(timer, steps, clock=None):
    fired = []
    for step in steps:
        if timer.should_trigger_for_step(step):
            fired.append((step, timer.update_last_triggered_step(step)))
        clock.advance(2)
    return fired


def test_the_timer_is_due_first_then_by_distance_and_never_twice_for_a_step():
    with FakeClock() as clock:
        timer = SecondOrStepTimer(every_steps=3)
        assert firings(timer, [7, 7, 8, 9, 11, 13, 14], clock) == [
            *[(7, (None, None)), (11, (8, 4)), (14, (4, 3))]
        ]
        assert timer.last_triggered_step() == 14
        timer.reset()
        assert (timer.last_triggered_step(), timer.should_trigger_for_step(14)) == (None, True)
        timer = SecondOrStepTimer(every_secs=3)
        assert firings(timer, [1, 1, 1, 2, 3, 4], clock) == [
            *[(1, (None, None)), (2, (6, 1)), (4, (4, 2))]
        ]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (SecondOrStepTimer, "exactly one of every_steps and every_secs. Neither"),
        (lambda: SecondOrStepTimer(1, 1), "Both are set"),
        (lambda: SecondOrStepTimer(every_steps=0), "every_steps=0"),
        (lambda: callbacks.StepCounter(100, 5), "exactly one of every_n_steps and every_n_secs"),
        (lambda: callbacks.StepCounter(flops_per_token=6, flops_per_sample=6), "at most one"),
        (callbacks.Profiler, "exactly one of save_steps and save_secs"),
        (lambda: callbacks.SummarySaver({}, 1), "not a function"),
        (lambda: callbacks.EpisodeSummarySaver(dict, save_secs=-1), "save_secs=-1"),
        (lambda: callbacks.CheckpointSaver("c", 1, 1), "Both are set"),
        (lambda: callbacks.CheckpointSaver("c", 1, checkpoint_basename="../x"), "plain file name"),
        (lambda: callbacks.CheckpointSaver("c", 1, listeners=[print]), "none of the methods begin"),
        (lambda: callbacks.SystemMonitor(10), "not a duration"),
        (lambda: callbacks.Alerts(stop_on="plateau"), "rules that are on"),
        (lambda: callbacks.Alerts(stall=60), "stall=60 is not a duration"),
        (lambda: callbacks.standard(tag="x"), "Did you mean 'tags'"),
    ],
)
def test_a_wrong_argument_raises_at_construction(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


def test_the_cache_has_one_writer_for_each_folder_across_threads():
    def write(step):
        writer = callbacks.SummaryWriterCache.get(["logs/a", "logs/../logs/a/"][step % 2])
        writer.write_scalars(step, {"x": step})
        return writer

    with ThreadPoolExecutor(4) as pool:
        (writer,) = set(pool.map(write, range(40)))
    callbacks.SummaryWriterCache.clear()
    assert sorted(read_scalars("logs/a")["x"]) == [(step, step) for step in range(40)]
    assert callbacks.SummaryWriterCache.get("logs/a") is not writer


def test_a_summary_is_logged_on_its_timer_in_each_fit():
    saver, memory = callbacks.SummarySaver(lambda: {"x": saver.loop.step}, save_steps=3), Memory()
    for _ in range(2):
        fit_with_losses(range(8), [memory, saver])
    assert memory.curves["train/x"] == [(1, 1), (4, 4), (7, 7)] * 2


def test_episodes_are_their_own_axis_and_survive_a_resume():
    def play(episodes, state=None):
        saver = callbacks.EpisodeSummarySaver(lambda: {"return": 10 * saver.episode}, save_steps=2)
        suite = [callbacks.TensorBoardCallback(name="rl", every=50), saver]
        suite += [callbacks.DatatableCallback(name="rl"), callbacks.WandbCallback(mode="offline")]
        hooks = callbacks.CallbackList(suite)
        if state:
            hooks.load_state_dict(state)
        with hooks:
            for _ in range(episodes):
                saver.end_episode()
            hooks.on_train_batch_end(0, {"loss": 1})
            return hooks.state_dict()

    play(2, play(6))
    expected = [(1, 10), (3, 30), (5, 50), (7, 70)]
    assert read_scalars("runs/rl/episodes") == {"episode/return": expected}
    assert table_curves()["episode/return"] == expected
    run = wandb_run()
    assert [(r["episode"], r["episode/return"]) for r in run.history if "episode" in r] == expected
    assert {m.step_metric for m in run.metrics if m.name == "episode/return"} == {"episode"}


def test_each_feature_is_a_run_in_tensorboard_and_zero_totals_are_safe():
    monitor = callbacks.FeatureImportance(lambda: (["a", "../b"], torch.tensor([1, 3]), [0, 0]), 2)
    fit_with_losses(range(5), [monitor, callbacks.TensorBoardCallback(name="one"), m := Memory()])
    first, second = sorted(Path("runs/one/features").glob("**/*tfevents*"), reverse=True)
    charts = {"usage_counts": 1, "usage_fraction": 0.25, "gains": 0, "gains_fraction": 0}
    assert read_scalars(first.parent) == {
        f"feature_importance/{chart}": [(2, value), (4, value)] for chart, value in charts.items()
    }
    assert read_scalars(second.parent)["feature_importance/usage_fraction"][0] == (2, 0.75)
    assert read_scalars("runs/one").keys() == {"train/loss"}
    assert m.curves["feature_importance/usage_counts/../b"] == [(2, 3), (4, 3)]


def test_features_of_unequal_length_raise():
    monitor = callbacks.FeatureImportance(lambda: (["a"], [1, 2], [1]), 1)
    with pytest.raises(ValueError, match="1 names, 2 usage counts and 1 gains"):
        fit_with_losses([1], [monitor, Memory()])


@pytest.mark.parametrize("host", ["hand-written", "lightning", "keras", "transformers"])
def test_the_profiler_skips_the_first_step_and_traces_whole_single_steps(host):
    memory, profiler = Memory(), callbacks.Profiler(3, output_dir="traces")
    HOSTS[host]().fit(new_net(), [memory, profiler], batches([2] * 4), batches([2]), epochs=2)
    assert sorted(p.name for p in Path("traces").iterdir()) == [
        f"timeline-{n}.json" for n in (2, 5, 8)
    ]
    assert [item.step for item in memory.items] == [2, 5, 8]
    for step in (2, 5):
        events = json.loads(Path(f"traces/timeline-{step}.json").read_text())["traceEvents"]
        assert [e["name"] for e in events].count("aten::mm") in (1, 2)
    assert memory.items[0].value.columns[:2] == ["operator", "calls"]


@pytest.mark.parametrize("shown", [False, True])
def test_the_profilers_options_change_the_trace(shown):
    profiler = callbacks.Profiler(9, show_dataflow=shown, show_memory=shown)
    HOSTS["hand-written"]().fit(new_net(), [profiler], batches([2] * 2))
    events = json.loads(Path("timeline-2.json").read_text())["traceEvents"]
    assert any(event["ph"] == "s" for event in events) == shown
    assert any(event["name"] == "[memory]" for event in events) == shown


def test_the_profiler_stops_on_an_exception():
    with pytest.raises(ZeroDivisionError), callbacks.CallbackList(callbacks.Profiler(1)) as hooks:
        hooks.on_train_batch_end(0)
        assert torch._C._autograd._profiler_enabled()
        raise ZeroDivisionError
    assert not torch._C._autograd._profiler_enabled()
