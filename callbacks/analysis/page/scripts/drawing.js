// Draws series as SVG. Every corner of a line is a point of its series.

const [HEIGHT, MARKS_AT, TOP, BOTTOM] = [250, 8, 18, 214];
const LETTER_WIDTH = 6.8;
// Points with others between them are joined only while a stretch is too narrow to be made out.
const WIDEST_JOINED_STRETCH = 5;
const MOST_DOTTED_POINTS = 40;
const SHAPES = {
  bad: "m-3.5 -3.5l7 7m0 -7l-7 7",
  alert: "m0 -4.5l4.5 8h-9z",
  restart: "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0 -7 0",
  failure: "m-3.5 -3.5h7v7h-7z",
};

const coordinate = (pixel) => Math.round(clamp(pixel, -1e6, 1e6) * 1000) / 1000;
const at = (x, y) => `${coordinate(x)} ${coordinate(y)}`;
const through = (points, y = "py") => points.map((point) => at(point.px, point[y])).join("L");
const hasHeight = (y) => y !== null && (!state.isLog || y > 0);

// Those in the range, and the next one on each side, to which a line may go on.
function pointsNear(points, [low, high]) {
  const [first, last] = [points.findIndex(({ x }) => x >= low), points.findLastIndex(({ x }) => x <= high)];
  return first < 0 || last < 0 ? [] : points.slice(Math.max(first - 1, 0), last + 2);
}

function heightsOf(all, [low, high]) {
  const heights = (isWanted) =>
    all
      .filter(({ kind }) => kind !== "marks")
      .flatMap(({ near }) => near.filter(isWanted))
      .flatMap(({ y, deviation }) => (deviation ? [y - deviation, y + deviation, y] : [y]))
      .filter((y) => hasHeight(y) && Number.isFinite(y));
  return extentOf(heights(({ x }) => low <= x && x <= high)) ?? extentOf(heights(() => true));
}

function piecesOf(points, joinsAll) {
  const pieces = [];
  points.forEach((point, i) => {
    if (!hasHeight(point.y)) return;
    const goesOn = i && hasHeight(points[i - 1].y) && !point.isBreak && (joinsAll || point.follows);
    if (goesOn) pieces.at(-1).push(point);
    else pieces.push([point]);
  });
  return pieces;
}

// Of the points in one column of pixels, the first, the last and the two extremes look like all.
function visiblyDifferent(points) {
  const kept = [];
  for (let start = 0, end = 0; start < points.length; start = end) {
    let [low, high] = [start, start];
    for (; end < points.length && Math.floor(points[end].px) === Math.floor(points[start].px); end++) {
      if (points[end].y < points[low].y) low = end;
      if (points[end].y > points[high].y) high = end;
    }
    for (const i of [...new Set([start, low, high, end - 1])].sort((a, b) => a - b)) kept.push(points[i]);
  }
  return kept;
}

// The count of runs, at the start of each piece, unless the band has all of its runs throughout.
function countLabels({ points, runs, near }, left, right) {
  if (points.every((point) => point.y === null || point.runs.length === runs.length)) return [];
  let free = left;
  return piecesOf(near, true).flatMap((piece) => {
    const point = piece.find(({ px }) => px >= free && px <= right);
    if (!point) return [];
    free = point.px + 48;
    const place = { x: Math.min(point.px + 3, right - 42), y: clamp(point.highPy - 6, TOP + 10, BOTTOM - 4) };
    return [svg("text", { class: "count", ...place }, counted(point.runs.length, "run"))];
  });
}

function drawnSeries(series, view) {
  const { near, kind, width } = series;
  const stretchWidth = near.length > 1 ? (width * (near.at(-1).px - near[0].px)) / (near.at(-1).step - near[0].step) : 0;
  series.isDotted = view.isZoomed && stretchWidth > WIDEST_JOINED_STRETCH;
  const pieces = kind === "bound" ? piecesOf(near, true).flat().map((one) => [one]) : piecesOf(near, !series.isDotted);
  const lines = pieces.filter((piece) => piece.length > 1).map(visiblyDifferent);
  const hasFew = series.isDotted || (near.length <= MOST_DOTTED_POINTS && !series.isFaint);
  const dots = pieces.filter((piece) => hasFew || piece.length === 1).flat();
  const parts = [
    svg("path", { class: "line", d: lines.map((piece) => `M${through(piece)}`).join("") }),
    svg("path", { class: "dots", d: dots.map(({ px, py }) => `M${at(px, py)}h0`).join("") }),
  ];
  if (kind === "band") {
    const areas = lines.map((piece) => `M${through(piece, "highPy")}L${through([...piece].reverse(), "lowPy")}Z`);
    const alone = pieces.filter((piece) => piece.length === 1).flat();
    const bars = alone.map(({ px, lowPy, highPy }) => `M${at(px, lowPy)}L${at(px, highPy)}`);
    parts.unshift(svg("path", { class: "area", d: areas.join("") }), svg("path", { class: "bars", d: bars.join("") }));
    parts.push(...countLabels(series, view.left, view.right));
  }
  return groupOf(series, parts);
}

function drawnMarks(series, hasRules) {
  const taken = new Set();
  const parts = series.inside.flatMap(({ kind, px }) => {
    const spot = `${kind} ${Math.round(px / 6)}`;
    if (taken.has(spot)) return [];
    taken.add(spot);
    const rule = hasRules && kind !== "bad" && svg("path", { class: "rule", d: `M${at(px, TOP - 4)}V${BOTTOM}` });
    return [rule, svg("path", { class: `mark ${kind}`, d: `M${at(px, MARKS_AT)}${SHAPES[kind]}` })];
  });
  return groupOf(series, parts);
}

function groupOf({ kind, isFaint, colour, name, runs }, parts) {
  const attributes = { class: `series ${kind}${isFaint ? " faint" : ""}`, color: colour, "data-name": name };
  return Object.assign(svg("g", attributes, parts), { runs });
}

function drawnAxes({ x, y, left, right, title }, xTicks, yTicks) {
  const grid = [
    ...xTicks.map(([tick]) => `M${at(x.pixel(tick), TOP)}V${BOTTOM}`),
    ...yTicks.map(([tick]) => `M${at(left, y.pixel(tick))}H${right}`),
  ];
  return [
    svg("path", { class: "grid", d: grid.join("") }),
    ...xTicks.map(([tick, label]) => svg("text", { class: "x", x: x.pixel(tick), y: BOTTOM + 15 }, label)),
    ...yTicks.map(([tick, label]) => svg("text", { class: "y", x: left - 6, y: y.pixel(tick) }, label)),
    svg("text", { class: "title", x: (left + right) / 2, y: HEIGHT - 5 }, title),
  ];
}

// Returns the picture and its scales. Each series gets `inside`: its visible points, with pixels.
function drawnChart({ series: all, axis, title, isOnSteps }, width, heightZoom) {
  const places = (some) => extentOf(some.flatMap(({ points }) => points.map(({ x }) => x)));
  const whole = places(all.filter(({ kind }) => kind !== "marks"));
  if (!whole) return null;
  const range = state.zoom[axis] ?? whole;
  for (const series of all) series.near = pointsNear(series.points, range);
  const heights = heightZoom ?? heightsOf(all, range);
  const y = scaleOf(heights ?? [1, 1], [BOTTOM, TOP], state.isLog, heightZoom ? 0 : 0.04);
  const yTicks = heights ? ticksOf(y, 7) : [];
  const widthOf = (ticks) => LETTER_WIDTH * Math.max(0, ...ticks.map(([, label]) => label.length));
  const [left, right] = [Math.round(Math.max(widthOf(yTicks), 30) + 10), width - 12];
  const x = scaleOf(range, [left, right], false, 0.015);
  const room = (right - left) / (widthOf(ticksOf(x, 7, isOnSteps)) + 20);
  const xTicks = ticksOf(x, clamp(room, 2, 7), isOnSteps);
  const view = { x, y, left, right, axis, title, range, whole, isOnSteps, series: all, isZoomed: range !== whole };

  for (const series of all) {
    for (const point of series.near) {
      point.px = x.pixel(point.x);
      point.py = series.kind === "marks" ? MARKS_AT : hasHeight(point.y) ? y.pixel(point.y) : NaN;
      if (series.kind !== "band") continue;
      const [low, high] = [point.y - point.deviation, point.y + point.deviation];
      [point.lowPy, point.highPy] = [hasHeight(low) ? y.pixel(low) : BOTTOM, y.pixel(high)];
    }
    series.inside = series.near.filter(({ px, py }) => left <= px && px <= right && !Number.isNaN(py));
  }
  // The best runs come first, and lie on top.
  const [marks, lines] = [true, false].map((is) => all.filter(({ kind }) => (kind === "marks") === is).reverse());
  lines.sort((one, other) => Boolean(other.isFaint) - Boolean(one.isFaint));
  const hasRules = marks.flatMap(({ inside }) => inside).filter(({ kind }) => kind !== "bad").length <= 8;
  const box = { x: left, y: TOP, width: right - left, height: BOTTOM - TOP };
  view.picture = svg(
    "svg",
    { viewBox: `0 0 ${width} ${HEIGHT}`, "aria-hidden": true },
    drawnAxes(view, xTicks, yTicks),
    marks.map((series) => drawnMarks(series, hasRules)),
    // An inner picture cuts off what lies outside it.
    svg("svg", { ...box, viewBox: Object.values(box).join(" ") }, lines.map((series) => drawnSeries(series, view))),
  );
  return view;
}
