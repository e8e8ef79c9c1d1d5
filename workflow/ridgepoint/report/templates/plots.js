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
  svg.style.setProperty("--drawn", svg.getAttribute("width"));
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

// Enlarges the section's plot of that name, or none.
async function showEnlarged(section, name) {
  const figure = Array.from(section.querySelectorAll("figure")).find((each) => each.dataset.name === name);
  figure?.closest("details")?.setAttribute("open", "");
  await showPlots();
  const svg = figure?.querySelector("svg");
  dialog.querySelector("div").replaceChildren(...(svg ? [svg.cloneNode(true)] : []));
  (svg ? dialog : document.body).append(tip);
  svg ? dialog.showModal() : dialog.close();
}

// Of the points under the pointer, the nearest, with any that are as near.
function pointsAt(x, y) {
  const distance = (point) => {
    const { left, top, width, height } = point.getBoundingClientRect();
    return Math.hypot(left + width / 2 - x, top + height / 2 - y);
  };
  const under = document.elementsFromPoint(x, y).filter((each) => each.matches(".point"));
  const least = Math.min(...under.map(distance));
  return under.filter((point) => distance(point) < least + 1);
}

document.addEventListener("pointermove", ({ clientX, clientY }) => {
  const points = pointsAt(clientX, clientY);
  for (const point of document.querySelectorAll(".named")) point.classList.remove("named");
  for (const point of points) point.classList.add("named");
  tip.hidden = !points.length;
  if (tip.hidden) return;
  tip.textContent = points.map((point) => point.ariaLabel).join("\n\n");
  tip.style.left = "0";
  tip.style.left = `${Math.max(0, Math.min(clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.max(0, Math.min(clientY + 12, innerHeight - tip.offsetHeight - 4))}px`;
});
