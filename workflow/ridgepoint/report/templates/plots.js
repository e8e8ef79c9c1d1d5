// Shows a section's plots, the text of the point under the pointer, and one plot enlarged.
const dialog = document.querySelector("dialog");
const tip = document.getElementById("tip");
const drawings = new Map();

async function drawingOf(figure) {
  const text = await unpacked(figure.dataset.packed);
  const svg = new DOMParser().parseFromString(text, "image/svg+xml").documentElement;
  for (const point of svg.querySelectorAll(".point")) {
    point.ariaLabel = point.textContent;
    point.replaceChildren(); // The browser's own tooltip would repeat ours.
  }
  svg.ariaLabel = figure.dataset.name;
  return svg;
}

// Plots share the ids of their markers, and one that is hidden would hide the markers of all. So
// only those in sight are in the page.
async function showPlots() {
  const isInSight = (figure) => !figure.closest("section[hidden], details:not([open])");
  const show = async (figure) => {
    if (!isInSight(figure)) return figure.querySelector("svg")?.remove();
    if (!drawings.has(figure)) drawings.set(figure, drawingOf(figure));
    const svg = await drawings.get(figure);
    if (isInSight(figure) && svg.parentNode !== figure) figure.prepend(svg);
  };
  await Promise.all(Array.from(document.querySelectorAll("figure"), show));
}

document.addEventListener("toggle", showPlots, true);

document.addEventListener("click", ({ target }) => {
  const svg = target.closest("figure svg, .enlarge")?.closest("figure").querySelector("svg");
  if (!svg) return;
  dialog.querySelector("div").replaceChildren(svg.cloneNode(true));
  dialog.append(tip);
  dialog.showModal();
});

dialog.addEventListener("close", () => {
  dialog.querySelector("div").replaceChildren();
  document.body.append(tip);
});

document.addEventListener("pointerover", ({ target, clientX, clientY }) => {
  tip.hidden = !target.matches(".point");
  if (tip.hidden) return;
  tip.textContent = target.ariaLabel;
  tip.style.left = "0";
  tip.style.left = `${Math.max(0, Math.min(clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.min(clientY + 12, innerHeight - tip.offsetHeight - 4)}px`;
});
