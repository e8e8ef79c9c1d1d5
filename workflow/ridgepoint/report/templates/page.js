const words = new Intl.Collator("en", { numeric: true });

for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.children) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const number = (text) => parseFloat(text.replaceAll(",", ""));
    const order = heading.matches(".number") ? (a, b) => number(a) - number(b) : words.compare;
    const body = heading.closest("table").tBodies[0];
    const rows = Array.from(body.rows, (row) => [row.cells[heading.cellIndex].textContent, row]);
    // Empty cells come last either way.
    rows.sort(([a], [b]) => (a && b ? sign * order(a, b) : !a - !b));
    body.replaceChildren();
    for (const [, row] of rows) body.append(row);
  });
}

document.getElementById("filter")?.addEventListener("input", ({ target }) => {
  const wanted = target.value.toLowerCase().split(/\s+/);
  let count = 0;
  for (const row of document.querySelectorAll("#candidates tbody tr")) {
    const text = Array.from(row.cells, (cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = !wanted.every((word) => text.includes(word));
    count += !row.hidden;
  }
  document.getElementById("count").value = count;
});
