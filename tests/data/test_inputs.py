"""Sources, transforms and options."""

import functools
import threading

import numpy as np
import pyarrow
import pytest
import torch

from callbacks.data import MapTransform, Pipeline, PipelineError, RandomMapTransform, ReadOptions
from tests.data.support import as_rank, numbered, taken, with_draw
from tests.support.loops import eventually


class Double(MapTransform):
    def map(self, element):
        return 2 * element


class WithDraw(RandomMapTransform):
    def random_map(self, element, rng):
        return with_draw(element, rng)


class Watched:
    def __init__(self, on_read):
        self.on_read = on_read

    def __len__(self):
        return 24

    def __getitem__(self, index):
        self.on_read(index)
        return index


class Batched(Watched):
    def __getitems__(self, indices):
        self.on_read(indices)
        return indices


def values(source, **options):
    options = {"batch_size": 4, "shuffle": False, "num_epochs": 1, "num_workers": 0, **options}
    return torch.cat(list(Pipeline(source, **options))).tolist()


@pytest.mark.parametrize(
    "transforms",
    [
        [Double(), WithDraw()],
        {"double": Double(), "draw": WithDraw()},
        [functools.partial(np.multiply, 2), int, lambda element, r: with_draw(element, r)],
        [lambda element, by=2: by * element, lambda element, *, rng=None: with_draw(element, rng)],
    ],
)
def test_classes_and_functions_are_alike(transforms):
    expected = [[(2 * index, draw)] for ((index, draw),) in taken(numbered(9), 9)]
    assert taken(numbered(9, transforms=transforms), 9) == expected


def test_a_torch_module_is_a_transform():
    source = torch.tensor([-1.0, 1, -2, 2])
    assert values(source, transforms=torch.nn.ReLU()) == [0, 1, 0, 2]


def test_assigning_to_a_field_leaves_the_source_alone():
    def increase(element):
        element["in"]["n"] += 1
        return element["in"]["n"]

    assert values([{"in": {"n": 0}}], transforms=increase, num_epochs=4) == [1, 1, 1, 1]


def test_grains_sources_transforms_and_read_options_work():
    grain = pytest.importorskip("grain")

    class Negate(grain.transforms.Map):
        def map(self, element):
            return -element

    class AddIndex(grain.transforms.MapWithIndex):
        def map_with_index(self, index, element):
            return element + index

    class Draw(grain.transforms.RandomMap):
        random_map = staticmethod(with_draw)

    class Even(grain.transforms.Filter):
        def filter(self, element):
            return element % 2 == 0

    options = {"transforms": [Negate(), AddIndex()], "read_options": grain.ReadOptions(2, 8)}
    for source in (grain.sources.RangeDataSource(0, 8, 2), grain.MapDataset.range(0, 8, 2)):
        assert values(source, **options) == [0, -1, -2, -3]
    assert taken(numbered(5, transforms=[Draw()]), 5) == taken(numbered(5), 5)
    assert values(range(8), transforms=[Even(), Negate()]) == [0, -2, -4, -6]
    with pytest.raises(TypeError, match=r"\(Batch\) makes batches"):
        numbered(5, transforms=[grain.transforms.Batch(2)])
    with pytest.raises(TypeError, match=r"\(Even\) .* after the random transform transforms\[0\]"):
        numbered(5, transforms=[Draw(), Even()])


def test_a_hugging_face_dataset_gives_dicts_of_tensors():
    datasets = pytest.importorskip("datasets")
    table = pyarrow.table({"ids": [[1, 2], [3, 4]], "text": ["a", "b"]})
    source = datasets.Dataset(table, fingerprint="fixed")
    for form in (None, "numpy", "torch"):
        (batch,) = Pipeline(source.with_format(form), batch_size=2, shuffle=False, num_epochs=1)
        assert (batch["ids"].tolist(), batch["text"]) == ([[1, 2], [3, 4]], ["a", "b"])


def test_a_batched_read_is_used():
    reads = []
    assert values(Batched(reads.append), batch_size=12) == list(range(24))
    assert reads == [list(range(12)), list(range(12, 24))]


@pytest.mark.parametrize("kind", [Watched, Batched])
def test_threads_read_at_the_same_time_and_keep_the_order(kind):
    barrier, before = threading.Barrier(4, timeout=30), set(threading.enumerate())
    source = kind(lambda _: barrier.wait())
    assert values(source, read_options=ReadOptions(4, 0)) == list(range(24))
    assert set(threading.enumerate()) <= before


def test_threads_read_ahead_as_far_as_the_buffer():
    reads = []
    options = {"batch_size": 4, "shuffle": False, "read_options": ReadOptions(2, 8)}
    pipeline = Pipeline(Watched(reads.append), num_workers=0, **options)
    batches = iter(pipeline)
    next(batches)
    eventually(lambda: len(reads) >= 12)
    pipeline.close()
    assert sorted(reads) == list(range(12))


def fails_at_five(element):
    if np.any(np.equal(element, 5)):
        raise KeyError("label")
    return element


@pytest.mark.parametrize("workers", [0, 2])
def test_a_failing_transform_is_named_with_the_example(workers):
    words = r"transforms\[1\] \(fails_at_five\) failed on example 5 in epoch 0. KeyError: 'label'"
    with pytest.raises(PipelineError, match=words):
        values(range(12), transforms=[int, fails_at_five], shuffle=True, num_workers=workers)


@pytest.mark.parametrize("kind", [Watched, Batched])
@pytest.mark.parametrize("threads", [0, 2])
def test_a_failing_source_is_named_with_the_example(kind, threads):
    with pytest.raises(PipelineError, match="source failed on example 5"):
        values(kind(fails_at_five), read_options=ReadOptions(threads, 4))


def test_a_failed_batch_is_not_consumed():
    failures = [OSError("once")]

    def flaky(index):
        if index == 1 and failures:
            raise failures.pop()

    batches = iter(Pipeline(Watched(flaky), shuffle=False, num_workers=0))
    assert next(batches) == 0
    with pytest.raises(PipelineError, match="once"):
        next(batches)
    assert next(batches) == 1


def test_a_transform_that_returns_nothing_is_named():
    with pytest.raises(PipelineError, match="returned None for example 0"):
        values(range(4), transforms=lambda element: None)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"source": []}, ValueError, "empty"),
        ({"source": None}, TypeError, "no source"),
        ({"source": iter([1])}, TypeError, "__len__ and __getitem__"),
        ({"source": "train.csv"}, TypeError, "is a str"),
        ({"source": {"train": [1]}}, TypeError, "one split"),
        ({"batch_size": 0}, ValueError, "batch_size=0"),
        ({"batch_size": 2.0}, TypeError, "whole number"),
        ({"batch_size": 9, "num_epochs": 1}, ValueError, "batch_drop_remainder=False"),
        ({"num_epochs": 0}, ValueError, "num_epochs=0"),
        ({"num_workers": -1}, ValueError, "num_workers=-1"),
        ({"per_worker_buffer_size": 0}, ValueError, "per_worker_buffer_size"),
        ({"seed": "7"}, TypeError, "not a seed"),
        ({"seed": [1, 0.5]}, TypeError, "not a seed"),
        ({"shuffle": "no"}, TypeError, "True or False"),
        ({"transforms": [Double]}, TypeError, r"Double\(\)"),
        ({"transforms": ["flip"]}, TypeError, "not a transform"),
        ({"transforms": [lambda a, b, c: a]}, TypeError, "functools.partial"),
        ({"read_options": 4}, TypeError, "ReadOptions"),
        ({"worker_init_fn": 4}, TypeError, "worker_index"),
    ],
)
def test_bad_input_names_the_cause(options, error, words):
    with pytest.raises(error, match=words):
        Pipeline(**{"source": range(8), **options})


def test_a_batch_size_that_the_processes_cannot_share_is_refused_when_they_are_known():
    pipeline = numbered(20, batch_size=10)
    with as_rank(0, 4), pytest.raises(ValueError, match=r"batch_size=10.* over 4 .* 12"):
        next(iter(pipeline))
