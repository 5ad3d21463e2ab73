// The player: clips side by side, with one clock and one orbit. It draws only while something changes.

import { Figure, fromBase64 } from "./figure.js";
import { makePainter } from "./painter.js";

const [play, scrub, clock, speed, captions] = ["play", "scrub", "clock", "speed", "captions"].map(id => document.getElementById(id));
const canvas = document.querySelector("canvas"), gl = canvas.getContext("webgl2"), paint = gl && makePainter(gl);
const orbit = { azimuth: 32, elevation: 12, distance: 4.8 };
const clamp = (x, low, high) => Math.min(Math.max(x, low), high);
let figure, views = [], frame = 0, frames = 1, fps, playing, before, request;

// The `width` values at `offset` in a frame's row of `array`, between frames too.
function sample(array, at, offset, width) {
  const row = array.length / frames, first = Math.floor(at), second = Math.min(first + 1, frames - 1);
  return Array.from({ length: width }, (_, i) =>
    array[first * row + offset + i] * (1 - at + first) + array[second * row + offset + i] * (at - first));
}

function viewOf({ rotations, translations }) {
  [rotations, translations] = [rotations, translations].map(text => new Float32Array(fromBase64(text).buffer));
  const pose = at => figure.pose(node => {
    const index = figure.animated.indexOf(node);
    return index >= 0 && { rotation: sample(rotations, at, 4 * index, 4), translation: sample(translations, at, 3 * index, 3) };
  });
  const path = Array.from({ length: frames }, (_, at) => pose(at)(figure.hips)).map(({ m41, m42, m43 }) => [m41, m42, m43]);
  const track = path.flatMap((_, at) => {
    const near = path.slice(Math.max(at - fps / 2, 0), at + fps / 2 + 1);
    const [x, y, z] = [0, 1, 2].map(axis => near.reduce((sum, point) => sum + point[axis], 0) / near.length);
    return [x, Math.max(y - 0.2, 0.75), z];
  });
  return { pose, path: new Float32Array(path.flat()), track };
}

function draw(now) {
  request = null;
  if (!views.length) return;
  if (playing) frame = (frame + Math.min(now - (before ?? now), 250) / 1000 * fps * speed.value) % frames;
  before = playing ? now : null;
  scrub.value = Math.floor(frame);
  clock.textContent = `${(Math.floor(frame) / fps).toFixed(2)} s · ${Math.floor(frame) + 1} / ${frames}`;
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map(side => Math.round(side * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const each = Math.ceil(width / views.length);
  views.forEach(({ pose, path, track }, index) =>
    paint({ figure, world: pose(frame), path, target: sample(track, frame, 0, 3), orbit, left: index * each, width: each, height }));
  if (playing) redraw();
}

function redraw() {
  request ??= requestAnimationFrame(draw);
}

function setPlaying(value) {
  playing = value;
  play.textContent = playing ? "Pause" : "Play";
  redraw();
}

function seek(to) {
  frame = clamp(to, 0, frames - 1);
  setPlaying(false);
}

// Show clips of equal length, each under its label. `glb` is their figure, if it is a new one.
export async function show(clips, labels, glb) {
  if (!gl) throw new Error("The 3D view needs WebGL 2, which is off in this browser. Downloads still work.");
  if (glb) {
    const next = await Figure.load(gl, glb);
    figure?.dispose();
    figure = next;
  }
  ({ frames, fps } = clips[0]);
  frame = Math.min(frame, scrub.max = frames - 1);
  views = clips.map(viewOf);
  captions.replaceChildren(...labels.map(textContent => Object.assign(document.createElement("b"), { textContent })));
  redraw();
  await new Promise(resolve => document.hidden ? resolve() : requestAnimationFrame(resolve));
}

scrub.oninput = () => seek(scrub.valueAsNumber);
play.onclick = () => setPlaying(!playing);
canvas.onpointerdown = event => canvas.setPointerCapture(event.pointerId);
canvas.onpointermove = event => {
  if (!event.buttons) return;
  orbit.azimuth -= event.movementX / 3;
  orbit.elevation = clamp(orbit.elevation + event.movementY / 3, 0, 89);
  redraw();
};
canvas.onwheel = event => {
  event.preventDefault();
  orbit.distance = clamp(orbit.distance * Math.exp(event.deltaY / 800), 1.2, 25);
  redraw();
};
addEventListener("keydown", event => {
  if (event.target.closest(".panel, button, select")) return;
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step) seek(Math.floor(frame) + step);
  else if (event.key === " ") setPlaying(!playing);
  else return;
  event.preventDefault();
});
new ResizeObserver(redraw).observe(canvas);
setPlaying(!matchMedia("(prefers-reduced-motion)").matches);
