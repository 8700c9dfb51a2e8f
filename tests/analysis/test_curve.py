import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from callbacks.analysis.curve import Stretches, ThinnedCurve

POINT = st.tuples(
    st.integers(-5, 10**4), st.floats(-1e6, 1e6) | st.sampled_from([math.nan, math.inf])
)


@given(
    st.lists(st.lists(POINT, min_size=1, max_size=20), min_size=1, max_size=4), st.integers(3, 30)
)
def test_each_stretch_has_the_extremes_and_the_mean_of_its_points(parts, most):
    curve = None
    for part in parts:
        steps, values = np.array([p[0] for p in part]), np.array([p[1] for p in part])
        points = Stretches.of_points(steps, values, steps * 1.0, steps * 0)
        if curve is None:
            curve = ThinnedCurve(points, values, most)
        else:
            curve.add(points, values)
    everything, found = [point for part in parts for point in part], curve.stretches
    assert len(found.steps) <= most and curve.count == len(everything)
    assert curve.last.step == max(everything)[0]
    for at, (before, last) in enumerate(zip([-6, *found.steps], found.steps, strict=False)):
        own = [(value, step) for step, value in everything if before < step <= last]
        finite = [point for point in own if math.isfinite(point[0])]
        assert found.is_bad[at] == (len(finite) < len(own))
        if finite:
            assert (found.lows[at], found.low_steps[at]) == min(finite)
            assert (-found.highs[at], found.high_steps[at]) == min((-v, s) for v, s in finite)
            assert found.means[at] == pytest.approx(np.mean([v for v, _ in finite]), abs=1e-6)
