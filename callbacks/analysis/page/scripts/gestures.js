// What the mouse, a finger and the keyboard do in a chart. A swipe only ever scrolls the page.

const LEAST_DRAG = 8, LEAST_DRAG_IN_HEIGHT = 24;

function listenToPointer(chart, charts) {
  const { plot } = chart;
  const selection = svg("rect", { class: "selection" });
  let start = null;
  const placeOf = (event) => {
    const box = plot.getBoundingClientRect();
    return { x: clamp(event.clientX - box.left, chart.view.left, chart.view.right), y: event.clientY - box.top };
  };
  const selected = (end) => {
    const [left, right] = extentOf([start.x, end.x]);
    const [top, bottom] = extentOf([start.y, end.y].map((y) => clamp(y, TOP, BOTTOM)));
    const [isWide, isTall] = [right - left >= LEAST_DRAG, bottom - top >= LEAST_DRAG_IN_HEIGHT];
    return { isWide, isTall, left, right, top: isTall ? top : TOP, bottom: isTall ? bottom : BOTTOM };
  };
  const on = (name, listener) => plot.addEventListener(name, (event) => chart.view && listener(event, placeOf(event)));

  on("pointerdown", (event, place) => {
    if (event.pointerType === "touch" || event.button) return;
    start = place;
    plot.setPointerCapture(event.pointerId);
  });
  on("pointermove", (event, place) => {
    if (!start) return showNearest(chart, place.x, place.y);
    const { left, right, top, bottom } = selected(place);
    hidePoint();
    chart.view.picture.append(filled(selection, { x: left, y: top, width: right - left, height: bottom - top }, []));
  });
  on("pointerup", (event, place) => {
    const { view } = chart;
    const { isWide, isTall, left, right, top, bottom } = start ? selected(place) : {};
    start = null;
    selection.remove();
    if (isTall) zoomHeights(chart, bottom, top);
    if (isWide) zoomTo(view, [view.x.value(left), view.x.value(right)]);
    if (!isTall && !isWide) showNearest(chart, place.x, place.y);
  });
  on("pointercancel", () => {
    start = null;
    selection.remove();
    hidePoint();
  });
  on("pointerleave", (event) => event.pointerType !== "touch" && hidePoint());
  on("dblclick", () => resetZoom(charts));
}

function listenToKeys(chart, charts) {
  // Past the last visible point, the range moves on.
  const along = (points) => {
    const isAtEdge = cursor.chart === chart && cursor.point && cursor.point === cursor.series.inside.at(points > 0 ? -1 : 0);
    if (isAtEdge) panBy(chart, Math.sign(points) / 2);
    moveCursor(chart, points, 0);
  };
  const actions = {
    ArrowRight: (stride) => along(stride),
    ArrowLeft: (stride) => along(-stride),
    Home: () => moveCursor(chart, -Infinity, 0),
    End: () => moveCursor(chart, Infinity, 0),
    ArrowDown: () => moveCursor(chart, 0, 1),
    ArrowUp: () => moveCursor(chart, 0, -1),
    "+": () => zoomBy(chart, 0.5),
    "=": () => zoomBy(chart, 0.5),
    "-": () => zoomBy(chart, 2),
    PageDown: () => zoomHeights(chart, BOTTOM, (TOP + BOTTOM) / 2),
    PageUp: () => zoomHeights(chart, BOTTOM, 2 * TOP - BOTTOM),
    0: () => resetZoom(charts),
    Escape: hidePoint,
  };
  chart.plot.addEventListener("keydown", (event) => {
    if (!(chart.view && event.key in actions) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    const stride = event.shiftKey ? Math.ceil((cursor.series?.inside.length ?? 1) / 20) : 1;
    actions[event.key](stride);
  });
  chart.plot.addEventListener("blur", () => cursor.chart === chart && hidePoint());
}
