// Naming clusters and excluding members, storing those edits, and exporting the labels file.
// A member is { group, rank }: its index in one of the export's groups.

const rules = JSON.parse(document.getElementById("rules").textContent);
const escapePattern = new RegExp(rules.escapePattern, "i");
const cards = [...document.querySelectorAll(".card")];
const tiles = [...document.querySelectorAll(".tile")];
const saveButton = document.getElementById("save");
const status = document.getElementById("status");
const labelExport = document.getElementById("label-export");
const storageKey = "skdimred-report-" + labelExport.dataset.fingerprint;
const STRAY = "-1";

const { classes, groups } = await unpackLabelExport(labelExport.textContent);
const membersByRow = new Map(
  Object.entries(groups).flatMap(([group, { rows }]) => Object.entries(rows).map(([rank, row]) => [row, { group, rank: Number(rank) }])),
);
const assignments = new Map(); // Cluster number -> { name, rankLimit, relabel }.
// `forms` has the edited cards' values, and `excluded` has the key "group:rank" of each member.
let edits = { forms: {}, excluded: {}, hasUnsavedChanges: false };

function unpackLabelExport(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const formatCount = (count, noun, plural = noun + "s") => `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
// As the loaders do, treat "Koi_Fish" and "koi fish" as one class.
const normalizeName = (name) => name.normalize("NFKC").replace(/[\s_]+/g, " ").toLowerCase().replace(/[ .,;]+$/, "");
const existingNames = new Map(Object.values(classes).map((name) => [normalizeName(name), name]));

const isExcluded = ({ group, rank }) => `${group}:${rank}` in edits.excluded;
const getExistingLabel = ({ group, rank }) => classes[groups[group].codes[rank]];
const getLabel = (member) => (isExcluded(member) ? undefined : (getAssignedName(member) ?? getExistingLabel(member)));

function getAssignedName(member) {
  const assignment = assignments.get(member.group);
  const isSelected = member.rank < assignment?.rankLimit && (assignment.relabel || getExistingLabel(member) === undefined);
  return isSelected && !isExcluded(member) ? assignment.name : undefined;
}

function describeLabel(member) {
  const [previous, label] = [getExistingLabel(member), getLabel(member)];
  if (previous === undefined || previous === label) return label ?? "";
  return `${previous} → ${label ?? "no label"}`;
}

function getDisplayTitle({ dataset: { cluster, title } }) {
  const name = assignments.get(cluster)?.name;
  return name === undefined || name === title ? title : `${title}: ${name}`;
}

function updateAssignment(card) {
  const { cluster } = card.dataset;
  const form = card.querySelector("form");
  const { label, fraction, percent, relabel } = form.elements;
  const values = edits.forms[cluster] ?? { label: "", fraction: 100, relabel: false };
  if (label.value !== values.label) label.value = values.label;
  [fraction.value, relabel.checked, percent.value] = [values.fraction, values.relabel, values.fraction + "%"];

  const name = label.value.trim();
  const meansUnlabelled = name !== "" && rules.unlabelled.includes(name.toLowerCase());
  label.setCustomValidity(meansUnlabelled ? `“${name}” means unlabelled. Choose another name.` : "");
  const rankLimit = Math.min(groups[cluster].ids.length, Math.ceil((form.dataset.size * fraction.value) / 100));
  assignments.set(cluster, { name: name === "" || meansUnlabelled ? undefined : name, rankLimit, relabel: relabel.checked });
}

// Show the effect of the card's name, and return the number of members that it labels.
function showOutcome(card) {
  const group = card.dataset.cluster;
  const { name, rankLimit } = assignments.get(group);
  const { label, outcome } = card.querySelector("form").elements;
  card.classList.toggle("named", name !== undefined);
  for (const title of document.querySelectorAll(`[data-title-of="${group}"]`)) title.textContent = getDisplayTitle(card);
  outcome.value = label.validationMessage;
  if (name === undefined) return 0;

  let count = 0;
  for (let rank = 0; rank < rankLimit; rank++) count += getAssignedName({ group, rank }) !== undefined;
  const key = normalizeName(name);
  const merged = [...assignments].filter(([other, { name }]) => other !== group && name !== undefined && normalizeName(name) === key);
  outcome.value = `${formatCount(count, "member")} will be labelled ${name}`;
  if (merged.length) outcome.value += `. This merges it with cluster ${merged.map(([other]) => other).join(" and ")}`;
  if (existingNames.has(key)) outcome.value += `. This adds to the existing class ${existingNames.get(key)}`;
  return count;
}

function showTile(tile) {
  const member = membersByRow.get(Number(tile.dataset.row));
  const checkbox = tile.querySelector("input");
  // The slider limits only the new name: a member beyond it keeps its existing label.
  checkbox.disabled = !member || (member.rank >= assignments.get(member.group)?.rankLimit && getExistingLabel(member) === undefined);
  checkbox.checked = !member || !isExcluded(member);
  tile.querySelector("output").value = member ? describeLabel(member) : "";
}

function showEdits() {
  cards.forEach(updateAssignment);
  tiles.forEach(showTile);
  const newCount = cards.map(showOutcome).reduce((sum, count) => sum + count, 0);
  const namedCount = assignments.values().filter(({ name }) => name !== undefined).toArray().length;
  const removedCount = Object.values(edits.excluded).filter((member) => getExistingLabel(member) !== undefined).length;
  status.value = namedCount ? `${formatCount(namedCount, "cluster")} named, ${formatCount(newCount, "new label")}` : "No cluster named yet";
  if (removedCount) status.value += `, ${formatCount(removedCount, "label")} removed`;
  document.getElementById("removal-notice").hidden = !removedCount;
  saveButton.disabled = newCount + removedCount === 0;
  saveButton.classList.toggle("saved", !edits.hasUnsavedChanges);
  const titles = new Map(cards.map((card) => [Number(card.dataset.cluster), getDisplayTitle(card)]));
  document.dispatchEvent(new CustomEvent("labelschange", { detail: { titles } }));
}

// The browser's settings or quota can deny storage. The edits then last until the page is closed.
function accessStorage(action) {
  try {
    action();
  } catch {
    document.getElementById("storage-notice").hidden = false;
  }
}

function restoreEdits() {
  accessStorage(() => (edits = JSON.parse(localStorage.getItem(storageKey)) ?? edits));
  showEdits();
}

function storeEdits({ hasUnsavedChanges }) {
  edits.hasUnsavedChanges = hasUnsavedChanges;
  accessStorage(() => localStorage.setItem(storageKey, JSON.stringify(edits)));
  showEdits();
}

function setExcluded(member, shouldExclude) {
  const key = `${member.group}:${member.rank}`;
  if (shouldExclude) edits.excluded[key] = member;
  else delete edits.excluded[key];
  storeEdits({ hasUnsavedChanges: true });
}

function formatCsvCell(text) {
  const escaped = escapePattern.test(text) ? "'" + text : text;
  return '"' + escaped.replaceAll('"', '""') + '"';
}

function createLabelsFile() {
  // Without the byte-order mark, Excel decodes the file with the system's code page.
  const lines = ["\uFEFFid,label"];
  for (const [group, { ids }] of Object.entries(groups)) {
    ids.forEach((id, rank) => {
      const label = getLabel({ group, rank });
      if (label !== undefined) lines.push(formatCsvCell(id) + "," + formatCsvCell(label));
    });
  }
  return new Blob([lines.join("\n") + "\n"], { type: "text/csv" });
}

for (const card of cards) {
  const form = card.querySelector("form");
  const { label, fraction, relabel } = form.elements;
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    edits.forms[card.dataset.cluster] = { label: label.value, fraction: fraction.value, relabel: relabel.checked };
    storeEdits({ hasUnsavedChanges: true });
  });
}
for (const tile of tiles) {
  tile.addEventListener("input", ({ target }) => setExcluded(membersByRow.get(Number(tile.dataset.row)), !target.checked));
}
saveButton.addEventListener("click", () => {
  const href = URL.createObjectURL(createLabelsFile());
  Object.assign(document.createElement("a"), { href, download: "labels.csv" }).click();
  storeEdits({ hasUnsavedChanges: false });
});
document.getElementById("reset").addEventListener("click", () => {
  if (!confirm("Discard all names and exclusions in this page?")) return;
  edits = { forms: {}, excluded: {} };
  storeEdits({ hasUnsavedChanges: false });
});
addEventListener("beforeunload", (event) => edits.hasUnsavedChanges && event.preventDefault());
// Another tab may have changed the edits, also while this page was in the back-forward cache.
addEventListener("storage", ({ key }) => key === storageKey && restoreEdits());
addEventListener("pageshow", restoreEdits);
restoreEdits();
