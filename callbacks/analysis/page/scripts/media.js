// The card of one key's images, histograms, text or tables, with a slider over the steps.

const HISTOGRAM = { width: 280, base: 100 };

function picturesOf({ pictures, captions }, key) {
  const figures = pictures.map((src, i) =>
    html("figure", {}, html("img", { src, alt: captions[i] ?? key }), captions[i] && html("figcaption", {}, captions[i])),
  );
  return html("div", { class: pictures.length > 1 ? "pictures batch" : "pictures" }, figures);
}

// Bins may differ in width, so a bar's area is its count.
function histogramOf({ edges, counts }, range, colour) {
  const { width, base } = HISTOGRAM;
  const isTooNarrow = edges.at(-1) - edges[0] < (range[1] - range[0]) / 40;
  const x = scaleOf(isTooNarrow ? [edges[0], edges.at(-1)] : range, [14, width - 14]);
  const pixels = edges.map(x.pixel);
  const densities = counts.map((count, i) => count / Math.max(pixels[i + 1] - pixels[i], 1e-6));
  const highest = extentOf(densities)[1];
  const bars = counts.map((count, i) => {
    if (!count) return null;
    const height = Math.max((densities[i] / highest) * (base - 4), 1);
    const box = { x: pixels[i], y: base - height, width: Math.max(pixels[i + 1] - pixels[i], 0.5), height };
    const words = `${counted(count, "value")} from ${numberText(edges[i])} to ${numberText(edges[i + 1])}`;
    return svg("rect", box, svg("title", {}, words));
  });
  const ticks = ticksOf(x, 5);
  const grid = `M14 ${base}H${width - 14}${ticks.map(([tick]) => `M${at(x.pixel(tick), 0)}V${base + 3}`).join("")}`;
  return svg(
    "svg",
    { class: "histogram", viewBox: `0 0 ${width} ${base + 20}`, color: colour },
    svg("path", { class: "grid", d: grid }),
    bars,
    ticks.map(([tick, label]) => svg("text", { class: "x", x: x.pixel(tick), y: base + 15 }, label)),
  );
}

function tableOf([names, ...rows]) {
  const row = (cells, tag) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  return html("div", { class: "scroll", tabindex: 0 }, html("table", {}, row(names, "th"), rows.map((cells) => row(cells, "td"))));
}

function galleryOf({ key, spellings, series }, runs) {
  const items = series.flatMap((one) => one.items);
  const steps = [...new Set(items.map(({ step }) => step))].sort((a, b) => a - b);
  // One range for all steps and runs, so that a drift shows. One that would vanish in it has its own.
  const range = extentOf(items.flatMap(({ edges }) => (edges ? [edges[0], edges.at(-1)] : [])));
  const last = steps.length - 1;
  const slider = html("input", { type: "range", max: last, value: last, autocomplete: "off", "aria-label": `Step of ${key}` });
  const [output, figures, note] = [html("output"), html("div", { class: "figures" }), html("p", { class: "note" })];
  const header = html("header", {}, html("h3", {}, key), html("label", {}, last > 0 && slider, output));

  const figureOf = (run, item) => {
    const content = item.pictures ? picturesOf(item, key)
      : item.edges ? histogramOf(item, range, colourOf(run))
      : item.rows ? tableOf(item.rows)
      : html("pre", { tabindex: 0 }, item.text);
    const caption = html("figcaption", {}, swatch(colourOf(run)), html("b", {}, run.name), `, step ${withCommas(item.step)}`);
    return html("figure", {}, caption, content, item.about && html("p", { class: "note" }, item.about));
  };
  const draw = () => {
    const step = steps[slider.value];
    output.value = `step ${withCommas(step)}`;
    slider.setAttribute("aria-valuetext", output.value);
    const chosen = series.filter((one) => isDrawn(runs[one.run]));
    // Each run shows its latest values up to that step, under their own step.
    const shown = chosen.flatMap((one) => {
      const latest = one.items.findLast((item) => item.step <= step);
      return one.items.filter((item) => item.step === latest?.step).map((item) => figureOf(runs[one.run], item));
    });
    figures.replaceChildren(...shown);
    const total = (sizeOf) => chosen.reduce((sum, one) => sum + sizeOf(one), 0);
    const [kept, logged] = [total((one) => one.items.length), total((one) => one.count)];
    const lacking = chosen.filter((one) => !one.items.length).map((one) => runs[one.run]);
    note.textContent = [
      kept < logged && `This page has ${withCommas(kept)} of the ${withCommas(logged)} values that were logged.`,
      lacking.length && `It has none of ${namesOf(lacking)}.`,
    ].filter(Boolean).join(" ");
  };
  slider.addEventListener("input", draw);
  const kind = items[0].pictures || items[0].edges ? "visual" : "words";
  const section = html("section", { class: `card ${kind}${series.length > 1 ? " wide" : ""}` }, header, figures, note);
  return { key, spellings, draw, section };
}
