// The cluster map, its tooltip, and highlighting from the cluster lists.

const { points, clusters } = JSON.parse(document.getElementById("map-data").textContent);
const clustersByNumber = new Map(clusters.map((cluster) => [cluster.number, cluster]));
const canvas = document.getElementById("map");
const preview = document.getElementById("preview");
const context = canvas.getContext("2d");
const MARGIN = 22;
const HOVER_RADIUS = 14;

const getExtent = (values) => [Math.min(...values), Math.max(...values)];
const [left, right] = getExtent(points.map((point) => point.x));
const [bottom, top] = getExtent(points.map((point) => point.y));
const normalize = (value, low, high) => (high > low ? (value - low) / (high - low) : 0.5);

let width, height, hoveredPoint, highlightedCluster;

function toPixels(x, y) {
  return [
    MARGIN + normalize(x, left, right) * (width - 2 * MARGIN),
    height - MARGIN - normalize(y, bottom, top) * (height - 2 * MARGIN),
  ];
}

function drawPoint(point, radius) {
  context.fillStyle = clustersByNumber.get(point.cluster).color;
  context.beginPath();
  context.arc(...toPixels(point.x, point.y), radius, 0, 2 * Math.PI);
  context.fill();
}

// Skip a label that would overlap a previous one. New clusters are drawn first.
function drawLabels() {
  const placedLabels = [];
  Object.assign(context, { textAlign: "center", lineJoin: "round", lineWidth: 3.5, strokeStyle: "white" });
  for (const { number, title, anchor, isUnexplained } of clusters) {
    if (!anchor || (highlightedCluster !== undefined && highlightedCluster !== number)) continue;
    context.font = (isUnexplained ? "650 12px " : "11px ") + getComputedStyle(canvas).fontFamily;
    const halfWidth = context.measureText(title).width / 2;
    const [anchorX, anchorY] = toPixels(...anchor);
    const x = Math.max(halfWidth, Math.min(width - halfWidth, anchorX));
    const isFree = (y) => placedLabels.every((name) => Math.abs(name.x - x) > name.halfWidth + halfWidth || Math.abs(name.y - y) > 13);
    const y = [anchorY - 9, anchorY + 17].find(isFree);
    if (y === undefined) continue;
    placedLabels.push({ x, y, halfWidth });
    context.fillStyle = isUnexplained ? "#1d2433" : "#5f6b7f";
    context.strokeText(title, x, y);
    context.fillText(title, x, y);
  }
}

function drawMap() {
  context.clearRect(0, 0, width, height);
  for (const point of points) {
    context.globalAlpha = highlightedCluster === undefined || highlightedCluster === point.cluster ? 0.8 : 0.1;
    drawPoint(point, points.length > 500 ? 2.4 : 4);
  }
  context.globalAlpha = 1;
  drawLabels();
  if (hoveredPoint) {
    drawPoint(hoveredPoint, 6);
    Object.assign(context, { lineWidth: 2, strokeStyle: "#1d2433" }).stroke();
  }
}

function findNearestPoint({ offsetX, offsetY }) {
  let nearest, minDistance = HOVER_RADIUS;
  for (const point of points) {
    const [x, y] = toPixels(point.x, point.y);
    const distance = Math.hypot(x - offsetX, y - offsetY);
    if (distance < minDistance) [nearest, minDistance] = [point, distance];
  }
  return nearest;
}

function showPreview(point, { clientX, clientY }) {
  const cluster = clustersByNumber.get(point.cluster);
  preview.style.setProperty("--color", cluster.color);
  preview.querySelector("img").src = point.thumbnail;
  preview.querySelector("b").textContent = cluster.title;
  preview.querySelector("b + span").textContent = point.label === null ? "" : ` · labelled ${point.label}`;
  preview.querySelector("small").textContent = [point.id, point.caption].filter(Boolean).join(" · ");
  const [previewWidth, previewHeight] = [preview.offsetWidth, preview.offsetHeight];
  preview.style.left = Math.max(4, Math.min(clientX - previewWidth / 2, innerWidth - previewWidth - 20)) + "px";
  preview.style.top = (clientY + previewHeight + 24 < innerHeight ? clientY + 20 : clientY - previewHeight - 20) + "px";
}

function setHoveredPoint(point, event) {
  hoveredPoint = point;
  preview.hidden = !point;
  canvas.style.cursor = point ? "pointer" : "";
  if (point) showPreview(point, event);
  drawMap();
}

function highlightCluster(number) {
  highlightedCluster = number;
  drawMap();
}

canvas.addEventListener("pointermove", (event) => setHoveredPoint(findNearestPoint(event), event));
canvas.addEventListener("pointerleave", () => setHoveredPoint(undefined));
canvas.addEventListener("click", (event) => {
  const point = findNearestPoint(event);
  if (!point) return;
  setHoveredPoint(undefined);
  document.dispatchEvent(new CustomEvent("pointselect", { detail: point }));
});
document.addEventListener("labelschange", ({ detail: { titles } }) => {
  for (const cluster of clusters) cluster.title = titles.get(cluster.number) ?? cluster.title;
  drawMap();
});

for (const entry of document.querySelectorAll(".index a, summary[data-cluster]")) {
  const number = Number(entry.dataset.cluster);
  // Reuse the card's data URI, so that the file stores each thumbnail once.
  entry.querySelector("img").src = document.querySelector(`#cluster-${number} .tile img`).src;
  entry.addEventListener("pointerenter", () => highlightCluster(number));
  entry.addEventListener("pointerleave", () => highlightCluster(undefined));
}

new ResizeObserver(() => {
  [width, height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  context.scale(devicePixelRatio, devicePixelRatio);
  drawMap();
}).observe(canvas);

// For skdimred review, which imports this file.
export { points, clusters, clustersByNumber, toPixels, drawMap, findNearestPoint };
