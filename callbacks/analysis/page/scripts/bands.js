// The mean and the sample deviation of several runs, from values that they had. None is interpolated.

// The steps at which every run that reaches them has a point, if those are most of each run's.
function sharedSteps(lines) {
  if (lines.some((line) => line.width)) return null;
  const sets = lines.map((line) => new Set(line.steps));
  const isShared = (step) => lines.every((line, i) => step < line.first || step > line.last || sets[i].has(step));
  const steps = [...new Set(lines.flatMap((line) => line.steps))].filter(isShared).sort((a, b) => a - b);
  return lines.every((line) => 2 * line.steps.filter(isShared).length >= line.steps.length) ? steps : null;
}

// Otherwise each run gives its mean over windows that are wide enough for all.
function gridOf(lines) {
  const shared = sharedSteps(lines);
  if (shared) return { steps: shared };
  const width = powerOfTwoFrom(Math.max(...lines.map((line) => line.width ?? 2 * spacingOf(line))));
  const ends = lines.flatMap((line) => line.stretches.ends.map((step) => (Math.floor(step / width) + 1) * width - 1));
  return { steps: [...new Set(ends)].sort((a, b) => a - b), width };
}

// Each point has the runs that it is the mean of. It begins a new piece where those change.
function bandOf(lines, smoothing) {
  const { steps, width } = gridOf(lines);
  const window = Math.max(smoothing, width ?? 1);
  const means = lines.map((line) => trailingMeans(line.stretches, steps, window));
  const points = [];
  steps.forEach((step, at) => {
    const present = [...lines.keys()].filter((i) => step <= lines[i].last && means[i][at] !== null);
    const values = present.map((i) => means[i][at]);
    const y = values.length ? values.reduce((sum, value) => sum + value / values.length, 0) : null;
    const spread = values.reduce((sum, value) => Math.hypot(sum, value - y), 0);
    const deviation = values.length > 1 ? spread / Math.sqrt(values.length - 1) : 0;
    const runs = present.map((i) => lines[i].run);
    const before = points.at(-1)?.runs ?? [];
    const isBreak = before.length !== runs.length || runs.some((run, i) => run !== before[i]);
    points.push({ step, y, deviation, runs, isBreak, follows: !width });
  });
  return { points, window, width };
}
