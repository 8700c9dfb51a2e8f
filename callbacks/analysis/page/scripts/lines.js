// One run's curve: its points, their places on an x axis, and its means over windows of steps.

function summed(differences) {
  let total = 0;
  return differences.map((difference) => (total += difference));
}

// A line with a `width` was thinned. Otherwise it has every point, and each is a stretch of its own.
function unpackedLine(run, packed) {
  const steps = summed(packed.steps);
  const { values, width, bound } = packed;
  const joined = new Set(width ? summed(packed.joined) : []);
  const follows = (i) => !width || joined.has(i) || steps[i] === steps[i - 1] + 1;
  const stretches = width
    ? { ends: summed(packed.stretches).map((n) => (n + 1) * width - 1), means: packed.means, counts: packed.counts }
    : { ends: steps, means: values, counts: values.map((value) => Number(value !== null)) };
  return { run, bound, width, steps, values, follows, stretches, first: steps[0], last: steps.at(-1) };
}

// The first index whose number is at least that.
function indexFrom(numbers, number) {
  let [low, high] = [0, numbers.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (numbers[middle] < number) low = middle + 1;
    else high = middle;
  }
  return low;
}

const ON_STEPS = (step) => ({ x: step, isExact: true });

// Gives a step's place, or null outside the steps for which the run has that axis.
function unpackedAxis({ steps: differences, places, isExact }) {
  const steps = summed(differences);
  return (step) => {
    const i = indexFrom(steps, step);
    if (steps[i] === step) return { x: places[i], isExact: true };
    if (i === 0 || i === steps.length) return null;
    const share = (step - steps[i - 1]) / (steps[i] - steps[i - 1]);
    return { x: places[i - 1] + share * (places[i] - places[i - 1]), isExact };
  };
}

// For each of the rising `steps`, the mean of the values in the `window` of steps that ends there.
// It is exact if the window is made of whole stretches, and so does not depend on the thinning.
function trailingMeans({ ends, means, counts }, steps, window) {
  // Two stacks, since taking a huge value out of a running sum would spoil the means after it.
  let [older, newer, newSum, newCount, next] = [[], [], 0, 0, 0];
  const sumOf = (i) => (counts[i] ? (means[i] / window) * counts[i] : 0);
  return steps.map((step) => {
    for (; next < ends.length && ends[next] <= step; next++) {
      newer.push(next);
      [newSum, newCount] = [newSum + sumOf(next), newCount + counts[next]];
    }
    while ((older.at(-1)?.end ?? ends[newer[0]]) <= step - window) {
      if (!older.length) {
        let [sum, count] = [0, 0];
        older = newer.reverse().map((i) => ({ end: ends[i], sum: (sum += sumOf(i)), count: (count += counts[i]) }));
        [newer, newSum, newCount] = [[], 0, 0];
      }
      older.pop();
    }
    const count = newCount + (older.at(-1)?.count ?? 0);
    return count ? ((newSum + (older.at(-1)?.sum ?? 0)) / count) * window : null;
  });
}

function smoothedPoints(line, window) {
  const steps = line.stretches.ends.filter((step) => step <= line.last);
  const means = trailingMeans(line.stretches, steps, window);
  // Where it had only NaN, an earlier value must not pass for one at this step.
  return steps.map((step, i) => ({ step, y: line.stretches.counts[i] ? means[i] : null, follows: !line.width }));
}

const rawPoints = (line) => line.steps.map((step, i) => ({ step, y: line.values[i], follows: line.follows(i) }));

// The steps between two of its points, as a rule.
const spacingOf = (line) => line.width ?? (line.last - line.first) / Math.max(line.steps.length - 1, 1);
