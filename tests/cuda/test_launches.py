"""How many kernels and copies `self.log` of 20 keys adds to a step."""

import pytest

from benchmarks import launches
from tests.support.loops import Memory

TENSORS, DICT, FLOATS = launches.WAYS


@pytest.mark.parametrize(("name", "most"), [(TENSORS, 25), (DICT, 6), (FLOATS, 6)])
def test_far_fewer_launches_give_the_same_bits(name, most, seen):
    baseline, _ = launches.fit(lambda module, values: None)
    lightnings, expected = launches.fit(launches.WAYS[name])
    ours, found = launches.fit(launches.WAYS[name], memory := Memory())
    assert 0 < ours - baseline <= most <= (lightnings - baseline) / 4
    assert len(found) == 60 and found.keys() == expected.keys()
    for key, value in expected.items():
        assert (found[key].item(), found[key].dtype) == (value.item(), value.dtype)
    assert memory.curves["train/metric_3"][-1] == (6, expected["metric_3_step"].item())
    assert memory.curves["train/metric_3_epoch"] == [(6, expected["metric_3_epoch"].item())]
