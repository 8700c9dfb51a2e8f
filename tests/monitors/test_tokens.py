"""Tokens are summed, leave out padding, and weigh a batch that gives no size."""

import numpy as np
import pytest
import torch

import callbacks.testing
from callbacks._utils.tensors.tokens import tokens_in
from tests.support.loops import Memory

IDS = torch.ones(2, 8, dtype=torch.long)
MASK = (torch.arange(8) < 3).expand(2, 8)
PAIRS = (torch.ones(8, 8).tril().bool() & MASK[:, None, :])[:, None]


@pytest.mark.parametrize(
    ("batch", "tokens"),
    [
        ({"input_ids": IDS}, 16),
        ({"input_ids": IDS, "attention_mask": MASK}, 6),
        ({"input_ids": IDS[:1], "attention_mask": torch.tensor([[1, 1, 2, 2, 2, 3, 0, 0]])}, 6),
        ({"input_ids": IDS, "attention_mask": PAIRS}, 6),
        ({"input_ids": IDS, "attention_mask": PAIRS[:, 0].float()}, 6),
        ({"input_ids": IDS, "attention_mask": torch.where(PAIRS, 0, -torch.inf)}, 6),
        (({"token_ids": np.ones((2, 8)), "padding_mask": MASK.numpy()}, IDS), 6),
        ([{"input_ids": IDS}, {"input_ids": IDS, "attention_mask": MASK}], 22),
        ((IDS, IDS), None),
        ({"input_ids": [[1, 2], [3]]}, None),
    ],
)
def test_a_batchs_tokens_are_those_that_its_mask_keeps(batch, tokens):
    assert tokens_in(batch) == tokens


def test_no_mask_is_read():
    assert tokens_in({"input_ids": IDS.to("meta"), "attention_mask": MASK.to("meta")}).is_meta


def test_the_tokens_of_micro_batches_add_up():
    with callbacks.CallbackList([memory := Memory(), callbacks.StepCounter()]) as hooks:
        for index in range(4):
            hooks.on_train_batch_end(index, {"tokens": 128}, updated=index == 3)
    assert memory.curves["train/tokens"] == memory.curves["throughput/total_tokens"] == [(1, 512)]


@pytest.mark.parametrize("count", [int, torch.tensor])
@pytest.mark.parametrize(("size", "loss"), [({}, 2.61), ({"batch_size": 1}, 4.06)])
def test_an_evaluation_with_no_batch_size_is_weighted_by_its_tokens(count, size, loss):
    seen = {}

    class Sees(callbacks.Callback):
        def on_eval_end(self, logs=None):
            seen.update({name: float(value) for name, value in logs.items()})

    with callbacks.CallbackList([memory := Memory(), Sees()]) as hooks:
        for index, (mean, tokens) in enumerate([(6.56, 21), (1.56, 79)]):
            hooks.on_eval_batch_end(index, {"tokens": count(tokens), "loss": mean, **size})
        hooks.on_eval_end()
    assert memory.curves == {"eval/loss": [(0, pytest.approx(loss))], "eval/tokens": [(0, 100)]}
    assert seen == {"loss": pytest.approx(loss), "tokens": 100}


def test_a_counter_beside_the_standard_one_counts_each_token_and_flop_once():
    def fit(*monitors):
        own = callbacks.StepCounter(flops_per_token=10, peak_flops=1e5)
        with (
            callbacks.testing.FakeClock() as clock,
            callbacks.CallbackList([*monitors, own, memory := Memory()]) as hooks,
        ):
            for index in range(200):
                clock.advance(0.25)
                hooks.on_train_batch_end(index, {"tokens": 1000})
        return [memory.curves[f"throughput/{name}"][-1] for name in ("total_tokens", "mfu")]

    standard = [one for one in callbacks.standard() if isinstance(one, callbacks.Monitor)]
    assert fit(*standard) == fit() == [(200, 200_000), (200, pytest.approx(0.4))]
