"""What users of Kauldron's `PyGrainPipeline` write, beside Grain where it has the same job."""

import functools
import inspect
import itertools
import pickle
import types

import numpy as np
import pytest
import torch

from callbacks.data import Pipeline, PipelineError, ReadOptions
from tests.data.support import joined, numbered, on_each_rank, taken, with_draw

grain = pytest.importorskip("grain")

ONCE = {"num_epochs": 1, "shuffle": False, "num_workers": 0}


def test_every_argument_reads_back():
    given = {
        "source": [1, 2, 3, 4],
        "batch_size": 2,
        "seed": np.array([1, 2]),
        "shuffle": False,
        "transforms": {"plain": abs},
        "num_epochs": 3,
        "batch_drop_remainder": "pad",
        "num_workers": 0,
        "read_options": grain.ReadOptions(2, 8),
        "enable_profiling": True,
        "per_worker_buffer_size": 5,
        "worker_init_fn": print,
        "shard_by_process": False,
    }
    assert given.keys() == inspect.signature(Pipeline).parameters.keys()
    pipeline = Pipeline(**given)
    assert [name for name in given if getattr(pipeline, name) is not given[name]] == []


def test_a_subclass_keeps_its_own_attribute_of_an_arguments_name():
    class Own(Pipeline):
        def __init__(self):
            self.transforms = "mine"
            super().__init__([1], transforms=abs)
            self.seed = "also mine"

    assert (Own().transforms, Own().seed) == ("mine", "also mine")


def test_seeds_of_every_kind():
    jax = pytest.importorskip("jax")
    keys = (jax.random.key(7), jax.random.PRNGKey(7), np.array([0, 7], np.uint32), np.int8(0), None)
    found = [taken(numbered(9, seed=key), 9) for key in keys]
    assert found == [taken(numbered(9, seed=seed), 9) for seed in [(0, 7)] * 3 + [0] * 2]
    assert found[0] != found[-1]


def filtered():
    shuffled = grain.MapDataset.range(40).shuffle(seed=1).map(lambda n: n + 100)
    return shuffled.filter(lambda n: n % 3)[2:30]


@pytest.mark.parametrize("place", ["source", "ds_for_current_process", "ds_with_transforms"])
def test_a_grain_dataset_gives_what_grain_gives(place):
    kind = type("Own", (Pipeline,), {place: lambda self, rng=None: filtered()})
    make = functools.partial(Pipeline, filtered()) if place == "source" else kind
    expected = [batch.tolist() for batch in filtered().to_iter_dataset().batch(4)]
    pipeline = make(batch_size=4, batch_drop_remainder="keep", **ONCE)
    assert ([batch.tolist() for batch in pipeline], len(pipeline)) == (expected, len(expected))


def test_a_filtered_source_keeps_ranks_in_step():
    def batches():
        pipeline = Pipeline(filtered(), batch_size=4, transforms=with_draw, num_workers=0)
        return taken(pipeline, 12)

    assert joined(on_each_rank(2, batches)) == batches()


def test_an_endless_grain_dataset_cannot_be_filtered():
    with pytest.raises(ValueError, match="Leave its repeat"):
        Pipeline(filtered().repeat())


class Tripled(Pipeline):
    def ds_with_transforms(self, rng=None):
        kept = super().ds_with_transforms(rng).filter(lambda pair: pair[0] % 2)
        return kept.map(lambda pair: (3 * pair[0], pair[1]))


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"read_options": ReadOptions(2, 4)}])
def test_an_override_of_ds_with_transforms_is_iterated_with_new_draws_each_epoch(options):
    def make(**options):
        return Tripled(range(8), transforms=with_draw, **{"num_workers": 0, **options})

    rows = [row for (row,) in taken(make(**options), 12)]
    epochs = [sorted(number for number, _ in rows[at : at + 4]) for at in (0, 4, 8)]
    assert (epochs, len({draw for _, draw in rows})) == ([[3, 9, 15, 21]] * 3, 12)
    taken(first := make(), 5)
    (resumed := make()).load_state_dict(first.state_dict())
    assert [row for (row,) in taken(resumed, 7)] == rows[5:]


def test_an_override_may_filter_on_what_is_random():
    class Lucky(Pipeline):
        def ds_with_transforms(self, rng=None):
            return super().ds_with_transforms(rng).filter(lambda pair: pair[1] % 2)

    rows = taken(Lucky(range(20), transforms=with_draw, num_workers=0), 60)
    assert {draw % 2 for ((_, draw),) in rows} == {1}


def test_an_override_seeds_grain_with_its_key_as_in_kauldron():
    class Own(Pipeline):
        def ds_with_transforms(self, rng):
            numbers = grain.MapDataset.range(6).seed(rng.as_seed())
            return numbers.shuffle(rng.fold_in("shuffle").as_seed()).random_map(with_draw)

    def rows(seed):
        return [row for (row,) in taken(Own(seed=seed, shuffle=False, num_workers=0), 12)]

    assert rows(0) == rows(0) != rows(1)
    assert sorted(number for number, _ in rows(0)) == sorted([*range(6)] * 2)
    assert len({draw for _, draw in rows(0)}) == 12


class Odd(grain.transforms.Filter):
    def filter(self, element):
        return element % 2


class Twice(grain.experimental.FlatMapTransform):
    max_fan_out = 2

    def flat_map(self, element):
        return [element, -element]


def test_filters_flat_maps_and_slices_give_what_grain_gives():
    slice_dataset = types.SimpleNamespace(slice=slice(1, 12))  # All that Kauldron's class holds.
    transforms = [slice_dataset, lambda n: n + 1, Odd(), Twice(), lambda n: n * 10]
    theirs = grain.MapDataset.range(20)[1:12].map(transforms[1]).filter(Odd())
    theirs = grain.experimental.FlatMapMapDataset(theirs, Twice()).map(transforms[-1])

    class Same(Pipeline):
        def ds_for_current_process(self, rng=None):
            return super().ds_for_current_process(rng)

    for kind in (Pipeline, Same):
        pipeline = kind(range(20), transforms=transforms, enable_profiling=True, **ONCE)
        assert list(pipeline) == list(theirs) == list(pipeline.ds_with_transforms())


def test_a_filter_that_keeps_nothing_or_changes_its_mind_is_named():
    with pytest.raises(ValueError, match=r"What transforms\[0\] \(Odd\) left is empty"):
        Pipeline([2, 4], transforms=[Odd()])
    pipeline = Pipeline(source := [1, 3], transforms=[Odd()], **ONCE)
    source[1] = 4
    with pytest.raises(PipelineError, match="dropped an example that it kept before"):
        list(pipeline)


@pytest.mark.parametrize("way", ["drop", "keep", "pad"])
def test_the_last_batch_is_what_grain_makes(way):
    examples = [{"x": np.full(2, n, np.float32), "y": n} for n in range(1, 8)]
    pad = functools.partial(grain.experimental.batch_and_pad, batch_size=3)
    theirs = grain.MapDataset.source(examples).batch(
        3, drop_remainder=way == "drop", batch_fn=pad if way == "pad" else None
    )
    pipeline = Pipeline(examples, batch_size=3, batch_drop_remainder=way, **ONCE)
    for batches in (list(pipeline), [pipeline[n] for n in range(len(pipeline))]):
        assert list(map(as_lists, batches)) == list(map(as_lists, theirs))


def as_lists(batch):
    return {key: value.tolist() for key, value in batch.items()}


def test_padding_on_several_ranks_repeats_no_example():
    def last_batch():
        examples = [(torch.tensor(n), "text", [n, n]) for n in range(1, 6)]
        batch = Pipeline(examples, batch_size=4, batch_drop_remainder="pad", **ONCE)[-1]
        return batch[0].tolist(), batch[1], batch[2].tolist()

    assert on_each_rank(2, last_batch) == [
        ([5, 0], ["text", ""], [[5, 5], [0, 0]]),
        ([0, 0], ["", ""], [[0, 0], [0, 0]]),
    ]


def test_an_unknown_remainder_is_named():
    with pytest.raises(ValueError, match=r"batch_drop_remainder='fill' is not"):
        Pipeline([1], batch_drop_remainder="fill")


def test_a_batch_by_its_number_consumes_nothing():
    pipeline = numbered(10, batch_size=4)
    picked = [[pipeline[n]] for n in (7, 0)]
    batches = taken(pipeline, 8)
    assert list(map(taken, picked)) == [batches[7:], batches[:1]]
    with pytest.raises(IndexError, match="no last batch"):
        pipeline[-1]
    with pytest.raises(IndexError, match="a pass has 2 batches"):
        numbered(10, batch_size=4, num_epochs=1)[2]


def test_without_sharding_each_process_gets_everything():
    def rows():
        pipeline = numbered(8, batch_size=4, num_epochs=1, shard_by_process=False)
        batches = taken(pickle.loads(pickle.dumps(pipeline)))
        assert list(map(len, batches)) == [2] * 4
        return list(itertools.chain(*batches))

    alone = [row for (row,) in taken(numbered(8, num_epochs=1))]
    assert on_each_rank(2, rows) == [alone, alone]


class Indexed(grain.transforms.MapWithIndex):
    def map_with_index(self, index, element):
        return index, element


def test_an_index_is_grains_around_filters_and_slices():
    numbers, part = grain.MapDataset.range(10, 18), types.SimpleNamespace(slice=slice(2, 4))
    for transforms, theirs in (
        ([Odd(), Odd(), Indexed()], numbers.filter(Odd()).map_with_index(Indexed())),
        ([Indexed(), part], numbers.map_with_index(Indexed())[2:4]),
        ([part, Indexed()], numbers[2:4].map_with_index(Indexed())),
    ):
        assert list(Pipeline(range(10, 18), transforms=transforms, **ONCE)) == list(theirs)


@pytest.mark.parametrize("way", ["slice", "grain"])
def test_a_sliced_or_filtered_override_draws_anew(way):
    class Own(Pipeline):
        def ds_with_transforms(self, rng):
            if way == "slice":
                return super().ds_with_transforms(rng)[:3]
            return grain.MapDataset.range(6).seed(1).filter(Odd()).random_map(with_draw)

    rows = [row for (row,) in taken(Own(range(6), transforms=with_draw, num_workers=0), 9)]
    assert [len(set(column)) for column in zip(*rows, strict=True)] == [3, 9]


def test_an_endless_grain_dataset_is_not_drawn_with_replacement():
    pipeline = Pipeline(grain.MapDataset.range(50).shuffle(1).repeat(), num_workers=0)
    assert sorted(itertools.islice(pipeline, 50)) == [*range(50)]


def test_a_pipeline_is_not_taken_for_a_dataset():
    pipeline = numbered(8, batch_size=2, num_epochs=1)
    with pytest.raises(TypeError, match="was passed to a DataLoader"):
        next(iter(torch.utils.data.DataLoader(pipeline, batch_size=2)))
    with pytest.raises(TypeError, match="use Mix"):
        Pipeline(pipeline)
    with pytest.warns(UserWarning, match="Setting shuffle .* has no effect"):
        pipeline.shuffle = False


def test_the_twin_for_an_evaluation_has_no_zeros():
    pipeline = Pipeline([1, 2, 3], batch_size=2, batch_drop_remainder="pad", **ONCE)
    assert [batch.tolist() for batch in pipeline.without_padding()] == [[1, 2], [3]]
