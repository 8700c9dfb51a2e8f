import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from callbacks.metrics.ranks.layout import Layout
from callbacks.metrics.ranks.merger import Merger
from callbacks.metrics.ranks.replicas import Replicas
from callbacks.metrics.ranks.reports import Encoder, decode
from callbacks.metrics.recording.recorder import Mark
from callbacks.values.scalars.points import KEYS, POINT, join, new_group
from callbacks.values.scalars.rows import Rows

STEPS = 4
REDUCE = {"sum": sum, "min": min, "max": max}
entries = st.dictionaries(
    st.tuples(st.integers(1, STEPS), st.sampled_from(["mean", *REDUCE])),
    st.tuples(st.integers(-99, 99), st.integers(1, 9)),
)


def points_at(step, logged):
    chosen = [(how, *pair) for (at, how), pair in logged.items() if at == step]
    points = np.zeros(len(chosen), POINT)
    points["group"] = points["step"] = step
    points["key"] = [KEYS.id_of(how, how) for how, _, _ in chosen]
    points["value"] = [value for _, value, _ in chosen]
    points["weight"] = [weight for _, _, weight in chosen]
    return points


@given(st.lists(entries, min_size=2, max_size=4), st.randoms())
def test_the_result_does_not_depend_on_when_each_rank_reports(ranks, random):
    merger, released = Merger(Replicas(Layout(len(ranks)), print), None, print), []
    encoders, done = list(map(Encoder, range(len(ranks)))), [0] * len(ranks)
    turns = [*range(len(ranks))] * STEPS
    random.shuffle(turns)
    for rank in turns:
        step = done[rank] = done[rank] + 1
        points = points_at(step, ranks[rank])
        if rank:
            merger.add([decode(encoders[rank].encode(points, step, False, False))], 0)
        else:
            merger.add_own(points, step, [], False, 0)
        released.append(merger.release(0))

    expected = []
    for step, how in sorted({place for logged in ranks for place in logged}):
        values, weights = zip(*(r[step, how] for r in ranks if (step, how) in r), strict=True)
        value = np.average(values, weights=weights) if how == "mean" else REDUCE[how](values)
        expected.append((step, how, round(value, 6)))
    rows = Rows(join(*released))
    assert sorted((r.step, k, round(v, 6)) for r in rows for k, v in r.values.items()) == expected


def test_an_evaluation_that_a_rank_is_still_in_at_the_end_has_no_result():
    merger = Merger(Replicas(Layout(2), print), None, print)
    result = points_at(2, {(2, "mean"): (5, 1)})
    result["group"] = group = new_group()
    merger.add_own(result, 2, [Mark(2, "eval", group)], False, 0)
    merger.add([decode(Encoder(1).encode(points_at(2, {}), 2, True, False))], 9)
    merger.drop_cut_evaluations((), heard_since=5)
    assert not len(merger.release(10, everything=True))
