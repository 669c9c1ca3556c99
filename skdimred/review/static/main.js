// The page's state, commands and key bindings. The URL's fragment holds the query.

import { $, createElement, createTextFields, formatCount, makeHash, requestJson, settings, showPrompt, showStatus } from "./dom.js";
import { listenToMap, updateMap } from "./lasso.js";
import { findCluster, renderDetail, renderHeading, renderSidebar, renderTiles } from "./render.js";

const POLL_INTERVAL_MS = 1000;

let query, result, lastLabel, detailSample;
let tiles = [], cursor = 0, isAllSelected = false, isDiscovering = false, isDisconnected = false;
let pendingTasks = Promise.resolve();
const selectedRows = new Set();

// Tasks run in order, so that a key pressed during a request acts on that request's outcome.
function enqueueTask(task) {
  const outcome = pendingTasks.then(task);
  pendingTasks = outcome.catch(() => {});
  return outcome;
}
const showError = (error) => showStatus(error.message, true);
const runTask = (task) => enqueueTask(task).catch(showError);

async function refreshPage() {
  result = await requestJson("query", query);
  renderSidebar(result.state, query);
  renderHeading(result, query);
  tiles = renderTiles(result, query);
  cursor = Math.max(0, Math.min(cursor, tiles.length - 1));
  renderSelection();
  $("#map-panel").hidden = query.view !== "map";
  if (query.view === "map") updateMap(query.argument).catch(showError);
}

async function loadQuery() {
  const previous = query;
  query = location.hash ? JSON.parse(decodeURIComponent(location.hash.slice(1))) : { view: "cluster", argument: 0 };
  if (makeHash({ ...previous, page: 0 }) !== makeHash({ ...query, page: 0 })) clearSelection();
  cursor = 0;
  await refreshPage();
  scrollTo(0, 0);
}

function navigateTo(target) {
  history.pushState(null, "", makeHash(target));
  return loadQuery();
}
const updateQuery = (changes) => navigateTo({ ...query, page: 0, ...changes });

function clearSelection() {
  selectedRows.clear();
  isAllSelected = false;
}

function renderSelection() {
  for (const [index, tile] of tiles.entries()) {
    tile.ariaSelected = isAllSelected || selectedRows.has(result.samples[index].row);
    tile.classList.toggle("cursor", index === cursor);
    tile.tabIndex = index === cursor ? 0 : -1;
  }
  const count = isAllSelected ? result.total : selectedRows.size;
  $("#selection").textContent = count ? `${formatCount(count)} selected` : "";
}

function showDetail(sample) {
  detailSample = sample;
  if (!sample) return $("#detail").close();
  renderDetail(result.state, sample);
  $("#detail").showModal();
  $("#detail").focus();
}

async function turnPage(step) {
  const page = result.page + step;
  if (page < 0 || page * settings.pageSize >= result.total) return false;
  await updateQuery({ page });
  return true;
}

async function moveCursor(step) {
  const index = cursor + step;
  if (index >= 0 && index < tiles.length) cursor = index;
  else if (await turnPage(Math.sign(step))) cursor = step < 0 ? tiles.length - 1 : 0;
  renderSelection();
  tiles[cursor]?.scrollIntoView({ block: "nearest" });
  if ($("#detail").open) showDetail(result.samples[cursor]);
  else tiles[cursor]?.focus({ preventScroll: true });
}

function toggleSelection(start, end) {
  if (isAllSelected) clearSelection();
  const samples = result.samples.slice(Math.min(start, end), Math.max(start, end) + 1);
  for (const { row } of samples) {
    if (start !== end || !selectedRows.delete(row)) selectedRows.add(row);
  }
  cursor = end;
  renderSelection();
}

const getCurrentSample = () => ($("#detail").open ? detailSample : result.samples[cursor]);
const getCurrentCluster = () => query.view === "cluster" && findCluster(result.state, query.argument);
const hasSelection = () => !$("#detail").open && (isAllSelected || selectedRows.size > 0);
const countColumns = () => getComputedStyle($("#samples")).gridTemplateColumns.split(" ").length;
const createNameFields = (value) => createTextFields("Class name", value ?? "", result.state.classes.map(([name]) => name));

async function sendEdit(body) {
  const { description } = await requestJson("edit", { revision: result.state.revision, ...body });
  clearSelection();
  await refreshPage();
  showStatus(`Stored: ${description}`);
}

// Edit the selection, or else the current sample; then advance to the next one.
async function editSamples(body) {
  if (hasSelection()) return sendEdit({ ...body, ...(isAllSelected ? { query } : { rows: [...selectedRows] }) });
  const row = getCurrentSample()?.row;
  if (row === undefined) return;
  const isAtCursor = row === result.samples[cursor]?.row;
  await sendEdit({ ...body, rows: [row] });
  if (isAtCursor) await moveCursor(row === result.samples[cursor]?.row ? 1 : 0);
  else showDetail(await requestJson(`samples/${row}`));
}

async function moveInHistory(direction) {
  const description = result.state[direction];
  if (!description) return;
  await requestJson(direction, { revision: result.state.revision });
  await refreshPage();
  if ($("#detail").open) showDetail(await requestJson(`samples/${detailSample.row}`));
  showStatus(`${direction === "undo" ? "Undone" : "Redone"}: ${description}`);
}

async function moveInSidebar(step) {
  const links = [...document.querySelectorAll("aside a")];
  const link = links[links.findIndex((candidate) => candidate.ariaCurrent) + step];
  if (!link) return;
  history.pushState(null, "", link.hash);
  await loadQuery();
  $("aside [aria-current]")?.scrollIntoView({ block: "nearest" });
}

function promptClusterEdit(verb, hint, makeFields, makeBody) {
  const cluster = getCurrentCluster();
  if (!cluster) return;
  const { run } = result.state;
  showPrompt(`${verb} ${cluster.title}`, hint, makeFields(cluster), (value) => enqueueTask(async () => {
    if (run !== result.state.run) throw new Error("A discovery has renumbered the clusters. Cancel, and choose the cluster again.");
    const body = makeBody(value);
    await sendEdit({ ...body, cluster: cluster.number });
    if ("target" in body) await updateQuery({ argument: body.target });
  }));
}

function promptFilter({ name, range, choices }) {
  const createBound = (label, index) =>
    createElement("label", {}, label, createElement("input", { type: "number", step: "any", placeholder: range[index] ?? "", value: query.filters?.[name]?.[index] ?? "" }));
  const fields = range ? ["From", "To"].map(createBound) : createTextFields(name, "", choices);
  showPrompt(`Filter by ${name}`, range ? "An empty bound is open." : "Keep the samples with this value.", fields, (...values) => enqueueTask(() => {
    const condition = range ? values.map((value) => (value === "" ? null : Number(value))) : values[0];
    return updateQuery({ filters: { ...query.filters, [name]: condition } });
  }));
}

// These run at once, so that the following keys go to the field that they focus.
const IMMEDIATE_COMMANDS = {
  label: () => showPrompt(hasSelection() ? `Label the ${$("#selection").textContent}` : "Label this sample", "This replaces any previous label.", createNameFields(lastLabel), (name) => enqueueTask(async () => {
    await editSamples({ command: "label", name });
    lastLabel = name;
  })),
  name: () => promptClusterEdit("Name", "Labels the members of every page, except those that have another label. Clusters with one name become one class.",
    (cluster) => createNameFields(cluster.name), (name) => ({ command: "name", name })),
  merge: () => promptClusterEdit("Merge", "Its members join this cluster, and take its name. Only a named cluster outlasts the next discovery.",
    (source) => [createElement("select", { required: true, ariaLabel: "Target" }, ...result.state.clusters.filter(({ number }) => number !== source.number).map(({ title, number }) => new Option(title, number)))],
    (target) => ({ command: "merge", target: Number(target) })),
  split: () => promptClusterEdit("Split", "Divides it into this many clusters. Name them, so that they outlast the next discovery.",
    () => [createElement("input", { type: "number", min: 2, max: 9, value: 2, required: true, ariaLabel: "Number of clusters" })],
    (count) => ({ command: "split", count: Number(count) })),
  discover: () => showPrompt("Discover again", "Refits with the current labels, into a new results directory. You can work meanwhile, and undo it afterwards.",
    [$("#refit-choices").content.firstElementChild.cloneNode(true)], (choice) => enqueueTask(async () => {
      await requestJson("discover", { retrain: choice === "retrain" });
      isDiscovering = true;
      await pollServer();
    })),
  find: () => $("#find input").select(),
  help: () => $("#help").showModal(),
};

const QUEUED_COMMANDS = {
  repeatLabel: () => lastLabel && editSamples({ command: "label", name: lastLabel }),
  unlabel: () => editSamples({ command: "label", name: null }),
  exclude: () => editSamples({ command: "exclude" }),
  group: () => editSamples({ command: "group" }),
  enlarge: () => showDetail(getCurrentSample()),
  similar() {
    const sample = getCurrentSample();
    $("#detail").close();
    return sample && updateQuery({ view: "similar", argument: sample.row, order: undefined });
  },
  select: () => toggleSelection(cursor, cursor),
  selectAll() {
    isAllSelected = true;
    renderSelection();
  },
  dismiss() {
    if ($("#detail").open) $("#detail").close();
    else clearSelection();
    renderSelection();
  },
  left: () => moveCursor(-1),
  right: () => moveCursor(1),
  up: () => moveCursor(-countColumns()),
  down: () => moveCursor(countColumns()),
  previousPage: () => turnPage(-1),
  nextPage: () => turnPage(1),
  previousEntry: () => moveInSidebar(-1),
  nextEntry: () => moveInSidebar(1),
  undo: () => moveInHistory("undo"),
  redo: () => moveInHistory("redo"),
};

const KEY_BINDINGS = {
  l: "label", ".": "repeatLabel", r: "unlabel", x: "exclude", g: "group", s: "similar", n: "name", m: "merge", d: "split",
  a: "selectAll", " ": "select", escape: "dismiss", enter: "enlarge", u: "undo", "/": "find", "?": "help",
  arrowleft: "left", arrowright: "right", arrowup: "up", arrowdown: "down",
  pageup: "previousPage", pagedown: "nextPage", "[": "previousEntry", "]": "nextEntry",
};

const runCommand = (name) => (name in IMMEDIATE_COMMANDS ? IMMEDIATE_COMMANDS[name]() : runTask(QUEUED_COMMANDS[name]));

async function pollServer() {
  const { revision, stage, fraction, error } = await requestJson("progress").catch((failure) => {
    isDisconnected = true;
    throw failure;
  });
  if (isDisconnected) showStatus("");
  isDisconnected = false;
  $("#progress").hidden = !stage;
  $("[data-command=discover]").disabled = Boolean(stage);
  if (fraction) $("#progress").value = fraction;
  else $("#progress").removeAttribute("value");
  if (stage) showStatus(`${stage}…`);
  const hasFinished = isDiscovering && !stage;
  isDiscovering = Boolean(stage);
  if (hasFinished) showStatus(error ? `The discovery failed: ${error}` : "The discovery has finished: see What changed.", Boolean(error));
  // Keep the revision that a dialog or "Select all" refers to, so that the server refuses a stale edit.
  if ($("dialog[open]") || isAllSelected) return;
  if (hasFinished && !error && !hasSelection()) await navigateTo({ view: "moved" });
  else if (revision !== result?.state.revision) await refreshPage();
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || $("#prompt").open || $("#help").open || !result) return;
  if (event.target.matches("input, select")) return event.key === "Escape" && event.target.blur();
  if (event.target.matches("a, button") && ["Enter", " "].includes(event.key)) return;
  const command = KEY_BINDINGS[event.key.toLowerCase()];
  if (!command) return;
  event.preventDefault();
  runCommand(command === "undo" && event.shiftKey ? "redo" : command);
});
addEventListener("click", ({ target, detail: clickCount }) => {
  const button = target.closest("[data-command]");
  if (!button) return;
  if (clickCount) button.blur(); // After a mouse click, Space and Enter act on the cursor again.
  runCommand(button.dataset.command);
});
addEventListener("popstate", () => runTask(loadQuery));

$("#samples").addEventListener("click", ({ target, shiftKey }) => {
  const index = tiles.indexOf(target.closest(".tile"));
  if (index >= 0) toggleSelection(shiftKey ? cursor : index, index);
});
$("#samples").addEventListener("dblclick", ({ target }) => target.closest(".tile") && runCommand("enlarge"));
$("#find").addEventListener("submit", (event) => {
  event.preventDefault();
  $("#find input").blur();
  runTask(() => navigateTo({ view: "find", argument: $("#find input").value }));
});
for (const name of ["order", "labelled"]) {
  $(`#${name}`).addEventListener("change", ({ target: { value } }) => runTask(() => updateQuery({ [name]: value || undefined })));
}
$("#page").addEventListener("change", ({ target: { value } }) => runTask(() => updateQuery({ page: Math.trunc(value) - 1 })));
$("#filter-column").addEventListener("change", ({ target }) => {
  const column = settings.columns[target.selectedIndex - 1];
  target.value = "";
  target.blur();
  if (column) promptFilter(column);
});
$("#active-filters").addEventListener("click", ({ target }) => runTask(() => updateQuery({ filters: { ...query.filters, [target.name]: undefined } })));
listenToMap(
  (points) => runTask(() => updateQuery({ argument: points })),
  (row) => runTask(async () => showDetail(await requestJson(`samples/${row}`))),
);

document.body.style.setProperty("--aspect", settings.aspect);
$("#filter-column").hidden = !settings.columns.length;
for (const { name, range } of settings.columns) {
  $("#filter-column").append(new Option(name));
  if (range) $("#order").append(new Option(`${name}, ascending`, `+${name}`), new Option(`${name}, descending`, `-${name}`));
}

await runTask(loadQuery);
while (true) {
  await runTask(pollServer);
  await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
}
