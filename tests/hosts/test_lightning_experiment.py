"""`LightningLogger.experiment` takes the calls that torch's own `SummaryWriter` takes."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.tensorboard import SummaryWriter as TorchWriter
from torch.utils.tensorboard.summary import compute_curve

from tests.hosts.test_lightning_logger import logging_in
from tests.support.reads import counting_reads

VECTORS, SCORES = torch.eye(3), torch.tensor([0.1, 0.4, 0.6, 0.9])
LABELS = {
    "dict": ({"a": 0, "b": 1, "c": 2}, ["a", "b", "c"]),  # As pytorch-forecasting passes them.
    "keys": (dict.fromkeys("abc").keys(), ["a", "b", "c"]),
    "text": ("abc", ["a", "b", "c"]),
    "range": (range(3), ["0", "1", "2"]),
    "series": (pd.Series(["a", "b", "c"], [7, 8, 9]), ["a", "b", "c"]),
    "mixed": ([1, None, (2, "x")], ["1", "None", "2, x"]),
    "bytes": (np.array([b"a", b"b", b"c"]), ["b'a'", "b'b'", "b'c'"]),
    "columns": (np.array([["a", "x"], ["b", "y"], ["c", "z"]]), ["a, x", "b, y", "c, z"]),
    "tensor": (torch.arange(3), ["0", "1", "2"]),
    "tensors": (list(torch.arange(3)), ["0", "1", "2"]),
    "matrix": (torch.arange(6).reshape(3, 2), ["0, 1", "2, 3", "4, 5"]),
}
UNUSUAL = {
    "digits": ("add_scalar", "1.5"),
    "one of one": ("add_scalar", torch.ones(1, 1)),
    "flag": ("add_scalar", np.True_),
    "empty": ("add_tensor", torch.zeros(0, 2)),
    "complex": ("add_tensor", torch.ones(2) * 1j),
    "number": ("add_histogram", 3.0),
    "objects": ("add_histogram", np.array([1, 2.5], object)),
    "edges": ("add_histogram", SCORES, None, [0, 0.5, 1]),
    "many bins": ("add_histogram", SCORES, None, 2000),
    "no buckets": ("add_histogram_raw", 0, 0, 0, 0, 0, [], []),
    "grey and alpha": ("add_image", torch.rand(2, 4, 4)),
    "turned": ("add_image", torch.rand(5, 4), None, None, "wh"),
    "mask": ("add_image", torch.ones(1, 4, 4, dtype=torch.bool)),
    "no boxes": ("add_image_with_boxes", torch.rand(3, 4, 4), torch.zeros(0, 4)),
    "whole samples": ("add_audio", torch.tensor([[0, 1, -1]])),
    "logits": ("add_pr_curve", SCORES > 0.5, SCORES * 4 - 2),
    "soft labels": ("add_pr_curve", SCORES, SCORES),
    "many thresholds": ("add_pr_curve", SCORES > 0.5, SCORES, None, 10**5),
    "lists": ("add_mesh", [[[0, 0, 0], [1, 1, 1]]], [[[255, 0, 0], [0, 0, 9]]]),
}


def logged_like_torch(log):
    """torch's own writer takes the calls first, which shows that they are valid."""
    with TorchWriter("theirs") as writer:
        log(writer)

    def log_unread(module):
        with counting_reads() as reads:
            log(module.logger.experiment)
        assert reads == []

    return logging_in("on_train_end", log_unread, max_epochs=1)


def test_an_embedding_takes_any_labels():
    def log(writer):
        for tag, (metadata, _) in LABELS.items():
            writer.add_embedding(VECTORS, metadata=metadata, tag=tag)

    assert {item.key: item.value.labels for item in logged_like_torch(log).items} == {
        f"train/{tag}": labels for tag, (_, labels) in LABELS.items()
    }


def test_no_unusual_call_is_dropped():
    def log(writer):
        for tag, (method, *arguments) in UNUSUAL.items():
            getattr(writer, method)(tag, *arguments)

    memory = logged_like_torch(log)
    keys = {*memory.curves, *(item.key for item in memory.items)}
    assert keys >= {f"train/{tag}" for tag in UNUSUAL}
    assert memory.curves["train/digits"] == [(2, 1.5)]


def test_a_pr_curve_counts_its_weights():
    labels, weights = np.array([1, 0, 1, 0]), np.array([0.1, 0.2, 0.3, 0.05])

    def log(writer):
        writer.add_pr_curve("pr", labels, SCORES, None, 5, weights)

    (item,) = logged_like_torch(log).items
    precision, recall = compute_curve(labels, SCORES.numpy(), 5, weights)[4:]
    assert item.value.precision == pytest.approx(precision, abs=1e-6)
    assert item.value.recall == pytest.approx(recall, abs=1e-6)


def test_a_tag_may_be_used_again_at_a_step_and_for_another_kind():
    def log(writer):
        writer.add_histogram("weights", VECTORS)
        writer.add_embedding(VECTORS, tag="weights")
        writer.add_scalar("weights", 1)
        writer.add_text("said", "one")
        writer.add_text("said", "two")

    memory = logged_like_torch(log)
    keys = ["weights", "weights_embedding", "said", "said"]
    assert [item.key for item in memory.items] == [f"train/{key}" for key in keys]
    assert memory.curves["train/weights_scalar"] == [(2, 1)]
