// Sorts the table, and draws each chart once it is scrolled into view.

const COLOURS = ["#2f7ed8", "#e8710a", "#1a9e60", "#d93b48", "#9467d6", "#14a3b8", "#d858ab", "#a38b00", "#a8705a", "#7d8694"];
const byId = (id) => document.getElementById(id);
const rows = [...document.querySelectorAll("#runs tbody tr")];
const boxes = rows.map((row) => row.querySelector("input"));
// Plotly reads names as a kind of HTML.
const asText = (name) => name.replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);

function sortBy(header) {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const other of header.parentNode.children) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const isNumber = header.classList.contains("number");
  const valueOf = (row) => {
    const cell = row.cells[header.cellIndex];
    return isNumber ? Number(cell.dataset.value.replace("inf", "Infinity")) : cell.textContent || NaN;
  };
  const order = (one, other) => {
    const [a, b] = [valueOf(one), valueOf(other)];
    if (Number.isNaN(a) || Number.isNaN(b)) return Number.isNaN(a) - Number.isNaN(b);
    return sign * (isNumber ? (a > b) - (a < b) : a.localeCompare(b, undefined, { numeric: true }));
  };
  rows[0].parentNode.append(...rows.toSorted(order));
}

async function unzipped(id) {
  const bytes = Uint8Array.from(atob(byId(id).textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

function trace(name, colour, points, more) {
  const mode = points.x.length > 30 ? "lines" : "lines+markers";
  const hovertemplate = `${asText(name)}<br>%{x:,.6~f}: %{y:.5~g}<extra></extra>`;
  return { ...points, mode, hovertemplate, line: { color: colour, width: 1.5 }, marker: { size: 4 }, ...more };
}

function tracesOf(lines, runs, settings) {
  const { axis, weight, hasBands, colourOf } = settings;
  const [traces, groups] = [[], new Map()];
  for (const line of lines.toReversed()) {  // The best runs lie on top.
    const [run, place] = [runs[line.run], placing(line, axis)];
    const colour = colourOf(run);
    const faint = weight || hasBands ? { opacity: 0.25, hoverinfo: "skip", hovertemplate: undefined } : {};
    const raw = outline(line, place);
    traces.push(trace(run.name, colour, raw, faint));
    if (hasBands) {
      groups.set(run.band, [...(groups.get(run.band) ?? []), { run, ...smoothed(line, place, weight) }]);
    } else if (weight) {
      traces.push(trace(run.name, colour, smoothed(line, place, weight)));
    }
    if (line.bad.length) {
      const crosses = { x: line.bad.map(place), y: line.bad.map(() => 0.97), yaxis: "y2", mode: "markers" };
      const hovertemplate = `${asText(run.name)}<br>NaN or inf at %{x:,.6~f}<extra></extra>`;
      traces.push({ ...crosses, hovertemplate, marker: { symbol: "x", size: 9, color: colour } });
    }
  }
  for (const members of groups.values()) {
    const [{ x, y, low, high }, colour] = [band(members), colourOf(members[0].run)];
    const edge = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
    traces.push({ ...edge, y: low }, { ...edge, y: high, fill: "tonexty", fillcolor: `${colour}33` });
    traces.push(trace(members.map(({ run }) => run.name).reverse().join(", "), colour, { x, y }));
  }
  return traces;
}

function draw({ lines, plot, note }, runs, settings) {
  const chosen = lines.filter((line) => boxes[runs[line.run].row].checked);
  const drawn = chosen.filter((line) => placing(line, settings.axis));
  const lacking = chosen.length - drawn.length;
  const isHidden = (line) => (line.lows ?? line.means).some((value) => value !== null && value <= 0);
  note.textContent = [
    lacking && `${lacking} of the runs did not record the ${settings.axis}.`,
    settings.isLog && drawn.some(isHidden) && "The log scale leaves out values of zero or less.",
  ].filter(Boolean).join(" ");
  const style = getComputedStyle(document.documentElement);
  const grid = { gridcolor: style.getPropertyValue("--line"), zeroline: false, automargin: true };
  const title = { step: lines[0].axis, epoch: "epochs", time: "minutes" }[settings.axis];
  const layout = {
    margin: { l: 44, r: 8, t: 8, b: 36 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: style.getPropertyValue("--faint"), size: 11 },
    showlegend: false,
    hovermode: "closest",
    uirevision: `${settings.axis} ${settings.isLog}`,
    xaxis: { ...grid, type: "linear", title: { text: title, standoff: 4 } },
    yaxis: { ...grid, type: settings.isLog ? "log" : "linear", exponentformat: "e" },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
  };
  return Plotly.react(plot, tracesOf(drawn, runs, settings), layout, { displayModeBar: false, responsive: true });
}

function zoomByKey(event) {
  const plot = event.currentTarget;
  const [axis, scale, shift] = {
    "+": ["xaxis", 0.5, 0], "=": ["xaxis", 0.5, 0], "-": ["xaxis", 2, 0],
    ArrowLeft: ["xaxis", 1, -0.25], ArrowRight: ["xaxis", 1, 0.25],
    ArrowUp: ["yaxis", 2, 0.5], ArrowDown: ["yaxis", 0.5, -0.25],
  }[event.key] ?? [];
  if (!plot.layout || event.ctrlKey || event.metaKey || event.altKey || !(axis || event.key === "0")) return;
  event.preventDefault();
  if (!axis) return Plotly.relayout(plot, { "xaxis.autorange": true, "yaxis.autorange": true });
  const [low, high] = plot.layout[axis].range;
  const [middle, reach] = [(low + high) / 2 + shift * (high - low), (scale * (high - low)) / 2];
  return Plotly.relayout(plot, { [`${axis}.range`]: [middle - reach, middle + reach] });
}

function addChart({ key, lines }) {
  const [section, title, plot, note] = ["section", "h3", "div", "p"].map((tag) => document.createElement(tag));
  title.textContent = key;
  note.className = "note";
  Object.assign(plot, { className: "plot", tabIndex: 0, role: "application", ariaLabel: `Chart of ${key}` });
  plot.addEventListener("keydown", zoomByKey);
  section.append(title, plot, note);
  byId("charts").append(section);
  return { key, lines: lines.map(unpacked), section, plot, note };
}

async function start() {
  for (const button of document.querySelectorAll("#runs th button")) {
    button.addEventListener("click", () => sortBy(button.parentNode));
  }
  const library = document.createElement("script");
  library.textContent = await unzipped("library");
  document.head.append(library);
  const data = JSON.parse(await unzipped("data"));
  const [runs, charts] = [data.runs, data.charts.map(addChart)];
  if (!charts.length) byId("charts").textContent = "These runs have no scalars.";

  let settings;
  const drawVisible = () => {
    for (const chart of charts.filter((one) => one.isVisible && one.settings !== settings)) {
      chart.settings = settings;
      draw(chart, runs, settings);
    }
  };
  const update = () => {
    const hasBands = Boolean(byId("bands")?.checked);
    const colourOf = (run) => COLOURS[(hasBands ? run.band : run.row) % COLOURS.length];
    const weight = Number((document.querySelector("output").value = byId("smoothing").value));
    settings = { axis: byId("axis").value, weight, isLog: byId("log").checked, hasBands, colourOf };
    for (const run of runs) boxes[run.row].style.accentColor = colourOf(run);
    const wanted = byId("filter").value.toLowerCase();
    for (const chart of charts) chart.section.hidden = !chart.key.toLowerCase().includes(wanted);
    drawVisible();
  };
  document.querySelector("#runs thead input").addEventListener("input", (event) => {
    for (const box of boxes) box.checked = event.target.checked;
  });
  byId("controls").addEventListener("submit", (event) => event.preventDefault());
  document.addEventListener("input", update);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", update);
  update();

  const chartOf = new Map(charts.map((chart) => [chart.section, chart]));
  const watcher = new IntersectionObserver((changes) => {
    for (const change of changes) chartOf.get(change.target).isVisible = change.isIntersecting;
    drawVisible();
  }, { rootMargin: "300px" });
  for (const chart of charts) watcher.observe(chart.section);
}

start();
