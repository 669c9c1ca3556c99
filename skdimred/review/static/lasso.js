// The report's map, with lasso selection.

import { $, requestJson } from "./dom.js";

const MIN_DRAG_PIXELS = 5;
let map, lasso;

// Show the current clusters and labels. map.js reads #map-data once, when it is first imported.
export async function updateMap(hasSelection) {
  const data = await requestJson("map");
  for (const point of data.points) point.thumbnail = `/thumbnails/${point.row}`;
  $("#map-data").textContent = JSON.stringify(data);
  map ??= await import("/shared/map.js");
  map.points.splice(0, Infinity, ...data.points);
  map.clusters.splice(0, Infinity, ...data.clusters);
  for (const cluster of data.clusters) map.clustersByNumber.set(cluster.number, cluster);
  map.drawMap();
  if (!hasSelection) $("#map-panel polygon").removeAttribute("points");
}

// Call onSelect with the indices of the enclosed points, or onClick with the clicked point's row.
export function listenToMap(onSelect, onClick) {
  const panel = $("#map-panel");
  const polygon = $("#map-panel polygon");
  panel.addEventListener("click", (event) => event.stopPropagation(), { capture: true });
  panel.addEventListener("pointerdown", (event) => {
    if (!map || event.button !== 0) return;
    lasso = [[event.offsetX, event.offsetY]];
    event.target.setPointerCapture(event.pointerId);
  });
  panel.addEventListener("pointermove", (event) => {
    if (!lasso) return;
    event.stopPropagation();
    $("#preview").hidden = true;
    lasso.push([event.offsetX, event.offsetY]);
    polygon.setAttribute("points", lasso.join(" "));
  }, { capture: true });
  panel.addEventListener("pointerup", (event) => {
    if (!lasso) return;
    const isDrag = lasso.some(([x, y]) => Math.hypot(x - event.offsetX, y - event.offsetY) > MIN_DRAG_PIXELS);
    lasso = undefined;
    const isEnclosed = (point) => polygon.isPointInFill(new DOMPoint(...map.toPixels(point.x, point.y)));
    if (isDrag) return onSelect(map.points.flatMap((point, index) => (isEnclosed(point) ? [index] : [])));
    const point = map.findNearestPoint(event);
    if (point) onClick(point.row);
  });
}
