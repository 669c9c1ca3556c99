// The enlarged sample, id lookup and the list of strays. It shares a module with labels.js.

const viewer = document.getElementById("viewer");
const lookup = document.getElementById("lookup");
const includeCheckbox = document.getElementById("viewer-include");
const mapData = JSON.parse(document.getElementById("map-data").textContent);
const pointsByRow = new Map(mapData.points.map((point) => [point.row, point]));
let viewedMember;

// A gallery's image has the full resolution, so it takes precedence over the map's.
function findImage(row) {
  const tile = document.querySelector(`.tile[data-row="${row}"]`);
  if (!tile) return pointsByRow.get(row);
  const { title, dataset } = tile;
  return { id: tile.querySelector("code").textContent, cluster: dataset.cluster, caption: title, thumbnail: tile.querySelector("img").src };
}

function showViewerLabel() {
  includeCheckbox.disabled = !viewedMember;
  includeCheckbox.checked = Boolean(viewedMember) && !isExcluded(viewedMember);
  document.getElementById("viewer-label").value = viewedMember ? describeLabel(viewedMember) : "";
}

// Either argument may be undefined: the page holds few images, and may omit ids.
function showSample(row, member) {
  viewedMember = member;
  const image = findImage(row);
  const cluster = image?.cluster ?? member.group;
  const card = document.getElementById("cluster-" + cluster);
  const link = document.getElementById("viewer-cluster");
  document.getElementById("viewer-id").textContent = member ? groups[member.group].ids[member.rank] : image.id;
  link.textContent = card ? getDisplayTitle(card) : String(cluster) === STRAY ? "In no cluster" : "Not in a card of this page";
  if (card) link.href = "#" + card.id;
  else link.removeAttribute("href");
  const rank = card && member?.group === card.dataset.cluster && `typicality rank ${member.rank + 1} of ${card.querySelector("form").dataset.size}`;
  document.getElementById("viewer-details").textContent = ["", rank, image?.caption].filter((text, index) => text || !index).join(" · ");
  document.getElementById("viewer-missing").hidden = Boolean(image);
  document.getElementById("viewer-figure").hidden = !image;
  if (image) for (const element of viewer.querySelectorAll("img")) element.src = image.thumbnail;
  showViewerLabel();
  viewer.showModal();
}

// Return the member whose id equals `text`, or else all whose ids contain it.
function findMembers(text) {
  const matches = [];
  for (const [group, { ids }] of Object.entries(groups)) {
    for (const [rank, id] of ids.entries()) {
      if (id === text) return [{ group, rank }];
      if (id.includes(text)) matches.push({ group, rank });
    }
  }
  return matches;
}

lookup.addEventListener("input", () => lookup.elements.query.setCustomValidity(""));
lookup.addEventListener("submit", (event) => {
  event.preventDefault();
  const { query } = lookup.elements;
  const text = query.value.trim();
  // An id copied from a CSV file may include the escaping apostrophe.
  const matches = findMembers(text.startsWith("'") && !findMembers(text).length ? text.slice(1) : text);
  if (matches.length === 1) return showSample(groups[matches[0].group].rows[matches[0].rank], matches[0]);
  query.setCustomValidity(matches.length ? `${formatCount(matches.length, "id")} contain this text. Type more of it.` : "No id in this page contains this text.");
  query.reportValidity();
});

for (const tile of tiles) {
  const row = Number(tile.dataset.row);
  tile.querySelector("button").addEventListener("click", () => showSample(row, membersByRow.get(row)));
}
document.addEventListener("pointselect", ({ detail: { row } }) => showSample(row, membersByRow.get(row)));
includeCheckbox.addEventListener("input", () => setExcluded(viewedMember, !includeCheckbox.checked));
document.addEventListener("labelschange", showViewerLabel);
document.getElementById("viewer-cluster").addEventListener("click", ({ target }) => {
  if (!target.hash) return;
  viewer.close();
  document.querySelector(target.hash).open = true;
});

document.getElementById("stray-ids")?.addEventListener("toggle", ({ target }) => {
  target.querySelector("textarea").value = groups[STRAY].ids.join("\n");
});
