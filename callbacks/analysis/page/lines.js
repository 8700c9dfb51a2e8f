// Turns a curve's stretches into the points of a line. Nothing here touches the page.
"use strict";

function summed(differences) {
  let total = 0;
  return differences?.map((difference) => (total += difference));
}

function unpacked([run, line]) {
  const minutes = summed(line.milliseconds)?.map((time) => time / 60000);
  return { ...line, run, step: summed(line.steps), epoch: summed(line.epochs), time: minutes };
}

function interpolated(xs, ys, x) {
  let [low, high] = [0, xs.length - 1];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (xs[middle] < x) low = middle + 1;
    else high = middle;
  }
  if (low === 0 || xs[low] <= x) return ys[low];
  if (ys[low] === null || ys[low - 1] === null) return null;
  return ys[low - 1] + ((ys[low] - ys[low - 1]) * (x - xs[low - 1])) / (xs[low] - xs[low - 1]);
}

// An epoch's steps are spread over it, so that its last is at the epoch's number plus one.
function epochsThrough(line) {
  const ends = line.step.filter((_, i) => line.epoch[i] !== line.epoch[i + 1]);
  const numbers = line.epoch.filter((epoch, i) => epoch !== line.epoch[i + 1]);
  const [steps, epochs] = [[line.step[0] - 1, ...ends], [numbers[0], ...numbers.map((n) => n + 1)]];
  return line.step.map((step) => interpolated(steps, epochs, step));
}

// The function that gives a step's place on the chosen axis, or null if the line has no such axis.
function placing(line, axis) {
  if (axis === "step") return (step) => step;
  if (!line[axis]) return null;
  const places = axis === "epoch" ? epochsThrough(line) : line.time;
  return (step) => interpolated(line.step, places, step);
}

// Each stretch's min and max, in the order in which they came.
function outline(line, place) {
  const [x, y] = [[], []];
  line.step.forEach((step, i) => {
    const points = line.lows
      ? [[step - line.lowsBefore[i], line.lows[i]], [step - line.highsBefore[i], line.highs[i]]]
      : [[step, line.means[i]]];
    for (const [at, value] of points.sort((one, other) => one[0] - other[0])) {
      x.push(place(at));
      y.push(value);
    }
  });
  return { x, y };
}

// A moving average of the stretches' means, with no pull towards zero at its start.
function smoothed(line, place, weight) {
  let [sum, share] = [0, 0];
  const y = line.means.map((mean) => {
    if (mean === null) return null;
    [sum, share] = [sum * weight + mean * (1 - weight), share * weight + (1 - weight)];
    return sum / share;
  });
  // A mean belongs in the middle of its stretch.
  const middle = (step, i) =>
    line.counts?.[i] > 1 ? (step + (line.step[i - 1] ?? step - line.counts[i]) + 1) / 2 : step;
  return { x: line.step.map((step, i) => place(middle(step, i))), y };
}

// The mean and the sample deviation of several lines, over those that reach each place.
function band(members) {
  const longest = members.reduce((one, other) => (other.x.at(-1) > one.x.at(-1) ? other : one));
  const found = { x: [], y: [], low: [], high: [] };
  for (const x of longest.x) {
    const values = members
      .filter((member) => member.x[0] <= x && x <= member.x.at(-1))
      .map((member) => interpolated(member.x, member.y, x))
      .filter((value) => value !== null);
    if (!values.length) continue;
    const mean = values.reduce((sum, value) => sum + value, 0) / values.length;
    const squares = values.reduce((sum, value) => sum + (value - mean) ** 2, 0);
    const deviation = Math.sqrt(squares / Math.max(values.length - 1, 1));
    found.x.push(x);
    found.y.push(mean);
    found.low.push(mean - deviation);
    found.high.push(mean + deviation);
  }
  return found;
}
