// Rendering of the sidebar, the heading, the tiles, the changes and the enlarged sample.

import { $, createElement, formatCount, makeHash, settings } from "./dom.js";

const VIEWS = {
  all: ["All samples", "The most typical of their clusters come first."],
  map: ["Map", "Drag around points to list their samples, including those that the map omits; click a point to enlarge it. Neighbours are alike, but long distances mean little."],
  queue: ["Label next", "Each is central to many samples that are far from every label. A class that has no label yet is likely to appear here early."],
  suspects: ["Suspect labels", "The nearest other labels contradict these."],
  strays: ["Strays", "Samples in no cluster, including those that you excluded."],
  moved: ["What changed", "The clusters of the last discovery, and below them the samples that changed cluster."],
};
const STATUS_DESCRIPTIONS = {
  new: "New: it matched no labelled class",
  candidate: "Candidate: it lacked labels, but is too small for that to be significant",
  variant: "Variant: it lacked labels, but is continuous with a known class",
  known: "Known class",
  manual: "Made from strays",
};

export const findCluster = (state, number) => state.clusters.find((cluster) => cluster.number === number);
function formatValue(name, value) {
  if (typeof value !== "number") return value;
  if (name === "gps_time") return value.toFixed(3);
  const isExact = Number.isInteger(value) || Math.abs(value) >= 1000 || /time|gps/i.test(name);
  return String(isExact ? value : +value.toPrecision(4));
}

export function renderSidebar(state, query) {
  const createEntry = (target, title, note, color, image) => {
    const isCurrent = target.view === query.view && (target.view === "map" || target.argument === query.argument);
    // Filters persist from one entry to the next.
    const href = makeHash({ ...target, filters: query.filters, labelled: query.labelled });
    const children = [createElement("b", {}, title), createElement("small", {}, note), image];
    return createElement("li", {}, createElement("a", { href, title, color, ariaCurrent: isCurrent ? "page" : null }, ...children));
  };
  const views = Object.entries(VIEWS).filter(([view]) => view !== "moved" || state.changes);
  $("#views").replaceChildren(...views.map(([view, [title]]) => createEntry({ view }, title, view in state.counts && formatCount(state.counts[view]))));
  const images = new Map(Array.from($("#clusters").querySelectorAll("img"), (image) => [image.getAttribute("src"), image]));
  $("#clusters").replaceChildren(...state.clusters.map(({ number, title, status, size, color, typical_row }) => {
    const src = `/thumbnails/${typical_row}`;
    const image = images.get(src) ?? createElement("img", { loading: "lazy", src, alt: "" });
    return createEntry({ view: "cluster", argument: number }, title, `${status} · ${formatCount(size)}`, color, image);
  }));
  $("#labels").replaceChildren(...state.classes.map(([name, count]) => createEntry({ view: "class", argument: name }, name, formatCount(count))));
  $("#run").textContent = state.run ? ` · ${state.run}` : "";
  for (const direction of ["undo", "redo"]) {
    Object.assign($(`[data-command=${direction}]`), { disabled: !state[direction], title: state[direction] ?? "" });
  }
}

function describeCluster({ number, status, size, n_labelled, statistics }) {
  const fields = [`Cluster ${number}`, STATUS_DESCRIPTIONS[status], `${formatCount(n_labelled)} of ${formatCount(size)} labelled`];
  for (const [name, value] of Object.entries(status === "known" ? {} : statistics)) {
    fields.push(`${name.replace("p_", "p-").replace("_", " ")} ${typeof value === "number" ? value.toPrecision(2) : value}`);
  }
  return fields.join(" · ") + ". The most typical come first.";
}

function describeView(state, { view, argument }) {
  if (view === "class") return [`Labelled ${argument}`, ""];
  if (view === "find") return [`Matches for “${argument}”`, "This id; else GPS times within 1 s; else ids that contain it."];
  if (view === "similar") return ["More like this", "The sample, and then its nearest neighbours in the embedding."];
  if (view !== "cluster") return VIEWS[view];
  const cluster = findCluster(state, argument);
  return cluster ? [cluster.title, describeCluster(cluster)] : [`Cluster ${argument}`, "It has no members."];
}

export function renderHeading({ state, total, page, samples }, query) {
  [$("#heading").textContent, $("#explanation").textContent] = describeView(state, query);
  $("#cluster-tools").hidden = !(query.view === "cluster" && findCluster(state, query.argument));
  const start = page * settings.pageSize;
  $("#range").textContent = total ? `${formatCount(start + 1)}–${formatCount(start + samples.length)} of ${formatCount(total)}` : "No samples";
  $("#page").value = page + 1;
  $("[data-command=previousPage]").disabled = page === 0;
  $("[data-command=nextPage]").disabled = start + samples.length >= total;
  $("#order").value = query.order ?? "";
  $("#order").disabled = query.view === "similar";
  $("#labelled").value = query.labelled ?? "";
  $("#active-filters").replaceChildren(...Object.entries(query.filters ?? {}).map(([name, condition]) => {
    const text = Array.isArray(condition) ? `${condition[0] ?? "−∞"} to ${condition[1] ?? "∞"}` : condition;
    return createElement("button", { name, title: "Remove this filter" }, `${name}: ${text} ×`);
  }));
  $("#changes").hidden = !(query.view === "moved" && state.changes);
  if (!$("#changes").hidden) renderChanges(state.changes);
}

function renderChanges({ clusters, dissolved }) {
  $("#changes tbody").replaceChildren(...clusters.map((cluster) => {
    const link = createElement("a", { href: makeHash({ view: "cluster", argument: cluster.number }) }, cluster.title);
    const hasNewStatus = cluster.has_predecessor && cluster.source_status && cluster.source_status !== cluster.status;
    const cells = [
      link,
      hasNewStatus ? `${cluster.source_status} → ${cluster.status}` : cluster.status,
      formatCount(cluster.size),
      formatCount(cluster.n_joined),
      `${cluster.has_predecessor ? "" : "appeared, with "}${formatCount(cluster.n_shared)} from ${cluster.source}`,
    ];
    return createElement("tr", { className: cluster.has_predecessor ? "" : "appeared" }, ...cells.map((cell) => createElement("td", {}, cell)));
  }));
  $("#changes p").textContent = dissolved.length ? `Dissolved, by their previous names: ${dissolved.join(", ")}.` : "";
}

// Return the tiles. Loaded images are reused, so that an edit does not make the page flicker.
export function renderTiles({ state, samples }, query) {
  const images = new Map(Array.from($("#samples").querySelectorAll("img"), (image) => [image.getAttribute("src"), image]));
  const tiles = samples.map(({ row, id, label, cluster: number, suggestion, metadata }) => {
    const cluster = findCluster(state, number);
    const src = `/thumbnails/${row}`;
    const origin = [metadata.detector, formatValue("gps_time", metadata.gps_time)].filter(Boolean).join(" ");
    const caption = createElement("div", { className: "caption" },
      createElement("code", {}, id),
      origin && createElement("span", {}, origin),
      query.view !== "cluster" && createElement("i", { color: cluster?.color }, cluster?.title ?? "stray"),
      label && createElement("b", {}, label),
      suggestion && createElement("em", {}, `${suggestion}?`));
    const image = images.get(src) ?? createElement("img", { src, alt: "", draggable: false });
    return createElement("div", { className: "tile", role: "option", tabIndex: -1 }, $("#headings").content.cloneNode(true), image, caption);
  });
  $("#samples").replaceChildren(...tiles);
  return tiles;
}

export function renderDetail(state, sample) {
  const fields = [
    ["label", sample.label ?? "none"],
    ["suggested label", sample.suggestion],
    ["cluster", findCluster(state, sample.cluster)?.title ?? "stray"],
    ["typicality", sample.typicality],
    ["p-value", sample.p_value],
    ...Object.entries(sample.metadata),
  ].filter(([, value]) => value !== null);
  const src = `/figures/${sample.row}`;
  // A new element, since the previous figure would otherwise stay beside this sample's id while it loads.
  if ($("#detail img").getAttribute("src") !== src) $("#detail img").replaceWith(createElement("img", { src, alt: "The sample, enlarged" }));
  $("#detail h2").textContent = sample.id;
  $("#detail dl").replaceChildren(...fields.flatMap(([name, value]) => [createElement("dt", {}, name), createElement("dd", {}, formatValue(name, value))]));
}
