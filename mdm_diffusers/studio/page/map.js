// The floor from above, with +Z up and +X to the left. It draws the record's waypoints, and clicks on it edit them.

import { ui } from "./dom.js";
import { asRow, change, state, watch } from "./work.js";

const { map } = ui, sizes = ui["map-size"], box = map.viewBox.baseVal, MARGIN = 4; // the box is 100 units wide
let dragged, size;

function shape(tag, attributes, textContent = "") {
  const made = Object.assign(document.createElementNS(map.namespaceURI, tag), { textContent });
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

const within = (value, start, length, margin) => Math.min(Math.max(value, start + margin), start + length - margin);
const onMap = ({ x, y }, margin = 0) => ({ x: within(x, box.x, box.width, margin), y: within(y, box.y, box.height, margin) });

// The map is as wide as was chosen, or wider if a waypoint needs it.
function draw() {
  const pointsAt = width => state.work.waypoints.map(({ x, z, facing }) => ({ x: -100 * x / width || 0, y: -100 * z / width || 0, facing }));
  const fits = width => pointsAt(width).every(point => onMap(point).x === point.x && onMap(point).y === point.y);
  const widths = [...sizes.options].slice(sizes.selectedIndex).map(option => Number(option.value));
  sizes.value = size = widths.find(fits) ?? widths.at(-1);
  const points = pointsAt(size), grid = Array.from({ length: 17 }, (_, i) => `M${12.5 * (i - 8)} -100v200M-100 ${12.5 * (i - 8)}h200`);
  ui["map-drawing"].replaceChildren(
    shape("path", { d: grid.join("") }),
    shape("polyline", { points: points.map(({ x, y }) => `${x},${y}`).join(" ") }),
    ...points.map(({ x, y, facing }, index) => {
      const group = shape("g", { transform: `translate(${x} ${y})`, "data-index": index });
      if (facing) group.append(shape("polygon", { points: "-2.4,-2 0,-8 2.4,-2", transform: `rotate(${-facing || 0})` }));
      group.append(shape("circle", { r: 3.2 }), shape("text", {}, index + 1));
      return group;
    }),
  );
}

function drag(event) {
  const { x, y } = onMap(new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse()), MARGIN);
  const metres = units => String(Math.round(-units * size / 10) / 10);
  change(work => Object.assign(work.waypoints[dragged] ??= asRow("waypoints"), { x: metres(x), z: metres(y) }), true);
}

map.onpointerdown = event => {
  if (event.button) return;
  const index = event.target.closest("[data-index]")?.dataset.index;
  dragged = index ?? state.work.waypoints.length;
  map.setPointerCapture(event.pointerId);
  if (!index) drag(event);
};
map.onpointermove = event => dragged === undefined || drag(event);
map.onpointerup = map.onpointercancel = () => {
  dragged = undefined;
  change();
};
sizes.onchange = draw;
ui["add-waypoint"].onclick = () => {
  change(({ waypoints }) => {
    const last = waypoints.at(-1);
    waypoints.push(asRow("waypoints", last && { x: last.x, z: String(Math.round(10 * last.z + 10) / 10) }));
  });
  ui.waypoints.lastElementChild.querySelector("input").focus();
};
watch(() => state.work.mode === "path" && draw());
