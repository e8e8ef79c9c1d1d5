// The table of candidates. There is one, which moves to the section in sight. Its filters, its
// order and its page are in the page's address.
const COLUMNS = [
  { data: "experiment", width: "13%", isChoice: true },
  { data: "shape", width: "12%" },
  { data: "mode", width: "9%", isChoice: true },
  { data: "variant", width: "12%", isChoice: true },
  { data: "tuning", width: "16%" },
  { data: "us", title: "µs", width: "10%", digits: 2 },
  { data: "gb", title: "GB/s", width: "8%", digits: 0 },
  { data: "tflop", title: "TFLOP/s", width: "11%", digits: 1 },
  { data: "notes", width: "11%" },
];

const wordsOf = (text) => text.toLowerCase().split(/[\s,()]+/).filter(Boolean);

// A word with `=` must be there whole, so that M=32 finds neither M=320 nor tile_m=32.
function hasAll(wanted, words) {
  return wordsOf(wanted.replace(/\s*=\s*/g, "=")).every((word) =>
    words.some((each) => (word.includes("=") ? each === word : each.includes(word))),
  );
}

function passes(column, wanted, row) {
  const value = row[column.data];
  if (column.isChoice) return value === wanted;
  if (column.digits === undefined) {
    const unseen = { shape: row.words, tuning: row.details.Parameters }[column.data] ?? "";
    // Of the parameters that the cell leaves out, only a whole name=value counts.
    return hasAll(wanted, wordsOf(column.data === "shape" || wanted.includes("=") ? `${value} ${unseen}` : value));
  }
  const [, sign, or, text] = wanted.replace(/[\s,]/g, "").match(/^([<>]?)(=?)(.*)/);
  if (value === null) return false;
  if (!sign) return value.toFixed(column.digits).startsWith(text);
  return (or && value === +text) || (sign === "<" ? value < +text : value > +text);
}

function allWords(row) {
  const named = ["experiment", "mode", "variant", "status"].map((name) => `${name}=${row[name]}`);
  const { Parameters = "", Options = "", Row = "" } = row.details;
  return (row.all ??= wordsOf([...named, row.shape, row.tuning, row.notes, row.words, Parameters, Options, Row].join(" ")));
}

// A long name may break after an underscore, and nowhere else.
const breakable = (text) => text.split(/(?<=_)/).flatMap((part) => [part, element("wbr")]);

const pairs = (entries) => entries.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]);

async function newTable(changed) {
  const texts = ["rows", "library-js", "library-css"].map((id) => unpacked(document.getElementById(id).text));
  const [json, script, style] = await Promise.all(texts);
  document.head.prepend(element("style", {}, style));
  const { default: DataTable } = await import(URL.createObjectURL(new Blob([script], { type: "text/javascript" })));
  const terms = JSON.parse(document.getElementById("terms").text);
  const rows = JSON.parse(json);
  const statusOf = (row) => [row.status === "ok" ? "" : `${row.status}:`, row.reason].join(" ").trim();
  for (const row of rows) row.notes = [...row.flags, statusOf(row)].join(" ");
  const term = (word) => element("abbr", { title: terms[word] ?? "" }, ...breakable(word));
  const cell = (column, value, row) => {
    if (column.data === "mode") return term(value);
    if (column.data === "notes") return element("span", { className: "reason" }, ...row.flags.flatMap((flag) => [term(flag), " "]), statusOf(row));
    if (column.digits === undefined) return element("span", {}, ...breakable(value));
    return value?.toLocaleString("en", { minimumFractionDigits: column.digits }) ?? "";
  };

  const panel = document.getElementById("table").content.firstElementChild.cloneNode(true);
  const filterOf = (column) =>
    element(column.isChoice ? "select" : "input", { name: column.data, ariaLabel: `Filter by ${column.title ?? column.data}` });
  const filters = element("tr", {}, ...COLUMNS.map((column) => element("td", {}, filterOf(column))));
  filters.dataset.dtOrder = "disable";
  const titles = element("tr", {}, ...COLUMNS.map((column) => element("th", {}, column.title ?? column.data)));
  panel.querySelector("table").append(element("thead", {}, titles, filters));
  const inputs = Array.from(panel.querySelectorAll("[name]"));

  // Rows without a number come last in both directions.
  const lastIfEmpty = (sign) => (a, b) => (a === null) - (b === null) || sign * (a - b);
  DataTable.type("figure", { className: "dt-type-numeric", order: { asc: lastIfEmpty(1), desc: lastIfEmpty(-1) } });
  const table = new DataTable(panel.querySelector("table"), {
    data: rows,
    columns: COLUMNS.map((column) => ({
      data: column.data,
      width: column.width,
      searchable: false,
      type: column.digits === undefined ? "string" : "figure",
      // Padding makes M=64 come before M=128.
      render: (value, purpose, row) =>
        purpose === "display" ? cell(column, value, row) : (value?.replace?.(/\d+/g, (n) => n.padStart(12, 0)) ?? value),
    })),
    createdRow: (line) => Object.assign(line, { tabIndex: 0, ariaExpanded: "false" }),
    order: [],
    titleRow: 0,
    autoWidth: false,
    pageLength: 50,
    language: { info: "_START_ to _END_ of _TOTAL_", infoFiltered: "", infoEmpty: "No rows" },
    layout: { topStart: "info", topEnd: "paging", bottomStart: "pageLength", bottomEnd: "paging" },
  });

  const state = () => {
    const query = new URLSearchParams(inputs.filter((input) => input.value && input.isConnected).map((input) => [input.name, input.value]));
    for (const [index, direction] of table.order()) if (direction) query.append("sort", `${COLUMNS[index].data}.${direction}`);
    return query;
  };
  for (const input of inputs) input.addEventListener("input", () => changed(state(), input));
  let isFollowingAddress = false;
  table.on("draw", () => {
    if (!isFollowingAddress) changed(new URLSearchParams([...state(), ...(table.page() ? [["page", table.page() + 1]] : [])]));
    const shown = table.rows({ page: "current" }).data().toArray();
    const used = new Set(shown.flatMap((row) => [row.mode, ...row.weights, ...row.flags]));
    panel.querySelector(".terms").replaceChildren(...pairs(Object.entries(terms).filter(([word]) => used.has(word))));
  });
  table.on("click keydown", "tbody tr", (event) => {
    const row = table.row(event.currentTarget);
    if (!row.data() || (event.type === "keydown" && !["Enter", " "].includes(event.key))) return;
    event.preventDefault();
    row.child.isShown() ? row.child.hide() : row.child(element("dl", {}, ...pairs(Object.entries(row.data().details)))).show();
    row.node().ariaExpanded = row.child.isShown();
  });

  // `experiment` is that of the section, if it has one.
  return function show(place, experiment, query) {
    if (panel.parentNode !== place) place.append(panel);
    const isIts = (row) => experiment === undefined || row.experiment === experiment;
    for (const input of inputs) {
      const wanted = query.get(input.name) ?? "";
      if (input.matches("select")) {
        const choices = new Set(["", ...rows.filter(isIts).map((row) => row[input.name]), wanted]);
        input.replaceChildren(...Array.from(choices, (choice) => new Option(choice || "all", choice)));
      }
      if (input.value !== wanted) input.value = wanted;
    }
    const active = COLUMNS.filter((column) => query.get(column.data));
    table.search.fixed("address", (_, row) =>
      isIts(row) &&
      active.every((column) => passes(column, query.get(column.data), row)) &&
      (!query.get("q") || hasAll(query.get("q"), allWords(row))),
    );
    const order = query.getAll("sort").map((text) => text.split("."));
    const places = order.map(([name, way]) => [COLUMNS.findIndex((column) => column.data === name), way === "desc" ? way : "asc"]);
    // This builds the heading anew, which takes the focus from a filter.
    const isOfAll = experiment === undefined;
    if (table.column(0).visible() !== isOfAll) table.column(0).visible(isOfAll, false);
    isFollowingAddress = true;
    table.order(places.filter(([index]) => index >= 0)).draw();
    const page = Math.min(parseInt(query.get("page")), table.page.info().pages) - 1;
    if (page > 0) table.page(page).draw("page");
    isFollowingAddress = false;
  };
}
