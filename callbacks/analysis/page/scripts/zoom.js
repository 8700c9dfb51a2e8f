// All charts share the range of an x axis. Each has its own range of heights.

function zoomTo({ axis, isOnSteps, whole }, [low, high]) {
  if (high - low < (isOnSteps ? 2 : (whole[1] - whole[0]) * 1e-9) || low === high) return;
  change({ zoom: { ...state.zoom, [axis]: low <= whole[0] && whole[1] <= high ? null : [low, high] } });
}

// The range of that size around a place, as far as the chart's curves allow.
function rangeAround(middle, size, [first, last]) {
  if (size >= last - first) return [first, last];
  const low = clamp(middle - size / 2, first, last - size);
  return [low, low + size];
}

function zoomBy(chart, factor) {
  if (!chart?.view) return;
  const { range: [low, high], axis, whole } = chart.view;
  const { place } = cursor;
  const middle = place?.axis === axis && low <= place.x && place.x <= high ? place.x : (low + high) / 2;
  zoomTo(chart.view, rangeAround(middle, (high - low) * factor, whole));
}

// By a share of the range.
function panBy({ view }, share) {
  const [low, high] = view.range;
  if (view.isZoomed) zoomTo(view, rangeAround((low + high) / 2 + share * (high - low), high - low, view.whole));
}

// The heights between two rows of pixels.
function zoomHeights(chart, bottom, top) {
  chart.heights = [chart.view.y.value(bottom), chart.view.y.value(top)];
  chart.draw();
}

function resetZoom(charts) {
  for (const chart of charts) chart.heights = null;
  cursor.place = null;
  change({ zoom: {} });
}
