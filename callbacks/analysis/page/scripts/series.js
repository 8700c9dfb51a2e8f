// Turns a chart's lines into the series that the controls ask for, with notes on what is missing.
//
// A series' `kind` is "raw", "smoothed", "band", "bound" (a window's min or max) or "marks".

function placed(points, placeOf) {
  return points.flatMap((point) => {
    const place = placeOf(point);
    return place ? [Object.assign(point, place)] : [];
  });
}

const windowText = (window, unit) => `mean of the last ${counted(window, unit)}`;

function seriesOfLine(line, place, unit, isInBand) {
  const { run, width, bound } = line;
  const own = { runs: [run], name: run.name, colour: colourOf(run), width };
  const points = placed(rawPoints(line), ({ step }) => place(step));
  if (bound) return [{ ...own, kind: "bound", points, isFaint: true, detail: `${bound} of the window that ends here` }];
  const isSmoothed = !isInBand && state.window >= (width ?? 2) && line.steps.length > 1;
  const found = [{ ...own, kind: "raw", points, isFaint: isSmoothed || isInBand }];
  if (isSmoothed) {
    const means = placed(smoothedPoints(line, state.window), ({ step }) => place(step));
    found.push({ ...own, kind: "smoothed", points: means, detail: windowText(state.window, unit) });
  }
  const bad = points.filter(({ y }) => y === null).map((point) => ({ ...point, kind: "bad", text: "NaN or inf" }));
  const events = unit === "step" ? placed(run.marks.map((mark) => ({ ...mark })), ({ step }) => place(step)) : [];
  const marks = [...bad, ...events].sort((a, b) => a.step - b.step);
  return marks.length ? [...found, { ...own, kind: "marks", points: marks }] : found;
}

function seriesOfBand(lines, placeOf, unit) {
  const { points, window, width } = bandOf(lines, state.window);
  const runs = lines.map((line) => line.run);
  const meanPlace = (point) => {
    if (!point.runs.length) return placeOf(runs[0])(point.step);
    const places = point.runs.map((run) => placeOf(run)(point.step));
    if (places.includes(null)) return null;
    if (places.every(({ x, isExact }) => isExact && x === places[0].x)) return places[0];
    return { x: places.reduce((sum, { x }) => sum + x, 0) / places.length, isExact: false };
  };
  return {
    kind: "band", runs, width, name: allNamesOf(runs), colour: colourOf(runs[0]),
    points: placed(points, meanPlace), detail: window > 1 && `each run's ${windowText(window, unit)}`,
  };
}

// `axis` is the chosen one, or else what the chart's own steps count.
function seriesOf(chart) {
  const unit = chart.axis;
  const chosen = chart.lines.filter((line) => isDrawn(line.run));
  const isOnSteps = !chosen.some((line) => line.run.axes[unit]?.[state.axis]);
  const placeOf = (run) => (isOnSteps ? ON_STEPS : run.axes[unit]?.[state.axis]);
  const lines = chosen.filter((line) => placeOf(line.run));

  const groups = new Map();
  for (const line of lines.filter(({ bound }) => state.hasBands && !bound)) {
    groups.set(line.run.band, [...(groups.get(line.run.band) ?? []), line]);
  }
  const isInBand = (line) => groups.get(line.run.band)?.length > 1;
  const series = [
    ...lines.flatMap((line) => seriesOfLine(line, placeOf(line.run), unit, isInBand(line))),
    ...[...groups.values()].filter((group) => group.length > 1).map((group) => seriesOfBand(group, placeOf, unit)),
  ];

  const notes = [];
  const note = (some, words) => some.length && notes.push(words(namesOf(some.map((line) => line.run))));
  const title = axisTitle(state.axis);
  if (isOnSteps && state.axis !== "step" && chosen.length) notes.push(`No record of ${title}, so this is by ${unit}.`);
  note(chosen.filter((line) => !placeOf(line.run)), (names) => `Not drawn, with no record of ${title}: ${names}.`);
  note(
    lines.filter(({ run, first, last }) => !(placeOf(run)(first) && placeOf(run)(last))),
    (names) => `Points before or after the record of ${title} are left out: ${names}.`,
  );
  note(
    lines.filter((line) => state.window && state.window < line.width && !isInBand(line)),
    (names) => `Not smoothed, since the page has too little detail for this window: ${names}.`,
  );
  if (state.isLog && lines.some((line) => line.values.some((value) => value !== null && value <= 0))) {
    notes.push("The log scale leaves out values of zero or less.");
  }
  const widest = Math.max(0, ...series.map((one) => (one.kind === "band" && one.width) || 0));
  if (widest > state.window) notes.push(`Bands are of each run's means over up to ${counted(widest, unit)}.`);
  return { series, notes, isOnSteps, axis: isOnSteps ? unit : state.axis, title: isOnSteps ? unit : title };
}
