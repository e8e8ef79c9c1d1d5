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

async function show() {
  const address = location.hash;
  const [, id, query] = address.match(/^#?([^?]*)\??(.*)/);
  const section = sections.find((each) => each.id === id) ?? sections[0];
  const isNew = document.body.dataset.section !== section.id;
  for (const each of sections) each.hidden = each !== section;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${section.id}` ? "page" : null;
  document.body.dataset.section = section.id;
  delete document.body.dataset.ready;
  dialog.close();
  if (isNew) scrollTo(0, 0);
  await showPlots();
  const place = section.querySelector(".candidates");
  const showTable = place && (await (table ??= newTable(changed)));
  if (address !== location.hash) return;
  showTable?.(place, section.dataset.experiment, new URLSearchParams(query));
  if (isNew && query) place?.scrollIntoView();
  document.body.dataset.ready = "";
}

addEventListener("popstate", () => {
  lastTypedIn = null;
  show();
});
show();
