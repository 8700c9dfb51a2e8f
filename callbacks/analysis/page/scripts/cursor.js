// The point that the reader is on, and the tooltip that gives its step and its value.

const MOST_TOOLTIP_ROWS = 8;
// `place` outlives the point, so that zooming can close in on it.
const cursor = { chart: null, series: null, point: null, place: null, ring: svg("circle", { class: "ring", r: 4.5 }) };

function valueText({ kind }, { y, deviation, runs, text }) {
  if (kind === "marks") return text;
  if (kind === "raw" || kind === "bound") return numberText(y);
  const spread = runs?.length > 1 ? ` ± ${numberText(tidy(deviation, 2))}` : "";
  return numberText(tidy(y, 5)) + spread + (runs ? ` (${counted(runs.length, "run")})` : "");
}

function tooltipRow(series, point, isChosen) {
  const name = point.runs ? allNamesOf(point.runs) : series.name;
  const parts = [swatch(series.colour), html("span", {}, name), html("b", {}, valueText(series, point))];
  return html("div", { class: `row ${series.kind}${isChosen ? " chosen" : ""}` }, parts);
}

function showPoint(chart, series, point) {
  const { view } = chart;
  Object.assign(cursor, { chart, series, point, place: { axis: view.axis, x: point.x } });
  const py = series.kind === "marks" ? point.py : clamp(point.py, TOP, BOTTOM);
  view.picture.append(filled(cursor.ring, { cx: point.px, cy: py, color: series.colour }, []));

  let heading = `${chart.axis} ${withCommas(point.step)}`;
  if (!view.isOnSteps) heading += `, ${view.title} ${point.isExact ? numberText(tidy(point.x, 12)) : `≈ ${numberText(tidy(point.x, 4))}`}`;
  const rows = view.series
    .filter((other) => other.kind === series.kind || other.kind === "marks")
    .flatMap((other) => other.inside.filter((one) => one.step === point.step && one !== point).map((one) => [other, one]));
  const more = rows.splice(MOST_TOOLTIP_ROWS - 1).length;
  const tooltip = byId("tooltip");
  tooltip.replaceChildren();
  filled(tooltip, {}, [
    html("div", { class: "heading" }, heading),
    tooltipRow(series, point, true),
    rows.map(([other, one]) => tooltipRow(other, one, false)),
    more && html("div", { class: "note" }, `and ${more} more`),
    series.detail && html("div", { class: "note" }, series.detail),
  ]);
  tooltip.hidden = false;

  const box = view.picture.getBoundingClientRect();
  const [x, room] = [box.left + point.px, document.documentElement.clientWidth - tooltip.offsetWidth - 4];
  const left = x + 14 <= room ? x + 14 : x - 14 - tooltip.offsetWidth;
  const top = Math.min(box.top + py + 12, innerHeight - tooltip.offsetHeight - 4);
  Object.assign(tooltip.style, { left: `${scrollX + clamp(left, 4, room)}px`, top: `${scrollY + top}px` });
}

function hidePoint() {
  Object.assign(cursor, { series: null, point: null });
  cursor.ring.remove();
  byId("tooltip").hidden = true;
}

function nearestOf(points, distanceOf) {
  return points.reduce((best, point) => (distanceOf(point) < distanceOf(best) ? point : best), points[0]);
}

function showNearest(chart, px, py) {
  const distanceOf = (point) => Math.hypot(2 * (point.px - px), point.py - py);
  const found = chart.view.series
    .filter(({ inside }) => inside.length)
    .map((series) => [series, nearestOf(series.inside, distanceOf)]);
  // A faint line lies under a strong one.
  if (found.length) showPoint(chart, ...nearestOf(found, ([series, point]) => distanceOf(point) + 6 * Boolean(series.isFaint)));
}

// Goes so many points along its series, and so many series on. It begins at the best run's first point.
function moveCursor(chart, points, seriesOn) {
  const all = chart.view.series.filter(({ inside }) => inside.length);
  all.sort((one, other) => Boolean(one.isFaint) - Boolean(other.isFaint));
  if (!all.length) return;
  if (cursor.chart !== chart || !cursor.point) {
    const { inside } = all[0];
    return showPoint(chart, all[0], points === Infinity ? inside.at(-1) : inside[0]);
  }
  const number = all.findIndex(({ kind, name }) => kind === cursor.series.kind && name === cursor.series.name);
  const series = all.at(((all.includes(cursor.series) ? all.indexOf(cursor.series) : Math.max(number, 0)) + seriesOn) % all.length);
  const distanceOf = (point) => (point === cursor.point ? -1 : Math.abs(point.step - cursor.point.step));
  const from = series.inside.indexOf(nearestOf(series.inside, distanceOf));
  showPoint(chart, series, series.inside[clamp(from + points, 0, series.inside.length - 1)]);
}
