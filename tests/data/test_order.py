import collections
import itertools
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from callbacks.data import Pipeline
from callbacks.data.order import BLOCK
from tests.data.support import Tens, as_rank, joined, numbered, on_each_rank, taken, with_draw

SEEDS = st.integers(-(2**70), 2**70) | st.lists(st.integers(0, 9), min_size=1, max_size=3)


def flat(batches):
    return list(itertools.chain(*batches))


def indices(batches):
    return [index for index, _ in flat(batches)]


@given(st.integers(1, 40), st.integers(1, 50), st.integers(1, 3), SEEDS, st.booleans())
def test_each_example_comes_once_in_each_epoch(length, size, epochs, seed, shuffle):
    options = {"seed": seed, "shuffle": shuffle, "batch_drop_remainder": False}
    pipeline = numbered(length, batch_size=size, num_epochs=epochs, **options)
    batches = taken(pipeline)
    found = np.reshape(indices(batches), (epochs, length))
    assert (np.sort(found) if shuffle else found).tolist() == [list(range(length))] * epochs
    assert len(batches) == len(pipeline)


@settings(max_examples=15)
@given(st.integers(BLOCK - 1, 9 * BLOCK) | st.sampled_from([2 * BLOCK, 2 * BLOCK + 1]), SEEDS)
def test_a_large_source_is_permuted_and_mixed(length, seed):
    options = {"num_epochs": 2, "batch_drop_remainder": False, "num_workers": 0}
    batches = Pipeline(range(length), batch_size=1000, seed=seed, **options)
    first, second = torch.cat(list(batches)).view(2, length).numpy()
    assert sorted(first) == sorted(second) == list(range(length))
    for a, b in [(first, np.arange(length)), (first, second), (first[1:], first[:-1])]:
        assert abs(np.corrcoef(a, b)[0, 1]) < 0.08


def test_every_order_of_a_small_source_is_as_likely():
    counts = collections.Counter(
        tuple(indices([b])) for b in taken(numbered(4, batch_size=4), 2400)
    )
    assert len(counts) == 24
    assert 60 < min(counts.values()) <= max(counts.values()) < 140


@given(st.integers(1, 40), st.integers(1, 3), st.sampled_from([2, 3, 4, 6]), SEEDS)
def test_the_global_batches_are_the_same_for_any_number_of_ranks(length, times, ranks, seed):
    def run():
        return taken(numbered(length, batch_size=ranks * times, seed=seed), 12)

    assert joined(on_each_rank(ranks, run)) == run()


@given(st.integers(1, 40), st.integers(1, 3), st.integers(2, 5))
def test_ranks_share_a_short_last_batch_and_repeat_only_to_leave_none_idle(length, times, ranks):
    def run():
        options = {"num_epochs": 1, "batch_drop_remainder": False}
        return taken(numbered(length, batch_size=ranks * times, **options))

    by_rank = on_each_rank(ranks, run)
    *whole, last = run()
    assert all(flat(by_rank))
    assert joined(by_rank) == [*whole, (last * ranks)[: max(len(last), ranks)]]


@pytest.mark.parametrize(("drop", "count"), [(True, 3), (False, 4)])
def test_ranks_get_equally_many_single_examples(drop, count):
    by_rank = on_each_rank(3, lambda: taken(numbered(10, num_epochs=1, batch_drop_remainder=drop)))
    assert len(joined(by_rank)) == count
    assert flat(joined(by_rank))[:9] == flat(taken(numbered(10), 9))


@settings(max_examples=10)
@given(st.integers(1, 40), st.none() | st.integers(1, 8), st.integers(1, 3), st.integers(1, 3))
def test_the_batches_are_the_same_for_any_number_of_workers(length, size, workers, buffer):
    options = {"batch_size": size, "num_epochs": 2, "batch_drop_remainder": False}
    spread = numbered(length, num_workers=workers, per_worker_buffer_size=buffer, **options)
    assert taken(spread) == taken(numbered(length, **options))


def test_random_numbers_follow_the_example_and_not_its_place():
    shuffled = flat(taken(numbered(30, batch_size=5, num_epochs=2)))
    in_order = flat(taken(numbered(30, shuffle=False, num_epochs=2)))
    assert sorted(shuffled[:30]) + sorted(shuffled[30:]) == in_order
    assert len({draw for _, draw in in_order}) == 60


def test_a_transforms_numbers_do_not_depend_on_what_an_earlier_one_drew():
    def draws(count):
        def first(element, rng):
            rng.integers(9, size=count, dtype=np.uint32)
            return element

        return taken(numbered(9, transforms=[first, with_draw]), 9)

    assert draws(1) == draws(100) != taken(numbered(9), 9)


def test_seeds_give_different_orders_and_a_lone_integer_is_a_sequence_of_one():
    runs = [taken(numbered(50, seed=seed), 50) for seed in (1, [1], np.int64(1), (1, 0), 2)]
    assert runs[0] == runs[1] == runs[2]
    assert len({tuple(indices(run)) for run in runs}) == 3


def test_the_order_of_state_version_1_never_changes():
    assert indices(taken(numbered(10), 10)) == [4, 3, 5, 0, 7, 9, 1, 2, 8, 6]
    assert taken(numbered(10**9), 2) == [
        [(711383256, 2534271931870998295)],
        [(868525073, 3644151261004544535)],
    ]


def test_passes_go_on_through_the_epochs():
    pipeline = numbered(12, batch_size=4, num_epochs=2)
    assert taken(pipeline) + taken(pipeline) == taken(numbered(12, batch_size=4), 12)
    assert pipeline.passes_done == 2


def test_only_the_last_batch_of_a_pass_is_dropped():
    pipeline = numbered(10, batch_size=4, num_epochs=3)
    assert taken(pipeline) == taken(numbered(10, batch_size=4), 7)
    assert len(pipeline) == 7


def test_after_a_break_a_finite_pipeline_begins_a_pass_and_an_endless_one_goes_on():
    stream = taken(numbered(12, batch_size=4), 6)
    finite, endless = numbered(12, batch_size=4, num_epochs=1), numbered(12, batch_size=4)
    assert taken(finite, 1) + taken(finite) == stream[:1] + stream[3:]
    assert taken(endless, 1) + taken(endless, 5) == stream


def test_a_billion_examples_need_little_memory_to_start_and_to_resume():
    tracemalloc.start()
    try:
        pipeline = numbered(10**9, batch_size=64)
        first = taken(pipeline, 1)
        pipeline.load_state_dict({**pipeline.state_dict(), "position": 10**9})
        second = taken(pipeline, 1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(set(indices(first + second))) == 128
    assert peak < 10e6


@given(st.integers(8, 40), st.integers(1, 2), st.integers(1, 4))
def test_the_shards_split_the_first_epoch_as_the_batches_do(length, times, ranks):
    everything = []
    for rank in range(ranks):
        with as_rank(rank, ranks):
            pipeline = numbered(length, batch_size=times * ranks, num_epochs=1)
            shard, transformed = pipeline.ds_for_current_process(), pipeline.ds_with_transforms()
            examples = flat(taken(pipeline))
        assert transformed[: len(examples)] == examples
        assert [index for index, _ in transformed] == list(shard)
        assert shard[-1] == shard[len(shard) - 1]
        everything += shard
    assert sorted(everything) == list(range(length))


def test_a_shard_takes_another_seed_or_a_generator():
    pipeline = numbered(20)
    assert list(pipeline.ds_with_transforms(5)) == list(numbered(20, seed=5).ds_with_transforms())
    a, b = (list(pipeline.ds_for_current_process(np.random.default_rng(1))) for _ in range(2))
    assert a == b != list(pipeline.ds_for_current_process())
    with pytest.raises(IndexError, match="20 examples"):
        pipeline.ds_for_current_process()[20]


def test_a_subclass_gives_the_examples_in_place_of_a_source():
    pipeline = Tens(batch_size=2, transforms=with_draw, num_epochs=2, num_workers=0)
    batches = taken(pipeline)
    assert sorted(flat(batches[:2])) == list(pipeline.ds_with_transforms())
    assert sorted(indices(batches[2:])) == [10, 20, 30, 40]
    assert pipeline.element_spec[0].shape == (2,)


def test_a_subclasss_shards_draw_different_numbers():
    a, b = on_each_rank(2, lambda: list(Tens(transforms=with_draw).ds_with_transforms()))
    assert len(set(a + b)) == 8
