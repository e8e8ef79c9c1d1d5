// Shows the section that the address names: #section?filters. Back and Forward then work by
// themselves.
const sections = Array.from(document.querySelectorAll("section"));
let table, lastTypedIn;

// Typing in one box makes one step for Back, and not one for each letter.
function changed(query, input) {
  const address = `#${document.querySelector("section:not([hidden])").id}${query.size ? `?${query}` : ""}`;
  if (address === location.hash) return;
  const isTyping = input?.matches("input") && input === lastTypedIn;
  history[isTyping ? "replaceState" : "pushState"](null, "", address);
  lastTypedIn = input;
  show();
}

const addressed = () => location.hash.match(/^#?([^?]*)\??(.*)/).slice(1);

function enlarge(name) {
  const query = new URLSearchParams(addressed()[1]);
  name ? query.set("plot", name) : query.delete("plot");
  changed(query);
}

async function show() {
  const address = location.hash;
  const [id, text] = addressed();
  const query = new URLSearchParams(text);
  const section = sections.find((each) => each.id === id) ?? sections[0];
  const unknown = { hidden: !id || id === section.id, textContent: `This report has no page "${id}". Here is its overview.` };
  Object.assign(document.getElementById("unknown"), unknown);
  const isNew = document.body.dataset.section !== section.id;
  for (const each of sections) each.hidden = each !== section;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${section.id}` ? "page" : null;
  document.body.dataset.section = section.id;
  delete document.body.dataset.ready;
  if (isNew) scrollTo(0, 0);
  await showEnlarged(section, query.get("plot"));
  query.delete("plot");
  const place = section.querySelector(".candidates");
  const showTable = place && (await (table ??= newTable(changed)));
  if (address !== location.hash) return;
  showTable?.(place, section.dataset.experiment, query);
  if (isNew && query.size) place?.scrollIntoView();
  document.body.dataset.ready = "";
}

document.addEventListener("click", ({ target }) => {
  const figure = target.closest("figure svg, .enlarge")?.closest("figure");
  if (figure) enlarge(figure.dataset.name);
});
dialog.addEventListener("close", () => dialog.open || (new URLSearchParams(addressed()[1]).has("plot") && enlarge()));
addEventListener("popstate", () => {
  lastTypedIn = null;
  show();
});
show();
