// The controls above the charts, and the legend.

// The windows of the smoothing, from the narrowest that changes some run's longest curve.
function windowsFor(charts) {
  const longest = new Map();
  const sizeOf = (line) => (line.width ? line.last - line.first + 1e15 : line.steps.length);
  for (const line of charts.flatMap((chart) => chart.lines)) {
    if (sizeOf(line) > (longest.has(line.run) ? sizeOf(longest.get(line.run)) : 1)) longest.set(line.run, line);
  }
  const lines = [...longest.values()];
  const narrowest = Math.min(...lines.map((line) => line.width ?? 2 * spacingOf(line)));
  const span = Math.max(0, ...lines.map((line) => line.last - line.first));
  const windows = [0];
  for (let size = Math.max(powerOfTwoFrom(narrowest), 2); size <= span / 2; size *= 2) windows.push(size);
  return windows;
}

// A part of the key, a glob, or any spelling that `compare` accepts, also while it is being typed.
function matchesFilter({ key, spellings }) {
  const wanted = state.filter.trim().toLowerCase();
  if (key.toLowerCase().includes(wanted) || spellings.includes(wanted)) return true;
  if (!/[*?]/.test(wanted)) return /[_/]/.test(wanted) && spellings.some((name) => name.startsWith(wanted));
  const source = wanted.replace(/[.+^${}()|[\]\\]/g, "\\$&").replace(/\*+/g, ".*").replaceAll("?", ".");
  return spellings.some((name) => new RegExp(`^${source}$`, "s").test(name));
}

function highlightsOnHover(element, runs) {
  const highlight = (isOn) => {
    for (const group of document.querySelectorAll(".plot .series")) {
      group.classList.toggle("dimmed", isOn && runs.some(isDrawn) && !group.runs.some((run) => runs.includes(run)));
    }
  };
  element.addEventListener("pointerenter", (event) => highlight(event.pointerType === "mouse"));
  element.addEventListener("focusin", (event) => highlight(event.target.matches(":focus-visible")));
  for (const name of ["pointerleave", "focusout"]) element.addEventListener(name, () => highlight(false));
}

function legendEntry(runs) {
  const button = html("button", { type: "button" }, swatch(colourOf(runs[0])), allNamesOf(runs));
  button.addEventListener("click", () => setDrawn(runs, !runs.some(isDrawn)));
  highlightsOnHover(button, runs);
  return Object.assign(button, { runs });
}

function showLegend(runs, changes) {
  if ("hasBands" in changes) {
    const bands = [...new Set(runs.map((run) => run.band))].sort((a, b) => a - b);
    const groups = state.hasBands ? bands.map((n) => runs.filter((run) => run.band === n)) : runs.map((run) => [run]);
    byId("legend").replaceChildren(...groups.map(legendEntry));
  }
  for (const button of byId("legend").children) button.setAttribute("aria-pressed", button.runs.some(isDrawn));
}

function explainMarks(runs, charts) {
  const kinds = new Set(runs.flatMap((run) => run.marks.map(({ kind }) => kind)));
  if (charts.some(({ lines }) => lines.some(({ values }) => values.includes(null)))) kinds.add("bad");
  const words = { restart: "restart", alert: "alert", failure: "end by failure or pre-emption", bad: "NaN or inf" };
  for (const kind of Object.keys(words).filter((one) => kinds.has(one) && charts.length)) {
    const shape = svg("path", { class: `mark ${kind}`, d: `M6 6${SHAPES[kind]}` });
    byId("marks").append(html("span", {}, svg("svg", { class: "series", viewBox: "0 0 12 12" }, shape), words[kind]));
  }
}

function setUpControls(runs, charts) {
  explainMarks(runs, charts);
  const windows = windowsFor(charts);
  Object.assign(byId("smoothing"), { max: windows.length - 1, disabled: windows.length === 1 });
  const connect = (id, changesOf) => byId(id)?.addEventListener("input", ({ target }) => change(changesOf(target)));
  connect("filter", ({ value }) => ({ filter: value }));
  connect("smoothing", ({ value }) => ({ window: windows[value] }));
  connect("log", ({ checked }) => ({ isLog: checked }));
  connect("bands", ({ checked }) => ({ hasBands: checked }));
  byId("axis").addEventListener("change", ({ target }) => change({ axis: target.value }));
  byId("controls").addEventListener("submit", (event) => event.preventDefault());
  const inUse = () => charts.find((chart) => chart === cursor.chart) ?? charts.find((chart) => chart.isNear && chart.view);
  byId("zoom-in").addEventListener("click", () => zoomBy(inUse(), 0.5));
  byId("zoom-out").addEventListener("click", () => zoomBy(inUse(), 2));
  byId("zoom-reset").addEventListener("click", () => resetZoom(charts));

  listeners.push((changes) => {
    const smoothing = state.window ? `mean of ${counted(state.window, "step")}` : "off";
    if (byId("filter").value !== state.filter) byId("filter").value = state.filter;
    byId("axis").value = state.axis;
    byId("smoothing").value = windows.indexOf(state.window);
    byId("smoothing").setAttribute("aria-valuetext", smoothing);
    document.querySelector("#controls output").value = smoothing;
    byId("log").checked = state.isLog;
    if (byId("bands")) byId("bands").checked = state.hasBands;
    showLegend(runs, changes);
  });
}
