// The card of one key's curves.

function chartOf({ key, spellings, axis, place, lines }, runs, charts) {
  const plot = html("div", { class: "plot", tabindex: 0, role: "application", "aria-label": `Chart of ${key}` });
  const note = html("p", { class: "note" });
  const chart = {
    key, spellings, axis, place, plot, view: null, heights: null,
    lines: lines.map(([run, packed]) => unpackedLine(runs[run], packed)),
    section: html("section", { class: "card" }, html("h3", {}, key), plot, note),
  };
  let [content, contentIsFor] = [null, null];
  chart.draw = () => {
    const choices = JSON.stringify([state.hidden, state.axis, state.window, state.isLog, state.hasBands]);
    if (choices !== contentIsFor) [content, contentIsFor, chart.heights] = [seriesOf(chart), choices, null];
    chart.view = drawnChart(content, plot.clientWidth, chart.heights);
    plot.replaceChildren(chart.view?.picture ?? html("p", { class: "note" }, "No ticked run has a point to draw."));
    const widest = Math.max(0, ...content.series.map(({ isDotted, width }) => (isDotted ? width : 0)));
    const dots = widest && `At this zoom, the page lacks points between the dots. It keeps the min and the max of each ${counted(widest, axis)}.`;
    note.textContent = [...content.notes, dots].filter(Boolean).join(" ");
    if (cursor.chart !== chart || !cursor.point) return;
    if (chart.view && document.activeElement === plot) moveCursor(chart, 0, 0);
    else hidePoint();
  };
  listenToPointer(chart, charts);
  listenToKeys(chart, charts);
  return chart;
}
