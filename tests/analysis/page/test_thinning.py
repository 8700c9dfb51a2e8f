"""However a curve or an axis is thinned, the page has only what the run had."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from callbacks.analysis.page.axes import Axis
from callbacks.analysis.page.epochs import EpochSpans
from callbacks.analysis.page.outline import Outline
from tests.support.stored_runs import store

VALUES = st.floats(-1e6, 1e6) | st.sampled_from([math.nan, math.inf, -1.7e308, 1.7e308, 0.0])
CURVES = st.lists(st.tuples(st.integers(1, 40), VALUES), min_size=1, max_size=120)
# Draws each packed line with the page's own scripts, and gives the corners of what is drawn.
DRAW = """
const [packed, zoom] = arguments;
const run = { name: "a", number: 0, axes: {}, marks: [] };
state.zoom = { step: zoom };
const view = drawnChart(seriesOf({ axis: "step", lines: [unpackedLine(run, packed)] }), 500);
const read = ([x, y]) => [view.x.value(Number(x)), view.y.value(Number(y))];
return ["line", "dots"].map((part) =>
  view.picture.querySelector(`.raw .${part}`).getAttribute("d").split("M").slice(1)
    .map((piece) => piece.split("L").map((corner) => read(corner.split(/[ h]/)))));
"""


def thinned(steps, values, most, parts):
    outline = Outline(most)
    for some in filter(len, np.array_split(np.arange(len(steps)), parts)):
        outline.add(steps[some], values[some])
    return json.loads(json.dumps(outline.columns(), allow_nan=False))


@given(CURVES, st.integers(3, 40), st.integers(1, 5), st.randoms(), st.booleans())
def test_an_outline_has_only_the_curves_own_points(points, most, parts, random, is_shuffled):
    gaps, values = map(np.array, zip(*points, strict=True))
    steps, order = gaps.cumsum() - 5, list(range(len(gaps)))
    if is_shuffled:
        random.shuffle(order)
    packed = thinned(steps[order], values[order], most, parts)
    kept = np.cumsum(packed["steps"])
    places = steps.searchsorted(kept)
    assert (steps[places] == kept).all() and (places[0], places[-1]) == (0, len(steps) - 1)
    had = np.where(np.isfinite(values), values, np.nan)[places]
    np.testing.assert_allclose(np.array(packed["values"], float), had, rtol=1e-4)
    assert all(places[i] == places[i - 1] + 1 for i in np.cumsum(packed["joined"], dtype=int))
    if len(finite := values[np.isfinite(values)]):
        assert {finite.min(), finite.max()} <= set(values[places])
    assert len(packed["means"]) <= most and sum(packed["counts"]) == len(finite)


def test_any_thinned_curve_is_drawn_only_through_values_that_it_had(page):
    store("a", {"loss": [1]})
    page.report()
    for seed in range(30):
        random = np.random.default_rng(seed)
        count = random.integers(300, 3000)
        steps = random.integers(1, random.choice([2, 9]), count).cumsum()
        values = random.standard_t(2, count).cumsum() * 10.0 ** random.integers(-9, 9)
        values[random.integers(0, count, seed % 3)] = math.nan
        packed = thinned(steps, values, int(random.integers(8, 200)), random.integers(1, 6))
        middle, reach = int(random.choice(np.cumsum(packed["steps"]))), 8 * packed["width"]
        zoom = [middle - reach, middle + reach] if seed % 2 else None
        lines, dots = page.browser.execute_script(DRAW, packed, zoom)
        assert lines or dots
        for piece in map(np.array, lines + dots):
            places = steps.searchsorted(piece[:, 0] - 0.5)
            assert np.allclose(piece[:, 0], steps[places], atol=0.05), seed
            span = np.nanmax(values) - np.nanmin(values)
            assert np.allclose(piece[:, 1], values[places], rtol=0, atol=span * 1e-4), seed
            is_in_a_pixel = np.diff(piece[:, 0]) < reach / 150
            assert zoom is None or ((np.diff(places) == 1) | is_in_a_pixel).all(), seed


def test_an_axis_keeps_both_sides_of_a_pause():
    steps = np.arange(600_000)
    seconds = steps + np.random.default_rng(0).random(len(steps)) + 1e5 * (steps > 123_456)
    axis = Axis(16)
    for some in np.array_split(steps, 7):
        axis.add(some, seconds[some])
    found = axis.columns()
    assert np.abs(np.interp(steps, np.cumsum(found["steps"]), found["places"]) - seconds).max() < 1
    assert axis.only_grows and not found["isExact"]


@pytest.mark.parametrize(
    ("epochs", "step", "place"),
    [
        ({step: (step - 1) // 10 for step in range(1, 14)}, 13, 1.3),
        ({step: step // 10 for step in range(25)}, 9, 1),  # Its steps count from 0.
        ({29: 0, 49: 1, 59: 1, 89: 2}, 59, 2),  # Lightning, with an evaluation after each epoch.
        ({step: (step + 9) // 10 for step in range(1, 25)}, 15, 1.5),  # mmengine's count from 1.
        ({0: 0, 1: 1, 2: 2}, 0, 1),  # Keras
        ({1: 1, 2: 2, 3: 3}, 1, 1),  # Ultralytics
        ({step: (step > 10) + (step > 40) for step in range(1, 50)}, 25, 1.5),
        ({40: 0, 80: 0, 120: 1}, None, None),
    ],
)
def test_a_steps_place_in_the_epochs_is_known_or_not_given(epochs, step, place):
    spans = EpochSpans()
    spans.add(np.array(list(epochs)), np.array(list(epochs.values())))
    marks = spans.marks(None)
    assert (np.interp(step, *zip(*marks, strict=True)) if marks else None) == pytest.approx(place)
