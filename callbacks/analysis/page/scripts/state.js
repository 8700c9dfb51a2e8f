// What the reader has chosen. It is kept in the browser's history, so going back finds it again.

// No two of these are closer to the eye than the closest two of the first dozen.
const COLOURS = [
  "#2f7ed8", "#e8710a", "#1a9e60", "#d93b48", "#9467d6", "#14b0c4",
  "#e066b8", "#b39b00", "#96604a", "#7d8694", "#7fb82c", "#5552e0",
  "#d2b4b4", "#a50f87", "#96a5ff", "#5a6900", "#2d6987", "#ffa500",
  "#78d2b4", "#ff87ff", "#ff8787", "#784b96", "#00e178", "#00d2ff",
];

// `hidden` has the numbers of runs, `window` is in steps, and `zoom` has a range for each x axis.
const state = { hidden: [], filter: "", axis: "step", window: 0, isLog: false, hasBands: false, zoom: {}, sort: null };
const listeners = [];

function change(changes) {
  Object.assign(state, changes);
  try {
    history.replaceState({ report: reportId(), state }, "");
  } catch {
    // A notebook's frame has no history, and Safari limits how often it may be written.
  }
  for (const listener of listeners) listener(changes);
}

// A report that was written again has other runs under the same numbers.
const reportId = () => document.querySelector("script[data-part=runs]").textContent.slice(-24);
const earlierState = () => (history.state?.report === reportId() ? history.state.state : {});

const isDrawn = (run) => !state.hidden.includes(run.number);

function setDrawn(runs, areDrawn) {
  const numbers = runs.map((run) => run.number);
  const others = state.hidden.filter((number) => !numbers.includes(number));
  change({ hidden: areDrawn ? others : [...others, ...numbers] });
}

// After those two dozen, the golden angle keeps each new hue away from the earlier ones.
function colourOf(run) {
  const n = state.hasBands ? run.band : run.number;
  return COLOURS[n] ?? `hsl(${((n * 137.508) % 360).toFixed(1)} ${[70, 45][n % 2]}% ${[42, 54, 64][n % 3]}%)`;
}

const axisTitle = (name) => [...byId("axis").options].find((option) => option.value === name).text;
