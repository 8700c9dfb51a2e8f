import collections

import pytest

from callbacks._utils.ranks import current_rank
from callbacks.data import Pipeline
from callbacks.hosts.model.evaluation import without_padding
from tests.data.support import on_each_rank

OPTIONS = {"num_epochs": 1, "num_workers": 0, "batch_drop_remainder": False}


def seen(pipeline):
    loader = without_padding({"held_out": pipeline})["held_out"]
    batches = list(loader)
    assert len(batches) == len(loader) > 0
    return [i for batch in batches for i in ([batch] if type(batch) is int else batch.tolist())]


@pytest.mark.parametrize("length", range(1, 10))
@pytest.mark.parametrize("batch_size", [None, 3, 6])
def test_evaluation_weighs_each_example_alike(length, batch_size):
    ranks = on_each_rank(3, lambda: seen(Pipeline(range(length), batch_size=batch_size, **OPTIONS)))
    counts = collections.Counter(i for rank in ranks for i in rank)
    assert counts == dict.fromkeys(range(length), 1 if length >= 3 else 3)


def test_evaluation_does_not_even_out_shards(monkeypatch):
    class EveryOther(Pipeline):
        def ds_for_current_process(self, rng=None):
            return range(current_rank()[0], 5, 2)

    monkeypatch.setattr("callbacks.data.pipeline.can_ask_other_processes", lambda: True)
    monkeypatch.setattr("callbacks.data.pipeline.lengths_in_all_processes", lambda _: [3, 2])
    ranks = on_each_rank(2, lambda: sorted(seen(EveryOther(batch_size=2, **OPTIONS))))
    assert ranks == [[0, 2, 4], [1, 3]]


def test_the_pipeline_itself_keeps_the_ranks_in_step():
    def batches_after_evaluation():
        pipeline = Pipeline(range(5), batch_size=4, **OPTIONS)
        seen(pipeline)
        return len(list(pipeline))

    assert on_each_rank(2, batches_after_evaluation) == [2, 2]
