import copy
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.data.support import Tens, as_rank, joined, numbered, on_each_rank, rows, taken, with_draw


def state_after(count, pipeline):
    taken(pipeline, count)
    return pipeline.state_dict()


def resumed(state, pipeline):
    pipeline.load_state_dict(state)
    return pipeline


@given(st.integers(12, 40), st.sampled_from([1, 2, 3]), st.sampled_from([1, 2, 3]), st.data())
def test_a_resume_at_any_batch_on_any_ranks_gives_the_rest(length, before, after, data):
    def build():
        return numbered(length, batch_size=6, num_epochs=2)

    unbroken = build()
    whole, following = taken(unbroken), taken(unbroken)
    count = data.draw(st.integers(0, len(whole)))
    states = on_each_rank(before, lambda: state_after(count, build()))
    assert states == [states[0]] * before

    def two_passes():
        pipeline = resumed(states[0], build())
        return taken(pipeline), taken(pipeline)

    rest, next_pass = zip(*on_each_rank(after, two_passes), strict=True)
    assert (joined(rest), joined(next_pass)) == (whole[count:], following)


@given(st.integers(1, 20), st.none() | st.integers(1, 7), st.none() | st.integers(1, 3), st.data())
def test_a_resume_keeps_a_short_last_batch_and_single_examples(length, size, epochs, data):
    def build():
        return numbered(length, batch_size=size, num_epochs=epochs, batch_drop_remainder=False)

    whole = taken(build(), 70)
    count = data.draw(st.integers(0, len(whole)))
    assert taken(resumed(state_after(count, build()), build()), 70 - count) == whole[count:]


def test_the_state_counts_what_was_consumed_and_not_what_was_fetched():
    ahead = numbered(99, batch_size=3, num_workers=2, per_worker_buffer_size=4)
    batches = iter(ahead)
    next(batches)
    assert ahead.state_dict() == state_after(1, numbered(99, batch_size=3))
    other = resumed(ahead.state_dict(), numbered(99, batch_size=3, num_workers=1))
    assert taken(other, 5) == taken(batches, 5)


def test_the_state_is_integers_that_load_with_weights_only():
    state = state_after(3, numbered(10, seed=[2**80, 1]))
    torch.save(state, "state.pt")
    assert torch.load("state.pt", weights_only=True) == state
    assert {type(value) for value in state.values()} == {int}
    assert state["version"] == 1


def test_a_state_from_after_a_loop_resumes_with_the_next_pass():
    pipeline = numbered(8, batch_size=4, num_epochs=1)
    other = resumed(state_after(None, pipeline), numbered(8, batch_size=4, num_epochs=1))
    assert other.passes_done == 1
    assert taken(other) == taken(pipeline) != []


def test_a_running_loop_follows_a_loaded_state():
    pipeline = numbered(20, batch_size=2)
    start, batches = pipeline.state_dict(), iter(pipeline)
    first = taken(batches, 3)
    pipeline.load_state_dict(start)
    assert taken(batches, 3) == first


def test_a_resume_may_change_the_batch_size_and_lengthen_the_first_pass():
    state = state_after(2, numbered(10, batch_size=3, num_epochs=1))
    longer = resumed(state, numbered(10, batch_size=14, num_epochs=2))
    assert taken(longer) == [taken(numbered(10, batch_size=20), 1)[0][6:]]


def test_an_unused_iterator_and_the_spec_consume_nothing():
    pipeline = numbered(10, batch_size=2, num_epochs=1)
    batches = iter(pipeline)
    first = rows(next(batches))
    iter(pipeline)
    assert pipeline.element_spec[0].shape == (2,)
    assert [first, *taken(batches)] == taken(numbered(10, batch_size=2, num_epochs=1))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_of_a_running_pipeline_has_its_position(clone):
    pipeline = numbered(10, batch_size=2)
    batches = iter(pipeline)
    next(batches)
    assert taken(clone(pipeline), 9) == taken(batches, 9)


def test_two_loops_at_once_are_refused():
    pipeline = numbered(10)
    with pytest.raises(RuntimeError, match="its own Pipeline"):
        list(zip(pipeline, pipeline, strict=True))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"length": 11}, "another source.* 10 examples.* 11"),
        ({"seed": 1}, "another seed"),
        ({"shuffle": False}, "shuffle=True"),
        ({"num_epochs": 1}, "num_epochs=2"),
    ],
)
def test_a_state_from_another_pipeline_is_refused(change, words):
    state = state_after(15, numbered(10, num_epochs=2))
    with pytest.raises(ValueError, match=words):
        numbered(**{"length": 10, "num_epochs": 2, **change}).load_state_dict(state)


def test_a_subclasss_shards_resume_only_on_as_many_processes():
    state = state_after(1, Tens(num_workers=0, transforms=with_draw))
    with as_rank(0, 2), pytest.raises(ValueError, match=r"1 shard.* 2 shard"):
        Tens().load_state_dict(state)


@pytest.mark.parametrize(
    ("spoil", "error", "words"),
    [
        (lambda state: None, TypeError, "NoneType"),
        (lambda state: {"data": state}, ValueError, "no 'version'"),
        (lambda state: {**state, "version": 2}, ValueError, "Upgrade"),
        (lambda state: {**state, "position": -1}, ValueError, "position=-1"),
    ],
)
def test_what_is_no_state_is_refused(spoil, error, words):
    with pytest.raises(error, match=words):
        numbered(10).load_state_dict(spoil(numbered(10).state_dict()))
