// On paper the table of runs cannot scroll, so its columns go into as many tables as they need.

// As wide as they are on the screen, where the letters are larger.
const PAPER_WIDTH = 950;

function layOutTableForPaper() {
  const table = byId("runs");
  const widthOf = (column) => Math.max(...[...table.rows].map((row) => contentWidth(row.cells[column]))) + 20;
  const parts = [];
  let free = 0;
  for (let column = 2; column < table.rows[0].cells.length; column++) {
    const width = widthOf(column);
    if (width > free) {
      parts.push([0, 1]);
      free = PAPER_WIDTH - widthOf(0) - widthOf(1);
    }
    parts.at(-1).push(column);
    free -= width;
  }
  const copyOf = (rows, columns) => [...rows].map((row) => html("tr", {}, columns.map((n) => row.cells[n].cloneNode(true))));
  const tables = parts.map((columns) =>
    html("table", {}, html("thead", {}, copyOf(table.tHead.rows, columns)), copyOf(table.tBodies[0].rows, columns)),
  );
  byId("runs-on-paper")?.remove();
  table.parentNode.after(html("div", { id: "runs-on-paper" }, tables));
}

function contentWidth(cell) {
  const range = new Range();
  range.selectNodeContents(cell);
  return range.getBoundingClientRect().width;
}
