"""Which step a value gets, and how several values become one point."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import callbacks
from tests.support.loops import Memory, evaluate, eventually, fit_with_logs, fit_with_losses
from tests.support.tensorboard_files import read_scalars
from tests.support.wandb_files import wandb_run

SPIKE = [1000.0 if step == 37 else 1.0 for step in range(1, 201)]


def files(**options):
    return [
        callbacks.TensorBoardCallback(**options),
        callbacks.WandbCallback(mode="offline", **options),
    ]


def test_a_one_step_spike_is_a_point_at_its_step():
    fit_with_losses(SPIKE, files())
    assert read_scalars() == wandb_run().curves == {"train/loss": list(enumerate(SPIKE, 1))}


def test_a_one_step_spike_survives_a_window():
    fit_with_losses(SPIKE, files(every=50))
    for curves in (read_scalars(), wandb_run().curves):
        assert curves["max/train/loss"] == [(50, 1000), (100, 1), (150, 1), (200, 1)]
        assert curves["min/train/loss"][0] == (50, 1)
        assert curves["train/loss"][0] == (50, pytest.approx(1049 / 50))


def test_a_one_step_nan_shows_in_its_window_alone():
    memory = Memory(every=3)
    fit_with_losses([1, math.nan, 1, 1, 1, 1], memory)
    for key in ("train/loss", "min/train/loss", "max/train/loss"):
        assert [math.isnan(value) for _, value in memory.curves[key]] == [True, False]


def test_the_last_partial_window_is_written():
    fit_with_losses(range(1, 471), files(every=50))
    assert read_scalars()["train/loss"][-2:] == [(450, 425.5), (470, 460.5)]
    assert wandb_run().curves == read_scalars()


@pytest.mark.parametrize("every", [1, 50, "1h"])
def test_a_key_logged_once_is_one_point_at_its_own_step(every):
    memory = Memory(every=every)
    fit_with_logs([{"loss": 1.0} | ({"rare": 7} if n == 3 else {}) for n in range(1, 101)], memory)
    assert {key: curve for key, curve in memory.curves.items() if "rare" in key} == {
        "train/rare": [(3, 7)]
    }


def test_metrics_named_step_and_epoch_leave_the_axis_alone():
    fit_with_logs([{"step": 500, "epoch": 9}, {"step": 100, "epoch": 9}], files())
    assert wandb_run().curves == read_scalars()
    assert read_scalars()["train/step"] == [(1, 500), (2, 100)]
    assert [row["epoch"] for row in wandb_run().history] == [0, 0]


def test_an_evaluation_keeps_its_own_step_inside_a_window():
    memory = Memory(every=50)
    with callbacks.CallbackList(memory) as hooks:
        for step in range(1, 51):
            hooks.on_train_batch_end(step, {"loss": 1.0})
            if step in (20, 47):
                evaluate(hooks, [{"loss": 0.9}, {"loss": 0.2}])
    assert memory.curves["eval/loss"] == [(20, 0.55), (47, 0.55)]
    assert memory.curves["train/loss"] == [(50, 1)]


def test_evaluation_batches_are_weighted_and_a_given_result_wins():
    memory = Memory()
    batches = [{"a": 0, "b": 0, "batch_size": 10}, {"a": 1, "b": 1, "batch_size": torch.tensor(3)}]
    evaluate(callbacks.CallbackList(memory), batches, {"val_b": 7})
    assert memory.curves == {"eval/a": [(0, 3 / 13)], "eval/b": [(0, 7)]}


def test_named_datasets_and_the_test_phase_have_their_own_keys():
    memory = Memory()
    with callbacks.CallbackList(memory, step=5) as hooks:
        evaluate(hooks, [{"loss": 1, "f1": {"cat": 2}}], name="wiki")
        evaluate(hooks, result={"loss": 3}, phase="test")
    assert memory.curves == {
        "eval/wiki/loss": [(5, 1)],
        "eval/wiki/f1/cat": [(5, 2)],
        "test/loss": [(5, 3)],
    }


def test_an_epochs_values_end_in_epoch_and_do_not_repeat_its_evaluation():
    memory = Memory()
    with callbacks.CallbackList(memory) as hooks:
        hooks.on_train_batch_end(0, {"loss": 1})
        evaluate(hooks, result={"loss": 2})
        hooks.on_epoch_end(0, {"loss": 3, "val_loss": 2, "val_bleu": 4})
    assert memory.curves == {
        "train/loss": [(1, 1)],
        "eval/loss": [(1, 2)],
        "train/loss_epoch": [(1, 3)],
        "eval/bleu": [(1, 4)],
    }


def test_a_batch_with_no_weight_has_no_say_not_even_through_nan():
    memory = Memory()
    batches = [{"loss": math.nan, "batch_size": 0}, {"loss": 2.0, "batch_size": 4}]
    evaluate(callbacks.CallbackList(memory), batches)
    assert memory.curves == {"eval/loss": [(0, 2)]}


def test_an_evaluation_that_fails_halfway_is_no_result():
    memory = Memory()
    with pytest.raises(MemoryError), callbacks.CallbackList(memory) as hooks:
        hooks.on_train_batch_end(0, {"loss": 1})
        hooks.on_eval_batch_end(0, {"loss": 2})
        raise MemoryError
    assert memory.curves == {"train/loss": [(1, 1)]}


def test_batches_left_with_no_update_are_reported(warned):
    memory = Memory()
    with callbacks.CallbackList(memory) as hooks:
        for index in range(3):
            hooks.on_train_batch_end(index, {"loss": index}, updated=index == 0)
    assert memory.curves == {"train/loss": [(1, 0)]}
    assert ["last 2 training batches" in message for message in warned()] == [True]


def test_two_sources_of_one_key_warn_once_but_a_named_loss_wins_in_silence(warned):
    memory = Memory()
    with callbacks.CallbackList(memory) as hooks:
        for index in range(2):
            callbacks.log({"accuracy": 1, "loss": 10})
            hooks.on_train_batch_end(index, {"accuracy": 2, "loss": 20})
    assert memory.curves == {"train/accuracy": [(1, 1), (2, 1)], "train/loss": [(1, 10), (2, 10)]}
    assert ["'train/accuracy' has two sources" in message for message in warned()] == [True]


@pytest.mark.parametrize(("every", "steps"), [(None, 1), (3, 3), ("100ms", 1)])
def test_a_closed_window_is_written_though_no_further_step_comes(every, steps):
    with callbacks.CallbackList(callbacks.TensorBoardCallback(every=every)) as hooks:
        for index in range(steps):
            hooks.on_train_batch_end(index, {"loss": torch.tensor(2.0)})
        eventually(lambda: read_scalars().get("train/loss") == [(steps, 2)])


def reduced(how, pairs):
    values = [value for value, _ in pairs]
    if how == "mean":
        return sum(value * weight for value, weight in pairs) / sum(weight for _, weight in pairs)
    return {"sum": sum, "min": min, "max": max, "last": lambda _: values[-1]}[how](values)


micro_batch = st.tuples(st.integers(-1000, 1000), st.integers(1, 9))


@given(
    updates=st.lists(st.lists(micro_batch, min_size=1, max_size=4), min_size=1, max_size=25),
    how=st.sampled_from(["mean", "sum", "min", "max", "last"]),
    every=st.integers(1, 7),
    first=st.integers(0, 9),
    wrap=st.sampled_from([int, float, torch.tensor]),
)
def test_a_window_reduces_all_its_micro_batches(updates, how, every, first, wrap):
    memory, windows = Memory(every=every), {}
    with callbacks.CallbackList(memory, step=first) as hooks:
        for step, batches in enumerate(updates, first + 1):
            windows.setdefault(math.ceil(step / every), {})[step] = batches
            for index, (value, size) in enumerate(batches, 1):
                callbacks.log({"x": wrap(value)}, reduce=how)
                hooks.on_train_batch_end(0, {"batch_size": size}, updated=index == len(batches))

    expected = {}
    for steps in windows.values():
        point = {"train/x": reduced(how, [pair for batches in steps.values() for pair in batches])}
        if how == "mean" and len(steps) > 1:
            means = [reduced(how, batches) for batches in steps.values()]
            point |= {"min/train/x": min(means), "max/train/x": max(means)}
        for key, value in point.items():
            expected.setdefault(key, []).append((max(steps), pytest.approx(value, abs=1e-9)))
    assert memory.curves == expected
