"""`StepCounter` and `TimeBudget`, against times worked out by hand."""

import io

import pytest
import torch

import callbacks
from callbacks.testing import FakeClock
from tests.support.loops import Memory, evaluate
from tests.support.wandb_files import wandb_run


@pytest.fixture
def clock():
    with FakeClock(1000) as clock:
        yield clock


def update(hooks, clock, announce=True, **logs):
    """Four micro-batches of eight, in one second."""
    for index in range(4):
        clock.advance(0.0625)
        if announce:
            hooks.on_train_batch_begin(index)
        clock.advance(0.1875)
        hooks.on_train_batch_end(index, {"batch_size": 8, **logs}, updated=index == 3)


def test_accumulated_batches_give_the_true_rate_fresh_and_just_resumed(clock):
    def fit(state=None):
        hooks = callbacks.CallbackList([memory, callbacks.StepCounter(1)], total_steps=10)
        if state:
            hooks.load_state_dict(state)
        clock.advance(500)
        with hooks:
            update(hooks, clock, tokens=torch.tensor(100))
            return hooks.state_dict()

    memory = Memory(include=["throughput/*", "global_step/*"])
    fit(fit())
    assert memory.curves == {
        "global_step/sec": [(1, 1), (2, 1)],
        "throughput/samples_per_sec": [(1, 32), (2, 32)],
        "throughput/tokens_per_sec": [(1, 400), (2, 400)],
        "throughput/tokens_per_sec_per_device": [(1, 400), (2, 400)],
        "throughput/total_samples": [(1, 32), (2, 64)],
        "throughput/total_tokens": [(1, 400), (2, 800)],
        "throughput/seconds_left": [(1, 9), (2, 8)],
    }


@pytest.mark.parametrize("announce", [True, False])
def test_evaluations_and_checkpoints_are_left_out(clock, announce):
    class Slow(callbacks.Callback):
        def on_eval_end(self, logs=None):
            clock.advance(30)

        def state_dict(self):
            clock.advance(60)

    net, memory = torch.nn.Linear(1, 1), Memory()
    counter = callbacks.StepCounter(3, tokens_per_sample=10, flops_per_token=5, peak_flops=6400)
    suite = [memory, counter, Slow(), callbacks.CheckpointSaver("saved", save_steps=2)]
    with callbacks.CallbackList(suite, model=net) as hooks:
        for step in range(1, 8):
            update(hooks, clock, announce)
            if step == 1:
                hooks.on_eval_begin()
                clock.advance(100)
                hooks.on_eval_end()
            if step == 5:
                hooks.state_dict()
                clock.advance(7)
    # The save at step 5 cannot be told from the wait for data after it, or, with no batch
    # announced, from all of step 6.
    rates = [(3, 32), (6, pytest.approx(96 / 2.9375)), (7, 32)] if announce else [(3, 32), (7, 32)]
    assert memory.curves["throughput/samples_per_sec"] == rates
    assert memory.curves["throughput/mfu"][0] == (3, 0.25)


def test_seconds_decide_and_totals_can_be_the_x_axis(clock):
    wandb = callbacks.WandbCallback(mode="offline", x_axis="throughput/total_tokens")
    with callbacks.CallbackList([wandb, callbacks.StepCounter(every_n_secs=2.5)]) as hooks:
        for _ in range(6):
            callbacks.log({"tokens": 7}, reduce="sum")
            update(hooks, clock, announce=False, loss=1)
    run = wandb_run()
    assert run.curves["throughput/tokens_per_sec"] == [(3, 7), (6, 7)]
    assert [r["throughput/total_tokens"] for r in run.history if "train/loss" in r] == [
        *range(7, 43, 7)
    ]
    assert {m.step_metric for m in run.metrics if m.glob_name} == {"throughput/total_tokens"}


def test_the_shares_of_time_sum_to_one_and_the_summary_names_the_bottleneck(clock):
    class Slow(callbacks.Callback):
        def on_update(self):
            clock.advance(0.5)

    stream, memory = io.StringIO(), Memory()
    suite = [Slow(), callbacks.TimeBudget(2), memory, callbacks.StdoutCallback(stream)]
    with callbacks.CallbackList(suite) as hooks:
        update(hooks, clock)
        hooks.on_eval_begin()
        clock.advance(4)
        evaluate(hooks)
        hooks.state_dict()
        clock.advance(1)
        update(hooks, clock)
    # The first wait for data comes before any batch has been announced, and the fifth after a save.
    seconds = {"data": 0.375, "compute": 1.5625, "eval": 4, "saving": 1.0625, "callbacks": 1}
    assert memory.curves == {f"time/{name}": [(2, part / 8)] for name, part in seconds.items()}
    assert "Time: 50% evaluating, 20% computing" in stream.getvalue()
    assert "Bottleneck: evaluating." in stream.getvalue()
