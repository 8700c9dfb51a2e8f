// Unpacks the data, and draws each card once it is near the screen, or is to be printed.

function partsNamed(name) {
  const tags = [...document.querySelectorAll(`script[data-part=${name}]`)];
  return Promise.all(tags.map((tag) => {
    const bytes = Uint8Array.from(atob(tag.textContent), (letter) => letter.charCodeAt(0));
    return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
  }));
}

function unpackedRun(run, number) {
  for (const own of Object.values(run.axes)) {
    for (const name of Object.keys(own)) own[name] &&= unpackedAxis(own[name]);
  }
  return { ...run, number };
}

function keepDrawn(cards) {
  const drawStale = (isWanted) => {
    for (const card of cards.filter((one) => one.isStale && !one.section.hidden && isWanted(one))) {
      card.isStale = false;
      card.draw();
    }
  };
  const drawNear = () => drawStale((card) => card.isNear);
  listeners.push(() => {
    for (const card of cards) {
      card.isStale = true;
      card.section.hidden = !matchesFilter(card);
    }
    byId("no-charts").hidden = cards.some((card) => !card.section.hidden);
    byId("no-charts").textContent = cards.length ? `No key matches "${state.filter}".` : "These runs have nothing to draw.";
    drawNear();
  });

  const cardOf = new Map(cards.map((card) => [card.section, card]));
  const nearness = new IntersectionObserver((changes) => {
    for (const { target, isIntersecting } of changes) cardOf.get(target).isNear = isIntersecting;
    drawNear();
  }, { rootMargin: "300px" });
  for (const card of cards) nearness.observe(card.section);
  const sizes = new ResizeObserver((changes) => {
    for (const { target } of changes) cardOf.get(target.parentNode).isStale = true;
    requestAnimationFrame(drawNear);
  });
  for (const card of cards) if (card.plot) sizes.observe(card.plot);
  addEventListener("beforeprint", () => drawStale(() => true));
}

async function start() {
  const [[packedRuns], packedCharts, [media]] = await Promise.all(["runs", "chart", "media"].map(partsNamed));
  const runs = packedRuns.map(unpackedRun);
  const charts = [];
  for (const packed of packedCharts) charts.push(chartOf(packed, runs, charts));
  const galleries = media.map((gallery) => galleryOf(gallery, runs));
  for (const { place, section } of charts) byId(place).append(section);
  filled(byId("media"), {}, galleries.map(({ section }) => section));
  setUpTable(runs);
  addEventListener("beforeprint", layOutTableForPaper);
  setUpControls(runs, charts);
  keepDrawn([...charts, ...galleries]);
  change({ ...state, hasBands: Boolean(byId("bands")?.defaultChecked), ...earlierState() });
}

start();
