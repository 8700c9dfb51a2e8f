import collections
import copy
import dataclasses
import itertools

import numpy as np
import pytest
import torch

from callbacks.data import Pipeline, PipelineError
from tests.support.versions import needs


def batches(source, **options):
    defaults = {"batch_size": len(source), "num_epochs": 1, "num_workers": 0, "shuffle": False}
    return list(Pipeline(source, **defaults | options))


@pytest.mark.parametrize(
    ("transform", "words"),
    [
        (torch.nn.Linear(2, 2), "field example cannot.*Detach"),
        (lambda x: {"x": x, "in": {"f": lambda: 1}}, r"example\['in'\]\['f'\] cannot"),
    ],
)
def test_a_batch_that_does_not_pickle_names_the_field(transform, words):
    with pytest.raises(PipelineError, match=words):
        batches([torch.zeros(2)] * 2, transforms=transform, num_workers=1)


@dataclasses.dataclass
class Box:
    inner: object


@pytest.mark.parametrize(
    "kind", [dict, collections.OrderedDict, collections.UserDict, collections.ChainMap]
)
@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda x: x, lambda x: x),
        (lambda x: (1, x), lambda x: x[1]),
        (lambda x: [1, x], lambda x: x[1]),
        (Box, lambda x: x.inner),
    ],
)
def test_a_transform_does_not_change_the_source(kind, wrap, unwrap):
    def change(example):
        fields = unwrap(example)
        assert type(fields) is kind
        fields["a"] += 1
        fields["ids"].append(1)
        return fields["a"]

    source = [wrap(kind({"a": 0, "ids": [0]}))]
    before = copy.deepcopy(source)
    assert batches(source, transforms=change)[0].tolist() == [1]
    assert source == before


@needs("numpy", "1.25", "a generator has no `spawn` before it")
def test_spawned_and_jumped_streams_are_distinct_and_repeatable():
    def draws(_, rng):
        jumped = np.random.Generator(rng.bit_generator.jumped())
        return [each.random() for each in (rng, jumped, *rng.spawn(2), *rng.spawn(1))]

    options = {"transforms": draws, "num_epochs": 2}
    drawn = torch.cat(batches(range(4), **options))
    assert len(drawn.unique()) == 40
    assert torch.equal(drawn, torch.cat(batches(range(4), num_workers=2, batch_size=1, **options)))


@pytest.mark.parametrize(
    "lists",
    [[["a"], []], [[], []], [[[], ["a"]], [["b"]], []], [[np.str_("a")], []], [["a"], [], None]],
)
def test_lists_of_text_stay_lists_in_any_order(lists):
    for order in itertools.permutations(lists):
        assert batches([{"t": each} for each in order]) == [{"t": list(order)}]


@pytest.mark.parametrize("lists", [[[1], []], [[{"a": 1}], []]])
def test_other_ragged_lists_fail_in_any_order(lists):
    for order in itertools.permutations(lists):
        with pytest.raises(ValueError, match=r"differ in example\['t'\]"):
            batches([{"t": each} for each in order])
