// Maps numbers to pixels, and chooses ticks whose labels give their values in full.

const withCommas = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 15 });
const tidy = (value, digits = 15) => Number(value.toPrecision(digits));
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const powerOfTwoFrom = (value) => 2 ** Math.ceil(Math.log2(Math.max(value, 1)));

function numberText(value) {
  const isExtreme = value !== 0 && (Math.abs(value) < 1e-4 || Math.abs(value) >= 1e15);
  return isExtreme ? tidy(value).toExponential() : withCommas(value);
}

// The lowest and the highest, or null. A long list would overflow the stack of `Math.min(...list)`.
function extentOf(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return low <= high ? [low, high] : null;
}

function scaleOf([low, high], [from, to], isLog = false, padding = 0) {
  // Halves cannot overflow.
  const [forth, back] = isLog ? [Math.log10, (n) => 10 ** n] : [(n) => n / 2, (n) => n * 2];
  let [start, end] = [forth(low), forth(high)];
  const margin = start < end ? padding * (end - start) : isLog ? 0.3 : Math.abs(start) / 10 || 0.5;
  [start, end] = [start - margin, end + margin];
  const value = (pixel) =>
    clamp(back(start + ((pixel - from) / (to - from)) * (end - start)), -Number.MAX_VALUE, Number.MAX_VALUE);
  const pixel = (number) => from + ((forth(number) - start) / (end - start)) * (to - from);
  return { pixel, value, isLog, low: value(from), high: value(to) };
}

function evenTicks(low, high, most, areWhole) {
  const least = Math.max(high / most - low / most, areWhole ? 1 : 0, Math.abs(high) * 1e-13, 1e-300);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= least);
  const first = Math.ceil(low / step);
  const count = Math.floor(high / step) - first + 1;
  return Array.from({ length: count }, (_, i) => tidy((first + i) * step) + 0);
}

function logTicks(low, high, most) {
  const powers = evenTicks(Math.log10(low) - 1, Math.log10(high), most + 1, true);
  for (const factors of [[1], [1, 3], [1, 2, 5]]) {
    const ticks = powers.flatMap((power) => factors.map((factor) => Number(`${factor}e${power}`)));
    const inside = ticks.filter((tick) => low <= tick && tick <= high);
    if (inside.length >= 4 || (inside.length === 3 && factors.length !== 2)) return inside;
  }
  return evenTicks(low, high, most, false);
}

// Each is a value and its label.
function ticksOf({ low, high, isLog }, most, areWhole = false) {
  const ticks = isLog ? logTicks(low, high, most) : evenTicks(low, high, most, areWhole);
  const sizes = ticks.filter(Boolean).map(Math.abs);
  let label = withCommas;
  if (sizes.some((size) => size < 1e-4 || size >= 1e15)) {
    label = (tick) => tick.toExponential();
  } else if (sizes.some((size) => size >= 1e4) && sizes.every((size) => size === tidy(size, 3))) {
    label = (tick) => tick.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });
  }
  return ticks.map((tick) => [tick, tick ? label(tick) : "0"]);
}
