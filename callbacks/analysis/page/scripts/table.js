// Sorts the table of runs, and keeps its boxes in step with the runs that are drawn.

function sortRows(rows) {
  const headers = [...document.querySelectorAll("#runs th")];
  for (const header of headers) header.removeAttribute("aria-sort");
  if (!state.sort) return;
  const { column, sign } = state.sort;
  headers[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const isNumber = headers[column].classList.contains("number");
  const valueOf = (row) => {
    const cell = row.cells[column];
    return isNumber ? Number(cell.dataset.value.replace("inf", "Infinity")) : cell.textContent || NaN;
  };
  const order = (one, other) => {
    const [a, b] = [valueOf(one), valueOf(other)];
    if (Number.isNaN(a) || Number.isNaN(b)) return Number.isNaN(a) - Number.isNaN(b);
    return sign * (isNumber ? (a > b) - (a < b) : a.localeCompare(b, undefined, { numeric: true }));
  };
  rows[0].parentNode.append(...[...rows].sort(order));
}

function connectBox(box, runs) {
  box.addEventListener("change", () => setDrawn(runs, box.checked));
  listeners.push(() => {
    box.checked = runs.some(isDrawn);
    box.indeterminate = box.checked && !runs.every(isDrawn);
    box.style.accentColor = new Set(runs.map(colourOf)).size === 1 ? colourOf(runs[0]) : "var(--faint)";
  });
}

function setUpTable(runs) {
  const rows = [...document.querySelectorAll("#runs tbody tr")];
  connectBox(document.querySelector("#runs thead input"), runs);
  rows.forEach((row, number) => {
    const own = runs.filter((run) => run.row === number);
    connectBox(row.querySelector("input"), own);
    highlightsOnHover(row, own);
  });
  for (const button of document.querySelectorAll("#runs th button")) {
    const column = button.parentNode.cellIndex;
    button.addEventListener("click", () => {
      change({ sort: { column, sign: state.sort?.column === column ? -state.sort.sign : 1 } });
    });
  }
  listeners.push((changes) => "sort" in changes && sortRows(rows));
}
