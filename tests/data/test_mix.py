import itertools
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callbacks._utils.ranks import current_rank
from callbacks.data import Mix, Pipeline, PipelineError, ReadOptions
from tests.data.support import joined, on_each_rank, taken, with_draw


def mix(lengths=(5, 30), **options):
    """An example is a number, whose thousands tell its dataset, and a random number."""
    sources = (range(1000 * n, 1000 * n + length) for n, length in enumerate(lengths))
    members = [Pipeline(source, shuffle=False, transforms=with_draw) for source in sources]
    return Mix(members, **{"num_workers": 0, **options})


def rows_of(pipeline, batches=None):
    return list(itertools.chain(*taken(pipeline, batches)))


@given(
    st.lists(st.tuples(st.integers(1, 400), st.integers(1, 9)), min_size=1, max_size=4),
    st.booleans(),
)
def test_proportions_hold_and_no_example_repeats_before_its_dataset_is_through(members, shuffle):
    lengths, weights = zip(*members, strict=True)
    pipeline = mix(lengths, weights=weights, shuffle=shuffle, num_epochs=2)
    rows = rows_of(pipeline)
    assert len(set(rows)) == len(rows) == len(pipeline)
    for number, (length, weight) in enumerate(members):
        own = [example for example, _ in rows if example // 1000 == number]
        assert abs(len(own) - len(rows) * weight / sum(weights)) < len(members)
        for start in range(0, len(own), length):
            assert max(Counter(own[start : start + length]).values()) == 1


@pytest.mark.parametrize("weights", [None, [1, 3], [0.25, 0.5]])
def test_with_no_shuffle_an_epoch_has_the_examples_of_grains_mix(weights):
    grain = pytest.importorskip("grain")
    sources = [range(6), range(100, 130)]
    theirs = grain.MapDataset.mix(list(map(grain.MapDataset.source, sources)), weights)
    ours = list(Mix(sources, weights, False, num_epochs=1, num_workers=0))
    assert sorted(ours) == sorted(theirs)
    assert [n for n in ours if n < 100] == [*range(6)]


def test_the_batches_are_the_same_for_any_workers_threads_and_ranks():
    def batches(**options):
        return taken(mix(weights=[1, 2], batch_size=6, **options), 20)

    expected = batches()
    assert batches(num_workers=2) == batches(read_options=ReadOptions(3, 8)) == expected
    assert joined(on_each_rank(3, batches)) == expected != batches(seed=1)


@given(st.integers(0, 150))
def test_it_resumes_at_any_batch(stop):
    expected = taken(mix((300, 700), batch_size=8), stop + 3)
    taken(first := mix((300, 700), batch_size=8), stop)
    (resumed := mix((300, 700), batch_size=8)).load_state_dict(first.state_dict())
    assert taken(resumed, 3) == expected[stop:]


@pytest.mark.parametrize("other", [{"lengths": (5, 31)}, {"lengths": (30, 5)}])
def test_a_state_of_another_mix_is_refused(other):
    with pytest.raises(ValueError, match="another mix"):
        mix(**other).load_state_dict(mix().state_dict())


def test_each_has_its_own_transforms_and_a_mix_may_hold_a_mix():
    inner = Mix([Pipeline([1], transforms=lambda n: -n), [2]], transforms=lambda n: n * 10)
    outer = Mix([inner, [3, 3]], transforms=str, num_epochs=2, num_workers=0)
    assert Counter(outer) == {"-10": 2, "20": 2, "3": 4}
    assert (len(outer.datasets), outer.weights, outer.shuffle) == (2, None, True)


def test_a_dataset_that_shards_itself_may_stand_beside_one_that_does_not():
    class Own(Pipeline):
        def ds_for_current_process(self, rng=None):
            return range(current_rank()[0], 8, 2)

    def examples():
        return list(Mix([Own(), range(100, 108)], num_epochs=1, num_workers=0))

    first, second = on_each_rank(2, examples)
    assert (sorted(first + second), len(first)) == ([*range(8), *range(100, 108)], 8)


def test_a_huge_mix_starts_at_once_and_has_any_batch():
    pipeline = Mix([range(10**12), range(10**13, 10**14)], [1, 3], batch_size=256, num_workers=0)
    assert (pipeline[10**9] < 10**12).sum() == 64


def test_a_failure_names_the_dataset():
    with pytest.raises(PipelineError, match=r"datasets\[1\].transforms\[0\] \(len\) failed"):
        list(Mix([[1], Pipeline([2], transforms=len)], num_epochs=1, num_workers=0))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), "one or more"),
        ((Pipeline([1]),), "in a list"),
        (([[1], [2]], [1]), "1 numbers for 2 datasets"),
        (([[1], [2]], [1, 0]), r"weights\[1\]=0"),
    ],
)
def test_bad_input_names_the_cause(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Mix(*arguments)


def test_a_members_batch_size_is_named():
    with pytest.warns(UserWarning, match=r"batch_size of datasets\[0\] has no effect"):
        Mix([Pipeline([1, 2], batch_size=2)])


def test_with_no_shuffle_every_pass_has_the_same_examples_and_new_draws():
    pipeline = mix(shuffle=False, num_epochs=1)
    (examples, draws), (again, other_draws) = (zip(*rows_of(pipeline), strict=True) for _ in "12")
    assert (examples, {*draws} & {*other_draws}) == (again, set())


@pytest.mark.parametrize(("lengths", "weights"), [((1000, 100), [7, 3]), ((31, 4), [4, 6])])
def test_an_epoch_has_all_of_one_dataset(lengths, weights):
    rows = rows_of(mix(lengths, weights=weights, num_epochs=1))
    assert sum(example >= 1000 for example, _ in rows) == lengths[1]
